//! Requests to model providers, each stored before it is sent.
//!
//! The primary key makes it impossible to send two requests under one identity.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "model_calls")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub run_id: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub owner_epoch: i64,
    /// The model call's number within its run and epoch.
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: i64,
    /// The request's number within its model call, from 1.
    #[sea_orm(primary_key, auto_increment = false)]
    pub attempt: i64,
    /// "reply" or "compaction".
    pub purpose: String,
    pub at: i64,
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
