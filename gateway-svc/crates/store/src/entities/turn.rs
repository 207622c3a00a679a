//! Turns that have ended. A row is added in the transaction that ends its turn.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "turns")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    /// Counts from 1 in each session.
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i64,
    /// The messages that the turn answered. `None` if the migration could not tell.
    pub first_message: Option<i64>,
    pub last_message: Option<i64>,
    /// The entry that holds the first of those messages.
    pub prompt_entry: Option<i64>,
    /// `None` for a migrated turn that got no reply.
    pub model: Option<String>,
    pub outcome: String,
    /// Why the turn failed or paused.
    pub error: Option<String>,
    /// The way out of the error, as the JSON of an `AdviceRecord`.
    pub error_advice: Option<String>,
    /// Millionths of a US dollar.
    pub cost_micros: i64,
    /// The session's leaf when the turn ended.
    pub leaf: i64,
    /// The newest entry of any kind at that time.
    pub last_entry: i64,
    /// The first checkpoint that held the turn's work. Retention may have removed it since.
    pub checkpoint: Option<i64>,
    /// Whether the turn's box went before a checkpoint held its work.
    pub work_lost: bool,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::session::Entity",
        from = "Column::SessionId",
        to = "super::session::Column::Id",
        on_delete = "Cascade"
    )]
    Session,
}

impl Related<super::session::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Session.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}
