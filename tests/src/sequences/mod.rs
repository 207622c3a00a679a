//! A model-based property test of the paths by which work reaches the user.
//!
//! Random [`Sequence`]s of turns, edits, moves, restores, applies, publishes and kills are played through the real
//! binaries. Plain git and a map of file contents are the oracle: no content disappears unasked, and what is shown is
//! what happens. A failure's message starts with the promise that it breaks.

mod files;
mod generator;
mod lane;
mod merge;
mod oracle;
mod player;
mod report;
mod run;
mod scripts;
mod steps;

pub use self::{
    report::{Failure, Report, Tally},
    run::{Plan, replay},
    steps::Sequence,
};
