//! Text for people.

pub mod format;
