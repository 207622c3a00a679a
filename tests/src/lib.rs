//! What the integration tests, the tour and the benchmarks share.

pub mod browser;
pub mod faults;
pub mod model;
pub mod plugin;
pub mod promises;
pub mod rig;
pub mod sequences;
