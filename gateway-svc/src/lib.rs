//! The Gateway program: its command line, and the wiring of the crates in `crates/`.

pub mod app;
pub mod cli;
