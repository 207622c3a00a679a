//! Sums of the audit rows by the hour. A trigger keeps them, and retention leaves them alone.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "audit_hours")]
pub struct Model {
    /// An environment's id, a session's id, or empty for the whole Gateway.
    #[sea_orm(primary_key, auto_increment = false)]
    pub owner: String,
    /// The start of the hour, in Unix milliseconds.
    #[sea_orm(primary_key, auto_increment = false)]
    pub hour: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub kind: String,
    pub count: i64,
    pub bytes_out: i64,
    pub bytes_in: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub cost_micros: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
