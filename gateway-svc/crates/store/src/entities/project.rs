//! What is kept for each project.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "projects")]
pub struct Model {
    /// The top of the checkout, or the plain folder.
    #[sea_orm(primary_key, auto_increment = false)]
    pub root: String,
    /// A `ProjectJson`, as JSON.
    pub record: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
