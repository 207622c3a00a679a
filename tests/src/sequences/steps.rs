//! What a sequence is made of. It prints as JSON, which `sequence-run --replay` reads.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The life of one session. It always ends with a delete.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// Whether the user's folder is a git checkout.
    pub git: bool,
    /// What the user has done in the folder before the session starts.
    pub before: Vec<Edit>,
    pub starts_on_box: bool,
    pub first_turn: Vec<Edit>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// A failpoint at which the Gateway dies, if the action passes it. The user then starts it and tries again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kill_at: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Turn(Vec<Edit>),
    EditCheckout(Vec<Edit>),
    EditAnchor(Vec<Edit>),
    /// Checks the session branch out in a linked worktree of the user's, which stops it from being updated there.
    CheckOutBranch,
    MoveToLocal,
    /// Moves to another box if the session has one, and does nothing if `unless_on_one` is set.
    MoveToBox {
        unless_on_one: bool,
    },
    /// `env destroy` on the session's box.
    Reclaim,
    /// Goes back by this many of the checkpoints whose content the oracle knows.
    Restore(usize),
    Resolve(Side),
    /// If it is killed and `rolls_back` is set, the user undoes what it has written before they try again.
    Apply {
        markers: bool,
        rolls_back: bool,
    },
    Undo,
    Publish {
        with_my_changes: bool,
    },
    /// Without `--discard`. The sequence goes on if the Gateway asks first.
    Delete,
    /// SIGKILL, and a new start.
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Box,
    Anchor,
}

/// One thing done in a shell. An edit that does not fit the folder, such as a rename of a missing file, does nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// Replaces whatever is at the path with new lines.
    Write(String),
    ChangeLine(String, usize),
    Delete(String),
    Rename(String, String),
    ToggleExecutable(String),
    Link(String),
    /// Adds the path to `.gitignore`.
    Ignore(String),
    StageAll,
    CommitAll,
    CommitTracked,
    Amend,
    Stash {
        untracked: bool,
    },
    PopStash,
    /// Leaves a commit on another branch.
    SideBranch,
    /// Goes on under another branch name.
    SwitchBranch,
    /// Rewrites every commit of the session.
    Rebase,
    CollectGarbage,
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self {
            action,
            kill_at: None,
        }
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
