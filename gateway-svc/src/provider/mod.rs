//! The `provider` module.
