//! Helpers for what sea-orm's statement builder lacks.

use sea_orm::{
    ColumnTrait, DbBackend, Statement, Value,
    sea_query::{Expr, ExprTrait},
};

/// A statement in plain SQL, with bound values.
pub fn raw_sql(text: &str, values: impl IntoIterator<Item = Value>) -> Statement {
    Statement::from_sql_and_values(DbBackend::Sqlite, text, values)
}

/// Selects a text column as bytes. Read as text, one damaged value that is not UTF-8 would fail the
/// whole query.
pub fn as_bytes(column: impl ColumnTrait) -> Expr {
    Expr::col(column.as_column_ref()).cast_as("BLOB")
}

/// The text of a column that was selected with [`as_bytes`].
pub fn lossy_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Matches the ids that start with a prefix, as a range that an index can serve.
pub fn id_starts_with(column: impl ColumnTrait, prefix: &str) -> Expr {
    // Ids are hex, so "g" sorts after every continuation of the prefix.
    let end = format!("{prefix}g");
    let id = Expr::col(column.as_column_ref());
    id.clone().gte(prefix).and(id.lt(end))
}
