//! Each session's current state. The table has its released name, `placements`.
//!
//! `data` holds the whole state. The other columns repeat parts of it, for indexes and for people.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "placements")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub session_id: String,
    /// Rises by one with each commit, which names the version that it replaces.
    pub version: i64,
    /// When a message last made progress. The list of sessions is sorted by this.
    pub listed_at: i64,
    /// Whether a Gateway that starts must resume the session.
    pub needs_driver: bool,
    /// The word for the placement's state.
    pub state: String,
    pub owner_epoch: i64,
    /// The name, title and folder in lower case, which a search matches.
    pub words: String,
    /// A `SessionStateRecord`, as JSON.
    pub data: String,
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
