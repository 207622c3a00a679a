//! Integration tests: each drives the real binaries.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]
#![expect(
    clippy::too_many_lines,
    reason = "a scenario reads best from top to bottom"
)]

mod agent;
mod boxes;
mod cli;
mod faults;
mod mcp;
mod models;
mod placement;
mod protocol;
mod ready;
mod sequences;
mod small_disk;
mod upgrade;
mod web;
mod workspace;
