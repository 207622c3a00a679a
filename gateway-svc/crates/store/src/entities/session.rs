//! The part of each session that is fixed when it is created.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "sessions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub name: String,
    pub title: String,
    /// The session that dispatched this one. It may have been deleted since.
    pub parent_id: Option<String>,
    /// The user's folder.
    pub dir: String,
    pub created_at: i64,
    /// The idempotency key of the request that created the session.
    pub request_key: Option<String>,
    /// A `SyncRulesRecord`, as JSON.
    pub sync_rules: String,
    /// A `PrefixRecord`, as JSON.
    pub prefix: String,
    /// A `CallerRecord`, as JSON.
    pub caller: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(has_one = "super::session_state::Entity")]
    State,
    #[sea_orm(has_many = "super::entry::Entity")]
    Entries,
    #[sea_orm(has_many = "super::inbox::Entity")]
    Inbox,
    #[sea_orm(has_many = "super::model_call::Entity")]
    ModelCalls,
    #[sea_orm(has_many = "super::turn::Entity")]
    Turns,
    #[sea_orm(has_one = "super::workspace::Entity")]
    Workspace,
}

impl Related<super::session_state::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::State.def()
    }
}

impl Related<super::entry::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Entries.def()
    }
}

impl Related<super::inbox::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Inbox.def()
    }
}

impl Related<super::model_call::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::ModelCalls.def()
    }
}

impl Related<super::turn::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Turns.def()
    }
}

impl Related<super::workspace::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Workspace.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}
