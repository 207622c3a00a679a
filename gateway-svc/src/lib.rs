//! The Gateway program: its command line, its control API and the wiring of the crates in `crates/`.

pub mod app;
pub mod cli;
pub mod control;
