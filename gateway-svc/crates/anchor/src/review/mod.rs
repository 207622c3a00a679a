//! What a session has changed. Nothing here changes the anchor's files or its baseline.
//!
//! - `session_work`: [`SessionWork`] compares one version with the base.
//! - `diff`: [`Differ`] shows that as a summary or a patch.
//! - `paths`: matching the paths that the user typed.
//! - `starting_work`: the work that the user had not committed when the session began.
//! - `child`: [`ChildHandover`] hands a child session's work to its parent.
//! - `unkept`: what deleting the session would take the last copy of.

mod child;
mod diff;
pub mod paths;
mod session_work;
mod starting_work;
mod unkept;

pub use self::{
    child::ChildHandover,
    diff::Differ,
    session_work::SessionWork,
    starting_work::{UncommittedPath, inheritance, uncommitted_at_start, users_commits},
    unkept::{describe_side_refs, unkept_work},
};
