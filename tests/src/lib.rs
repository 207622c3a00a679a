//! What the integration tests, the tour and the benchmarks share.

#![expect(
    missing_docs,
    reason = "items are public only for the tests of this package"
)]

pub mod browser;
pub mod faults;
pub mod model;
pub mod plugin;
pub mod promises;
pub mod rig;
pub mod sequences;
