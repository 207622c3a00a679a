//! The fan-out of a session's live events to its watchers.
//!
//! - `feed`: a session's [`Feed`], which events are published to and read from.
//! - `ring`: the numbered events that a feed keeps.
//! - `live`: what is going on right now, which a feed puts into snapshots.
//! - `phase`: the phases that a feed reports, and `progress`: guards that end them.
//! - [`view`]: sessions and entries as the control API shows them.

mod feed;
mod live;
mod phase;
mod progress;
mod ring;
pub mod view;

pub use feed::{Feed, FeedRead};
pub use phase::Phase;
pub use progress::{PhaseGuard, ProgressMeter};
pub use ring::FeedCursor;
