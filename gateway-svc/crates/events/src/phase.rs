//! The kinds of slow work that watchers are told about.

use strum::{EnumString, IntoStaticStr};

/// What a session is busy with, other than the model's reply and the tools' output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    /// The user's folder is being copied into the anchor.
    Copying,
    /// The session waits for a place under `limits.max_workers`.
    Queued,
    /// The provider is making a box.
    Provisioning,
    /// The worker is being installed on a box.
    Bootstrapping,
    /// The workspace is being sent to a box.
    Syncing,
    /// The profile's set-up command is running. The detail is its new output.
    Setup,
    /// The worker is starting.
    Starting,
    /// A move waits for the running step to end.
    Draining,
    /// A move is collecting the workspace from the box that it leaves.
    Reconciling,
    /// A checkpoint is being collected from a box.
    Checkpoint,
    /// The model is summarising the conversation.
    Compacting,
    /// Something failed and will be tried again. The detail says what.
    Retrying,
    /// The detail is a status line from the worker.
    Worker,
}

impl Phase {
    /// The phase's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }
}
