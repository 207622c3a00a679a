//! The `ssh` module.
