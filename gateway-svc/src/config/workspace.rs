//! A profile's `sync` and `checkpoint` tables, and `[publish]`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What travels. Frozen when a session is created.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct SyncRules {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointPolicy {
    /// How often to checkpoint during a turn.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How many checkpoints to keep.
    pub keep: usize,
}

impl Default for CheckpointPolicy {
    fn default() -> Self {
        Self { interval: Duration::from_mins(1), keep: 50 }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Whether agents get the `publish` tool.
    pub tool: bool,
}
