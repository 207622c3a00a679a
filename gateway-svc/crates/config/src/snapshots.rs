//! The `[snapshots]` table.

use std::time::Duration;

use serde::Deserialize;

/// Bounds on the kept results of set-up commands.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotLimits {
    /// The size of all snapshots together, in MiB. The least recently used go first, and a larger
    /// one is not kept. 0 takes none. Default: 20,480.
    pub max_mib: u64,
    /// How long a snapshot is kept after its last use. Default: 14 days.
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
}

impl Default for SnapshotLimits {
    fn default() -> Self {
        Self {
            max_mib: 20 << 10,
            keep: Duration::from_hours(14 * 24),
        }
    }
}
