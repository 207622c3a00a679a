//! Integration tests: each drives the real binaries.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod boxes;
mod cli;
mod faults;
mod models;
mod placement;
mod protocol;
mod sequences;
mod upgrade;
mod web;
mod workspace;
