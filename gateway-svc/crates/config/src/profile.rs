//! The `[profiles.NAME]` tables.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Config, Invalid, LOCAL,
    workspace::{CheckpointPolicy, SyncRules},
};
use gateway_domain::words;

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
    /// A shell command, run once on each box with the workspace present, before the box is sealed.
    pub setup: Option<String>,
    #[serde(default = "default_setup_timeout", with = "humantime_serde")]
    pub setup_timeout: Duration,
    /// Put before the box's own PATH. `~` is the home of the box's account.
    #[serde(default)]
    pub path: Vec<String>,
    #[serde(default)]
    pub egress: Egress,
    /// Hygiene checks that may fail. Any waiver marks the profile as not isolated.
    #[serde(default)]
    pub waive: Vec<Check>,
    #[serde(default)]
    pub sync: SyncRules,
    #[serde(default)]
    pub checkpoint: CheckpointPolicy,
    #[serde(default)]
    pub budget: Budget,
}

/// Hosts that the Gateway reaches for a box.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    pub setup: Vec<String>,
    pub agent: Vec<String>,
}

impl Egress {
    pub fn is_empty(&self) -> bool {
        self.setup.is_empty() && self.agent.is_empty()
    }
}

words! {
    /// A hygiene check.
    pub enum Check {
        InstanceRole = "instance-role",
        SshAgent = "ssh-agent",
        DockerSocket = "docker-socket",
        Environment = "environment",
        Home = "home",
        Egress = "egress",
        Metadata = "metadata",
    }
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

fn default_setup_timeout() -> Duration {
    Duration::from_mins(30)
}

pub(super) fn check(config: &Config) -> Result<(), Invalid> {
    if config.profiles.contains_key(LOCAL) {
        return Err(Invalid::new(
            &["profiles", LOCAL],
            "this name means the Gateway itself; choose another",
        ));
    }
    let mut warm = 0_usize;
    for (name, profile) in &config.profiles {
        let invalid = |key, message: String| Err(Invalid::new(&["profiles", name, key], message));
        warm = warm.saturating_add(profile.warm);
        if warm > config.limits.max_workers {
            let most = config.limits.max_workers;
            return invalid(
                "warm",
                format!("more boxes are kept warm than limits.max_workers ({most}); lower it"),
            );
        }
        if let Some((key, _)) = [
            ("ttl", profile.ttl),
            ("setup_timeout", profile.setup_timeout),
        ]
        .iter()
        .find(|(_, wait)| wait.is_zero())
        {
            return invalid(key, "it cannot be zero; give a time such as \"2h\"".into());
        }
        if let Some(entry) = profile
            .path
            .iter()
            .find(|entry| entry.is_empty() || entry.contains([':', '\0']))
        {
            return invalid(
                "path",
                format!("{entry:?} is not one folder; list each folder on its own"),
            );
        }
    }
    Ok(())
}
