//! The `environment` module.
