//! Environment rows.
