//! Transfers between the anchor and a box.
//!
//! - `client`: [`WorkspaceClient`] calls the box's workspace service, and checks what comes back.
//! - `link`: [`BoxSync`] pairs it with the locked anchor, and lets go of the lock while it waits.
//! - `send`: [`WorkspaceSender`] makes a box equal to the anchor. `payload` picks what must travel.
//! - `collect`: [`WorkCollector`] takes a box's work. It goes through the next four.
//! - `stage`: fetching that work into the content file.
//! - `admit`: which of the box's paths may go into the tree. It is pure.
//! - `quarantine`: checking the box's commits before they enter a repository.
//! - `decide`: whether to adopt the work or diverge, and whether to hold the box. It is pure.
//! - `home_times`: the files that keep their times from the user's checkout, beside lent output.
//! - `set_up`: what a box's set-up command changed. `overlay` merges that with the session's work.

mod admit;
mod client;
mod collect;
mod decide;
mod home_times;
mod link;
mod overlay;
mod payload;
mod quarantine;
mod send;
pub mod set_up;
mod stage;

pub use self::{
    client::WorkspaceClient, collect::WorkCollector, home_times::scan_checkout, link::BoxSync,
    send::WorkspaceSender,
};
