//! One engine for moving a workspace in either direction: scan a tree into a [`Manifest`], compare two manifests, ship
//! the [`Piece`]s that the other side lacks, and write the changes.
//!
//! Everything but [`server`] blocks. Nothing is read or written through a symbolic link, and every piece is checked
//! against its hash before it is used.

mod dirs;
mod earlier;
mod error;
pub mod frame;
pub mod git;
mod leftovers;
pub mod manifest;
mod names;
pub mod parallel;
pub mod path;
pub mod pattern;
pub mod piece;
pub mod scan;
pub mod secret;
pub mod server;
pub mod snapshot;
pub mod store;
pub mod table;
pub mod walk;
mod watch;
pub mod write;

pub use dirs::Root;
pub use error::{At, Error, Result};
pub use leftovers::Leftovers;
pub use manifest::{Change, Item, Kind, Manifest};
pub use names::NameCache;
pub use piece::{Content, Piece, Source};
pub use snapshot::Snapshot;
pub use store::Store;
pub use watch::Watch;

/// Hears of each stretch of bytes that is done, and stops the work by returning an error.
pub type Tick<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

/// For work that nobody watches or stops.
pub const UNWATCHED: Tick<'static> = &|_| Ok(());
