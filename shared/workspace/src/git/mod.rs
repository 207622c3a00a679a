//! The git side of a workspace.
//!
//! Git itself reads objects, refs and indexes, so every format that it knows works. The small files
//! of our own repositories are written directly, which spares the hot paths a process for each.
//!
//! - `repository`: making a session's repository, reading its state, and moving it to another.
//! - `state`: that state, which is the head, the index and the refs.
//! - `packs`: asking which objects a repository has, and packing them.
//! - `index`: what a git index says, as a table.
//! - `staged_blobs`: reading chunks out of a repository's objects.
//! - [`lfs`]: the filters of Git LFS.
//! - `command`: git's command line and environment. `subprocess` runs it, or any other program.
//! - `id`: object ids.

mod command;
mod id;
mod index;
pub mod lfs;
mod packs;
mod repository;
mod staged_blobs;
mod state;
mod subprocess;

pub use command::Git;
pub use id::{ObjectId, blob_id, is_git_id};
pub use index::{GitIndex, IndexMatch, IndexStage};
pub use repository::{Repository, quote_setting};
pub use staged_blobs::StagedBlobs;
pub use state::{GitRef, PENDING_HEADS, RepoState, SIDE_REFS_PREFIX};
pub use subprocess::{Subprocess, read_all};
