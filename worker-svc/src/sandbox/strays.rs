//! Ending a sandbox whose folder no longer says which process is its first, as after someone has removed the folder.
//!
//! The first process names the folder in its arguments. A command in a box could copy those arguments, but it cannot
//! become process 1 of a namespace directly below ours.

use std::{ffi::OsString, fs, os::unix::ffi::OsStrExt, path::Path, thread, time::Instant};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, POLL};

/// The argument that marks the first process of the sandbox in this folder.
pub fn mark(dir: &Path) -> OsString {
    let mut mark = OsString::from("folder=");
    mark.push(dir);
    mark
}

/// Ends whatever still runs in sandboxes that were started in this folder.
pub fn end(dir: &Path) -> anyhow::Result<()> {
    let mark = mark(dir);
    let entries = fs::read_dir("/proc").context("cannot look for the box's processes")?;
    let processes =
        entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
    for first in
        processes.filter(|&pid| has_argument(pid, mark.as_bytes()) && is_live_first_process(pid))
    {
        // If this fails, the process has just ended, or the wait below reports it.
        kill_process(first, Signal::KILL).ok();
        let started = Instant::now();
        while is_live_first_process(first) {
            ensure!(
                started.elapsed() < PATIENCE,
                "the box's processes have not ended"
            );
            thread::sleep(POLL);
        }
    }
    Ok(())
}

fn has_argument(pid: Pid, wanted: &[u8]) -> bool {
    let arguments = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
    arguments
        .split(|&byte| byte == 0)
        .any(|argument| argument == wanted)
}

/// Its last thread ends only after every other process of its namespace has.
fn is_live_first_process(pid: Pid) -> bool {
    let status =
        fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
            .trim()
    };
    let ids: Vec<_> = field("NSpid:").split_whitespace().collect();
    let has_ended =
        field("State:").starts_with(['Z', 'X']) && matches!(field("Threads:"), "0" | "1");
    matches!(ids[..], [_, "1"]) && !has_ended
}
