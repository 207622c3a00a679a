//! The `anchor` module.
