//! A profile's `sync` and `checkpoint` tables, and `[publish]`.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

/// What travels. Frozen when a session is created.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct SyncRules {
    /// Patterns in the syntax of `.gitignore` that travel although they are ignored or look like secrets.
    pub include: Vec<String>,
    /// Patterns that never travel.
    pub exclude: Vec<String>,
    /// How many commits a box gets.
    pub history: NonZeroU32,
    pub max_files: u32,
    pub max_file_bytes: u64,
    pub max_bytes: u64,
}

impl SyncRules {
    /// Fails if a session with these rules would take files to a profile that excludes them.
    pub fn suit(&self, name: &str, theirs: &Self) -> Result<(), String> {
        theirs.exclude.iter().find(|pattern| !self.exclude.contains(pattern)).map_or(Ok(()), |pattern| {
            Err(format!(
                "the profile {name} excludes {pattern:?}, but this session's copy of the folder may hold such files; \
                 use another profile, or start a new session with `--on {name}`. To start one locally and move it \
                 later, first make {name} the `default_placement`"
            ))
        })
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
        Self {
            interval: Duration::from_mins(1),
            keep: 50,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Whether agents get the `publish` tool.
    pub tool: bool,
    /// A remote's name or URL. Without it, `origin` or the only remote.
    pub remote: Option<String>,
    /// Whether to push signed copies of the commits, made with the user's git signing settings.
    pub sign: bool,
    pub forge: Forge,
    /// The branch that a pull request asks to join. Without it, the forge's default.
    pub base: Option<String>,
    pub draft: bool,
    /// How long the remote or the forge may stay silent.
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
    /// By the remote's host.
    #[default]
    Auto,
    Gh,
    Glab,
    None,
}
