//! One engine for moving a workspace in either direction: scan a tree into a [`Manifest`], compare two manifests, ship
//! the [`Piece`]s that the other side lacks, and write the changes.
//!
//! Everything but [`server`] blocks. Nothing is read or written through a symbolic link, and every piece is checked
//! against its hash before it is used.

pub mod chunk;
mod error;
pub mod frame;
pub mod git;
pub mod manifest;
pub mod parallel;
pub mod path;
pub mod pattern;
mod root;
pub use chunk as piece;
pub mod scan;
pub mod secret;
pub mod server;
pub mod stat_cache;
pub use stat_cache as snapshot;
pub mod store;
pub mod table;
pub mod walk;
mod watch;
pub mod write;

pub use chunk::{Content, Piece, Source};
pub use error::{At, Error, Result};
pub use manifest::{Change, Item, Kind, Manifest};
pub use root::Root;
pub use stat_cache::Snapshot;
pub use store::Store;
pub use walk::leftovers::Leftovers;
pub use walk::names::NameCache;
pub use watch::Watch;

/// Hears of each stretch of bytes that is done, and stops the work by returning an error.
pub type Tick<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

/// For work that nobody watches or stops.
pub const UNWATCHED: Tick<'static> = &|_| Ok(());
