//! What the integration tests, the tour and the benchmarks share.

pub mod model;
pub mod rig;
