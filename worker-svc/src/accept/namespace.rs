//! Entering a user namespace, which a process can do only while it has one thread.

use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::process::{self, DumpableBehavior};

/// Enters a user namespace in which this process's user and group both show as `shown_id`. The
/// process has every capability there until it runs another program.
pub fn enter_user_namespace(shown_id: u32) -> io::Result<()> {
    let uid = process::geteuid().as_raw();
    let gid = process::getegid().as_raw();
    // A process that has just given up root does not own its files in `/proc`.
    process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{shown_id} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{shown_id} {gid} 1"))
}
