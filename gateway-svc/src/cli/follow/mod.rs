//! Following a turn.

pub mod feed;
pub mod narrator;
