//! The `placement` module.
