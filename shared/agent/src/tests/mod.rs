//! Tests of the loop and its tools, through the public API, over a fake Gateway. Commands and files
//! are real.
//!
//! `bench` sets up an agent in a scratch workspace, and `fake` is its Gateway. Each other module
//! tests one subject.

mod bench;
mod commands;
mod confinement;
mod editing;
mod encodings;
mod fake;
mod habits;
mod orders;
mod patching;
mod prompt;
mod property;
mod reading;
mod searching;
