//! Git, for the anchor's repositories and the user's. Nothing here knows of the stored state.
//!
//! - `repo`: [`Repo`] is one of the anchor's repositories, and [`Repos`] is all of them.
//! - `side_refs`: the agent's stash and other branches.
//! - `history`: reading commits, trees and blobs in any repository.
//! - `scratch`: a throwaway repository in which git compares files.
//! - `checkout`: finding a user's checkout, and giving it LFS objects.
//! - `settings`: a user's git settings.

pub mod checkout;
pub mod history;

mod repo;
pub mod scratch;
pub mod settings;
pub mod side_refs;

pub use outrigger_workspace::git::ObjectId;

pub use self::repo::{CHILD_REFS, KEPT_REFS, Repo, Repos};

/// Accepts only the exit code 0, for `Run::exchange`.
pub fn is_success(code: i32) -> bool {
    code == 0
}
