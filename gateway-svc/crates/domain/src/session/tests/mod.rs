//! Tests of the session's transitions, with no I/O.
//!
//! `world` plays the operator, the driver and the loop. `histories` has it act at random, and `cases`
//! takes it through chosen situations.

mod cases;
mod histories;
mod world;
