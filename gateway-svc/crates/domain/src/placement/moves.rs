//! A move: where a session is going, and how far it has come.

use strum::{IntoStaticStr, VariantArray};

use super::BoxAssignment;

/// A change of owner that is under way.
#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    /// Where the session is going.
    pub to: Destination,
    /// The next step to do.
    pub step: MoveStep,
    /// The destination's box, once it has been claimed.
    pub assignment: Option<BoxAssignment>,
    /// How the source is treated.
    pub mode: MoveMode,
    /// Whether an embedded Gateway is claiming the box. This is stored before the claim, so it is
    /// known even if that Gateway dies before it can store the assignment.
    pub is_embedded: bool,
}

/// Where a move takes a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The Gateway's own process.
    Gateway,
    /// A box of the profile with this name.
    Profile(String),
    /// Nowhere: collect the work and give the box up. The next message gets a new one.
    Release,
}

impl Destination {
    /// The word that operators use for it.
    pub fn name(&self) -> &str {
        match self {
            Self::Gateway => "local",
            Self::Profile(name) => name,
            Self::Release => "release",
        }
    }
}

/// How a move treats its source. When two requests join, the mode that is later in this list wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, VariantArray)]
pub enum MoveMode {
    /// The source's work must be collected, and its box may stay warm.
    Orderly,
    /// The source's time is up, so its box is not kept warm.
    Expiring,
    /// The move goes on even if the source's work cannot be collected.
    Forced,
}

/// The steps of a move, in order. The first four prepare the destination while the source works on.
/// The other eight are the barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MoveStep {
    /// Claim a box.
    Request,
    /// Wait until that box is ready.
    Provision,
    /// Send it the workspace.
    Sync,
    /// Start its worker.
    Start,
    /// Admit no more turns or model calls at the source.
    StopAdmission,
    /// Wait for the source's running step to end.
    Drain,
    /// Withdraw any approval.
    Revoke,
    /// Take the last of the source loop's results.
    Flush,
    /// End the source's background processes.
    EndProcesses,
    /// Raise the epoch, so that the source can write no more.
    Fence,
    /// Collect the source's work, and send it to the destination.
    Reconcile,
    /// Make the destination the owner, under a new epoch.
    Activate,
}

impl MoveStep {
    /// The step's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }
}
