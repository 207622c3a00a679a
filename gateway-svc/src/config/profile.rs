//! The `[profiles.NAME]` tables.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Config, Invalid, LOCAL,
    workspace::{CheckpointPolicy, SyncRules},
};

/// How to make a box. An environment keeps a copy, so that editing the file never strands a lease.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub provider: String,
    /// The provider's own.
    #[serde(default)]
    pub settings: toml::Table,
    /// Release the box after this long with no activity.
    #[serde(default = "default_idle_stop", with = "humantime_serde")]
    pub idle_stop: Duration,
    /// Release a box of this age at its first quiet moment.
    #[serde(default = "default_ttl", with = "humantime_serde")]
    pub ttl: Duration,
    /// Boxes to keep bootstrapped and waiting.
    #[serde(default)]
    pub warm: usize,
    #[serde(default)]
    pub sync: SyncRules,
    #[serde(default)]
    pub checkpoint: CheckpointPolicy,
    #[serde(default)]
    pub budget: Budget,
}

/// Totals of one session that each raise a warning when passed. They stop nothing.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
}

fn default_idle_stop() -> Duration {
    Duration::from_hours(1)
}

fn default_ttl() -> Duration {
    Duration::from_hours(7 * 24)
}

pub(super) fn check(config: &Config) -> Result<(), Invalid> {
    if config.profiles.contains_key(LOCAL) {
        return Err(Invalid::new(&["profiles", LOCAL], "this name means the Gateway itself; choose another"));
    }
    Ok(())
}
