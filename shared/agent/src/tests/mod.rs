//! The loop and its tools, through the public API, over a fake Gateway. Commands and files are real.

mod bench;
mod commands;
mod confinement;
mod editing;
mod encodings;
mod fake;
mod orders;
mod prompt;
mod property;
mod reading;
mod searching;
