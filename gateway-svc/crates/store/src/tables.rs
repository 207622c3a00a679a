//! The entities of the session and audit tables. `schema/` says what the columns mean.

macro_rules! table {
    ($module:ident, $name:literal, { $($fields:tt)+ }) => {
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, DeriveEntityModel)]
            #[sea_orm(table_name = $name)]
            pub struct Model { $($fields)+ }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

table!(session, "sessions", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub name: String,
    pub title: String,
    pub parent_id: Option<String>,
    pub dir: String,
    pub created_at: i64,
    pub request_key: Option<String>,
    pub sync_rules: String,
    pub prefix: String,
});

table!(placement, "placements", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    pub version: i64,
    pub listed_at: i64,
    pub needs_driver: bool,
    pub state: String,
    pub owner_epoch: i64,
    pub words: String,
    pub data: String,
});

table!(entry, "entries", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub data: String,
});

table!(inbox, "inbox", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i64,
    pub key: Option<String>,
    pub body: Option<String>,
});

table!(ending, "endings", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub last_message: i64,
    pub first_message: i64,
    pub outcome: String,
    pub error: Option<String>,
    pub last_entry: i64,
    pub work_lost: bool,
});

table!(model_call, "model_calls", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub run_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub owner_epoch: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub attempt: i64,
    pub purpose: String,
    pub at: i64,
});

table!(audit, "audit", {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub at: i64,
    pub environment_id: String,
    pub session_id: String,
    pub kind: String,
    pub subject: String,
    pub outcome: String,
    pub bytes_out: i64,
    pub bytes_in: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub cost_micros: i64,
});
