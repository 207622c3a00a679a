//! The `[profiles.NAME]` tables.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    error::{InvalidSetting, require},
    secrets::SecretNames,
    workspace::{CheckpointPolicy, SyncRules},
};

/// The placement that is the Gateway's own machine. No profile may take this name.
pub const LOCAL: &str = "local";

/// How to make a box. Each environment stores a copy, so that its lease can still be renewed and
/// destroyed after the file is edited.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The name of the provider that leases the box, such as `"sandbox"`. Required.
    pub provider: String,
    /// Keys that only the provider understands. Default: none.
    #[serde(default)]
    pub settings: toml::Table,
    /// The time with no activity after which the box is released. Default: 1 h.
    #[serde(default = "default_idle_stop", with = "humantime_serde")]
    pub idle_stop: Duration,
    /// The age after which the box is released at its first quiet moment. Default: 7 days.
    #[serde(default = "default_ttl", with = "humantime_serde")]
    pub ttl: Duration,
    /// How many unused boxes `serve` keeps bootstrapped and waiting. Default: 0.
    #[serde(default)]
    pub warm: usize,
    /// A shell command that runs once on each box, with the workspace present and before the box is
    /// sealed. Default: none.
    pub setup: Option<String>,
    /// How long `setup` may run. Default: 30 min.
    #[serde(default = "default_setup_timeout", with = "humantime_serde")]
    pub setup_timeout: Duration,
    /// Patterns, in the syntax of `.gitignore`, for the files that the result of `setup` depends on.
    /// Default: the known inputs of a usual command, and otherwise every file.
    pub setup_inputs: Option<Vec<String>>,
    /// A shell command that tells whether the project works, such as its tests. Default: none.
    pub check: Option<String>,
    /// Whether the box borrows toolchains and dependencies from the Gateway's machine. Default: it
    /// does not, and the user is told once what it could borrow.
    pub lend: Option<LendMode>,
    /// Environment variables for the set-up command and the agent's commands. Default: none.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The secrets that the box gets. Default: none.
    #[serde(default)]
    pub secrets: SecretNames,
    /// Folders to put before the box's PATH. `~` is the home of the box's account. Default: none.
    #[serde(default)]
    pub path: Vec<String>,
    /// The hosts that the box may reach through the Gateway. Default: none.
    #[serde(default)]
    pub egress: EgressHosts,
    /// The hygiene checks that may fail. Any waiver marks the profile as not isolated. Default:
    /// none.
    #[serde(default)]
    pub waive: Vec<HygieneCheck>,
    /// Which files travel to the box and back.
    #[serde(default)]
    pub sync: SyncRules,
    /// How often checkpoints are taken, and how many are kept.
    #[serde(default)]
    pub checkpoint: CheckpointPolicy,
    /// The session totals that raise a warning.
    #[serde(default)]
    pub budget: Budget,
}

/// A profile's `lend` key.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LendMode {
    /// Lend what the project calls for.
    Auto,
    /// Lend nothing.
    Off,
}

/// Hosts that the Gateway reaches for a box.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct EgressHosts {
    /// The hosts allowed while the set-up command runs. Default: none.
    pub setup: Vec<String>,
    /// The hosts allowed once the box is sealed. Default: none.
    pub agent: Vec<String>,
}

impl EgressHosts {
    /// Whether no host is allowed in either phase.
    pub fn is_empty(&self) -> bool {
        self.setup.is_empty() && self.agent.is_empty()
    }
}

/// A hygiene check: a way in which a box can turn out not to be isolated.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum HygieneCheck {
    /// The box has a cloud role or a Kubernetes service-account token.
    InstanceRole,
    /// `SSH_AUTH_SOCK` is set on the box.
    SshAgent,
    /// The box's account can write to a Docker, Podman or containerd socket.
    DockerSocket,
    /// The box has an environment variable that is named like a secret.
    Environment,
    /// The box's home holds a well-known credential file.
    Home,
    /// The sealed box can connect to a `probe.egress` address.
    Egress,
    /// The sealed box can connect to a `probe.metadata` address.
    Metadata,
}

impl HygieneCheck {
    /// The check's name, as it is written in `waive`.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// Totals of one session that each raise a warning when passed. They stop nothing.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The tokens of all model calls. Default: no budget.
    pub tokens: Option<u64>,
    /// The cost of all model calls, in US dollars. Default: no budget.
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

/// Validates every profile. Together they may keep at most `max_boxes` warm.
pub(crate) fn validate_all(
    profiles: &BTreeMap<String, Profile>,
    max_boxes: usize,
) -> Result<(), InvalidSetting> {
    require(
        !profiles.contains_key(LOCAL),
        LOCAL,
        "this name means the Gateway itself; choose another",
    )?;

    let mut total_warm = 0_usize;
    for (name, profile) in profiles {
        total_warm = total_warm.saturating_add(profile.warm);
        if total_warm > max_boxes {
            return Err(InvalidSetting::new(
                &[name, "warm"],
                format!("more boxes are kept warm than limits.max_workers ({max_boxes}); lower it"),
            ));
        }
        validate(profile).map_err(|invalid| invalid.within(&[name]))?;
    }
    Ok(())
}

fn validate(profile: &Profile) -> Result<(), InvalidSetting> {
    let fix = "it cannot be zero; give a time such as \"2h\"";
    require(!profile.ttl.is_zero(), "ttl", fix)?;
    require(!profile.setup_timeout.is_zero(), "setup_timeout", fix)?;

    for entry in &profile.path {
        let is_one_folder = !entry.is_empty() && !entry.contains([':', '\0']);
        require(
            is_one_folder,
            "path",
            format!("{entry:?} is not one folder; list each folder on its own"),
        )?;
    }
    profile.project_settings().validate()
}
