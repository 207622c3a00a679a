//! Checkpoints, and moving the tree between them.
//!
//! - `local`: taking the tree as it stands for the baseline, and for a checkpoint.
//! - `adopt`: [`Adopter`] brings the tree to a recorded version, also after a crash.
//! - `restore`: [`Restorer`] goes back to a checkpoint, or ends a divergence.
//! - `retention`: [`Retention`] frees the content that no checkpoint needs.

mod adopt;
mod local;
mod restore;
mod retention;

pub use self::{
    adopt::Adopter,
    local::{accept_for_sending, checkpoint_tree, conclude},
    restore::Restorer,
    retention::Retention,
};
