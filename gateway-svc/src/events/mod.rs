//! The `events` module.
