//! One engine for moving a workspace in either direction: scan a tree into a [`Manifest`], compare
//! two manifests, ship the chunks that the other side lacks, and write the changes.
//!
//! Everything but [`server`] blocks. Nothing is read or written through a symbolic link, and every
//! chunk is checked against its hash before it is used.
//!
//! The steps of a transfer:
//! - [`walk`] lists the paths that travel. It follows ignore files ([`pattern`]) and leaves out
//!   likely secrets ([`secret`]).
//! - [`scan`] reads those of the listed files that the [`stat_cache`] cannot vouch for.
//! - [`manifest`] holds the result, and compares it with another.
//! - [`frame`] compresses chunks for the wire and for the [`store`], which keeps them on disk.
//! - [`mod@write`] carries out the changes in a tree.
//! - [`git`] reads and moves the repositories that go with the files.
//! - [`server`] offers all of this to the Gateway from a box.
//!
//! What the steps share:
//! - [`chunk`] cuts bytes into chunks that are named by their hash.
//! - [`table`] is the sorted map that encodes manifests and git indexes.
//! - [`path`] handles workspace paths, and `root` opens them without following links.
//! - `listing` is what a walk found, and `stamp` is what a file's metadata says of its version.
//! - `watch` tells, without a scan, that nobody has touched a tree.
//! - `temporary` names half-written files, and `side` tells the Gateway's tree from a box's.
//! - [`parallel`] spreads work over the cores.

pub mod chunk;
mod error;
pub mod frame;
pub mod git;
mod listing;
pub mod manifest;
pub mod parallel;
pub mod path;
pub mod pattern;
mod root;
pub mod scan;
pub mod secret;
pub mod server;
mod side;
mod stamp;
pub mod stat_cache;
pub mod store;
pub mod table;
mod temporary;
pub mod walk;
mod watch;
pub mod write;

pub use chunk::{ChunkId, ChunkList, ChunkSource};
pub use error::{Error, IoContext, Result};
pub use manifest::{FileKind, Manifest, ManifestItem, PathChange};
pub use root::TreeRoot;
pub use stat_cache::StatCache;
pub use store::ChunkStore;
pub use walk::{LENT_ORIGINALS, Leftovers, LentPaths, NameCache};
pub use watch::TreeWatch;

/// Is called with the number of bytes done since its last call. An error from it stops the work.
pub type OnProgress<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

/// The [`OnProgress`] for work that nobody watches or stops.
pub const IGNORE_PROGRESS: OnProgress<'static> = &|_| Ok(());
