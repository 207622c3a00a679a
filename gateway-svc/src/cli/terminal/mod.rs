//! The terminal.

pub mod input;
pub mod interrupt;
pub mod screen;
