//! A sandbox's limits on memory, processes, `/dev/shm` and disk, as its host sets and enforces them.
//!
//! - `amounts` reads the profile's limits, and works out the defaults.
//! - `cgroup` makes the box's control groups, where the host allows that.
//! - `limiter` puts the limits on a box that is about to start.
//! - `watchdog` is the process outside the box that enforces the rest, and answers the worker.
//!
//! All their files are in one folder of the sandbox's, which the box sees read-only. The worker's
//! half, which limits each command and tells the model, is in `outrigger_agent`.

mod amounts;
mod cgroup;
mod limiter;
pub mod watchdog;

use std::{
    fs,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use outrigger_protocol::limits::{
    BoxLimits, FOLDER_ON_BOX, LIMITS_FILE, Resource, WATCHDOG_SOCKET,
};
use rustix::process::Pid;

pub use self::limiter::Limiter;
use self::{cgroup::BoxCgroups, watchdog::WaitingWatchdog};
use crate::socket;

/// The limits that the sandbox in `dir` was started with. None, if an older version started it.
pub fn in_force(dir: &Path) -> BoxLimits {
    let text = fs::read_to_string(folder(dir).join(LIMITS_FILE));
    BoxLimits::parse(&text.unwrap_or_default())
}

/// Starts a running sandbox's watchdog again, if someone on the host has ended it.
pub fn revive_watchdog(dir: &Path, first_process: Pid) -> anyhow::Result<()> {
    let is_watched = in_force(dir).get(Resource::Disk).is_some();
    if is_watched && socket::connect(&folder(dir).join(WATCHDOG_SOCKET)).is_err() {
        WaitingWatchdog::spawn(dir)?.watch(first_process)?;
    }
    Ok(())
}

/// Removes the control groups of a sandbox whose processes have ended, and forgets its limits.
pub fn remove(dir: &Path) -> anyhow::Result<()> {
    BoxCgroups::recorded(dir).remove()?;
    fs::remove_file(folder(dir).join(LIMITS_FILE)).ok();
    Ok(())
}

/// Tells this box's watchdog, if it has one, that work is about to start. It sleeps for long spells
/// while the box is idle.
pub fn wake_watchdog() {
    UnixStream::connect(Path::new(FOLDER_ON_BOX).join(WATCHDOG_SOCKET)).ok();
}

fn folder(dir: &Path) -> PathBuf {
    dir.join("limits")
}
