//! The `outrigger-workspace` crate.
