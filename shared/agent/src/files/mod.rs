//! Finds and opens what a path names.
//!
//! The kernel is only ever given one name in a folder that is already open, and never follows a
//! link. So a confined lookup cannot be led out of the root or into git metadata, whatever changes
//! meanwhile. Only regular files are opened for their content, so nothing waits on a FIFO or a
//! device.
//!
//! - `resolve` follows a path, name by name, to a [`ResolvedPath`].
//! - `resolved` reads, lists or replaces what was found there.
//! - `walk` visits everything under a folder.
//! - `folder` holds the calls on one open folder, and `error` says why they fail.

mod error;
mod folder;
mod resolve;
mod resolved;
mod walk;

pub use error::Error;
pub use folder::read_up_to;
pub use resolve::{MissingParents, WorkspaceFiles};
pub use resolved::ResolvedPath;
pub use walk::{IgnoredFiles, KeptEntry, VisitedEntry};
