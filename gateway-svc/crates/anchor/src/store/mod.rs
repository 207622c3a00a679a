//! What is stored for an anchor: its rows in SQLite, and the content of every kept version.
//!
//! - `anchor_store`: [`AnchorStore`] reads and commits both.
//! - `home`: [`AnchorHome`] knows where everything is.
//! - `record`: the stored types. `state` has the rules for changing them.
//! - `version`: a [`Version`] of the workspace in memory.
//! - `quota`: how much disk an anchor may use.
//! - `refused`: the archive of files that cannot go into the tree.

mod anchor_store;
mod home;
mod quota;
pub mod record;
mod refused;
mod state;
mod version;

pub use self::{
    anchor_store::AnchorStore,
    home::AnchorHome,
    quota::{DISK_BLOCK, Quota},
    refused::{RefusedPath, archive_refused},
    version::Version,
};
