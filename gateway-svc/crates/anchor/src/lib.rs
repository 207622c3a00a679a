//! The anchor: the Gateway's own copy of a session's workspace, with its checkpoints.
//!
//! A session's folder holds the working files, their git repository, and a content file with every
//! kept version of every file. The content file and SQLite are the truth, and the working files
//! follow from them. The *base* is the version that the session started from. The *baseline* is the
//! last version on which the anchor and a box agreed.
//!
//! Each operation runs on a blocking thread, under the session's lock. Dropping its future stops it
//! at the next safe place, and an adoption that has been recorded runs to its end.
//!
//! The way in:
//! - `anchors`: [`Anchors`] creates, opens and deletes anchors.
//! - `handle`: [`Anchor`] has one method for each operation. `api` has their arguments and results.
//! - `lock`, `job`: who may use an anchor when, and the thread that an operation runs on.
//!
//! The operations:
//! - `import`: making an anchor from the user's folder, or from a parent session.
//! - `sync`: sending the workspace to a box, and collecting the box's work.
//! - `set_up_snapshot`: the inputs of a set-up, and passing its changes to another session.
//! - `loan_fit`: whether what the user's checkout has to lend still suits the session.
//! - `checkpoint`: checkpoints of the anchor itself, adoption, restore and retention.
//! - `review`: what the session has changed, for the user or for a parent session.
//! - `project`: finding the user's checkout again, and exporting the session branch to it.
//! - `apply`: merging the session's work into the user's files.
//! - `publish`: pushing the session branch, and opening a pull request.
//!
//! The parts that they work on, which `open` holds while an anchor is in use:
//! - `store`: the stored state and content.
//! - `git`: the repositories.
//! - `tree`: the working files, and scanning them.
//! - `notices`: what the user has yet to be told.

mod anchors;
mod api;
mod apply;
mod checkpoint;
mod error;
mod files;
mod git;
mod handle;
mod import;
mod job;
mod loan_fit;
mod lock;
mod notices;
mod open;
mod project;
mod publish;
mod review;
mod set_up_snapshot;
mod store;
mod sync;
mod tree;

pub use self::{
    anchors::Anchors,
    api::{
        BoxChanges, CheckpointOutcome, CheckpointReason, CheckpointStamp, DivergenceSide,
        ProgressCallback, SendOutcome,
    },
    error::Error,
    git::checkout::top_of,
    handle::Anchor,
    import::{Survey, survey},
    loan_fit::LoanFit,
    publish::check_consent,
    set_up_snapshot::SetUpInputs,
    sync::WorkspaceClient,
};

type Result<T, E = Error> = std::result::Result<T, E>;
