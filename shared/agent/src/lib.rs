//! The `outrigger-agent` crate.
