//! A profile's `sync` and `checkpoint` tables, and `[publish]`.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

/// Which files travel between the user's folder and a box. A session keeps the rules that it was
/// created with.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct SyncRules {
    /// Patterns, in the syntax of `.gitignore`, for files that travel although they are ignored or
    /// look like secrets. Default: none.
    pub include: Vec<String>,
    /// Patterns for files that never travel. Default: none.
    pub exclude: Vec<String>,
    /// How many commits of history a box gets. Default: 20.
    pub history: NonZeroU32,
    /// The most files in a workspace, and also the most folders. Default: 1,000,000.
    pub max_files: u32,
    /// The largest file, in bytes. Default: 8 GiB.
    pub max_file_bytes: u64,
    /// The size of all files together, in bytes. Default: 50 GiB.
    pub max_bytes: u64,
}

impl SyncRules {
    /// Fails if a session with these rules could take files to the profile `name` that the profile
    /// excludes.
    pub fn suit(&self, name: &str, profile_rules: &Self) -> Result<(), String> {
        for pattern in &profile_rules.exclude {
            if !self.exclude.contains(pattern) {
                return Err(format!(
                    "the profile {name} excludes {pattern:?}, but this session's copy of the \
                     folder may hold such files; use another profile, or start a new session with \
                     `--on {name}`. To start one locally and move it later, first make {name} the \
                     `default_placement`"
                ));
            }
        }
        Ok(())
    }
}

impl Default for SyncRules {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            history: const { NonZeroU32::new(20).unwrap() },
            max_files: 1_000_000,
            max_file_bytes: 8 << 30,
            max_bytes: 50 << 30,
        }
    }
}

/// A profile's `checkpoint` table.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointPolicy {
    /// How often a running turn is checkpointed. Default: 1 min.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How many checkpoints each session keeps. Default: 50.
    pub keep: usize,
}

impl Default for CheckpointPolicy {
    fn default() -> Self {
        Self {
            interval: Duration::from_mins(1),
            keep: 50,
        }
    }
}

/// The `[publish]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Whether agents get the `publish` tool. Default: false.
    pub tool: bool,
    /// The name or URL of the remote to push to. Default: `origin`, or the only remote.
    pub remote: Option<String>,
    /// Whether to push signed copies of the commits, made with the user's git signing settings.
    /// Default: false.
    pub sign: bool,
    /// The program that opens the pull request. Default: `"auto"`.
    pub forge: Forge,
    /// The branch that the pull request asks to join. Default: the forge's default branch.
    pub base: Option<String>,
    /// Whether the pull request is opened as a draft. Default: false.
    pub draft: bool,
    /// How long the remote or the forge may stay silent. Default: 2 min.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Publish {
    fn default() -> Self {
        Self {
            tool: false,
            remote: None,
            sign: false,
            forge: Forge::Auto,
            base: None,
            draft: false,
            timeout: Duration::from_mins(2),
        }
    }
}

/// The program that opens pull requests.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    /// Chosen by `github` or `gitlab` in the remote's host name.
    #[default]
    Auto,
    /// GitHub's `gh`.
    Gh,
    /// GitLab's `glab`.
    Glab,
    /// No pull request is opened.
    None,
}
