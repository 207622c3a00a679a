//! What every running part of the Gateway needs: clocks, failpoints, metrics and supervised tasks.

pub mod clock;
pub mod failpoint;
pub mod metrics;
pub mod task;
