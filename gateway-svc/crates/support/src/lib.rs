//! What every running part of the Gateway needs.
//!
//! - [`clock`]: wall-clock time, and deadlines that count a laptop's sleep.
//! - [`mod@failpoint`]: places where a test can kill or pause the Gateway.
//! - [`metrics`]: the Prometheus metrics.
//! - [`task`]: running tasks so that they survive a caller's hang-up or a panic.
//! - [`weak_map`]: one shared value for each key, for as long as someone uses it.

pub mod clock;
pub mod failpoint;
pub mod metrics;
pub mod task;
pub mod weak_map;
