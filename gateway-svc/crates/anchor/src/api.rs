//! The arguments and results of an anchor's operations.

use std::sync::Arc;

use gateway_domain::{Epoch, advice::Problem, entry::EntryId};
use outrigger_protocol::control;

/// Is told how many bytes of a copy are done, and how many there are in all.
pub type ProgressCallback = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// What a checkpoint records about its moment, and how many checkpoints to keep.
#[derive(Clone, Copy, Debug)]
pub struct CheckpointStamp {
    /// The epoch of the loop that did the work.
    pub epoch: Epoch,
    /// The id of the transcript's newest entry.
    pub leaf: EntryId,
    /// Why the checkpoint is taken.
    pub reason: CheckpointReason,
    /// How many of the newest checkpoints stay. Pinned ones stay as well.
    pub keep: usize,
}

/// Why a checkpoint was taken. The word for it is stored, and shown to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum CheckpointReason {
    /// A turn has ended.
    Turn,
    /// A turn has run for the configured interval.
    Interval,
    /// The box's lease could not be renewed, so the box may soon be gone.
    #[strum(serialize = "failed renewal")]
    FailedRenewal,
    /// The session is leaving its box.
    Move,
    /// The user asked for it.
    Requested,
    /// The work is about to be published.
    Publish,
    /// The session is about to be deleted.
    Delete,
    /// The workspace is about to be changed from outside the session.
    #[strum(serialize = "before an edit")]
    BeforeEdit,
    /// The workspace has been changed from outside the session.
    Edit,
    /// An earlier checkpoint is about to replace the workspace.
    #[strum(serialize = "before restore")]
    BeforeRestore,
    /// An earlier checkpoint has replaced the workspace.
    Restore,
    /// It holds the anchor's side of a divergence.
    #[strum(serialize = "the anchor's side")]
    AnchorSide,
    /// One side of a divergence has been chosen.
    Resolve,
}

/// The result of sending the workspace to a box.
#[derive(Debug)]
pub struct SendOutcome {
    /// The bytes that crossed the wire, in both directions.
    pub bytes: u64,
    /// Whether the anchor has ignored files, which were not sent.
    pub left_ignored: bool,
    /// The user notices that have not been given before.
    pub notices: Vec<Problem>,
}

/// The result of taking a checkpoint, of a box or of the anchor itself.
#[derive(Debug)]
pub struct CheckpointOutcome {
    /// The latest checkpoint. It is an earlier one if nothing has changed.
    pub checkpoint: control::Checkpoint,
    /// The bytes that crossed the wire, in both directions.
    pub bytes: u64,
    /// The user notices that have not been given before.
    pub notices: Vec<Problem>,
    /// Why adoption has stopped until the user resolves a divergence, if it has.
    pub diverged: Option<Problem>,
    /// Why the box may not be released, if it holds the only copy of something.
    pub uncollected_files: Option<String>,
    /// Whether the box has ignored files, which were not collected.
    pub left_ignored: bool,
}

/// What a send does with the changes that a box has made since the last send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BoxChanges {
    /// Overwrite them all.
    Undo,
    /// Keep what the set-up command changed, except where the session has changed the path too.
    KeepSetUp,
}

/// The two sides of a divergence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DivergenceSide {
    /// The work that came from the box and was not adopted.
    Box,
    /// What the anchor held at that time.
    Anchor,
}
