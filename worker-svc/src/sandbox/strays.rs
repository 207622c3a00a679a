//! Ends a sandbox whose folder no longer says which process is its first, as after someone has
//! removed the folder.
//!
//! The first process names the folder in its arguments. A command in a box could copy those
//! arguments, but it cannot become process 1 of a namespace directly below this process's.

use std::{ffi::OsString, fs, os::unix::ffi::OsStrExt, path::Path, thread, time::Instant};

use anyhow::{Context, ensure};
use outrigger_os::process::{all_pids, command_line, is_running};
use rustix::process::{Pid, Signal, kill_process};

use super::folder::{POLL_INTERVAL, WAIT_LIMIT};

/// The argument by which the first process of the sandbox in this folder is found.
pub fn folder_argument(dir: &Path) -> OsString {
    let mut argument = OsString::from("folder=");
    argument.push(dir);
    argument
}

/// Ends whatever still runs in the sandboxes that were started in this folder.
pub fn end_all(dir: &Path) -> anyhow::Result<()> {
    let argument = folder_argument(dir);
    for pid in all_pids().context("cannot look for the box's processes")? {
        if has_argument(pid, argument.as_bytes()) && is_live_first_process(pid) {
            end_first_process(pid)?;
        }
    }
    Ok(())
}

/// Kills a first process, and waits for it. Its last thread ends only after every other process of
/// its namespace has.
fn end_first_process(pid: Pid) -> anyhow::Result<()> {
    // If this fails, the process has just ended, or the wait below reports it.
    kill_process(pid, Signal::KILL).ok();

    let started = Instant::now();
    while is_live_first_process(pid) {
        ensure!(
            started.elapsed() < WAIT_LIMIT,
            "the box's processes have not ended"
        );
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn has_argument(pid: Pid, wanted: &[u8]) -> bool {
    let arguments = command_line(pid).unwrap_or_default();
    arguments
        .split(|&byte| byte == 0)
        .any(|argument| argument == wanted)
}

/// Whether this is process 1 of a namespace directly below this process's, and has not ended.
fn is_live_first_process(pid: Pid) -> bool {
    let status_path = format!("/proc/{}/status", pid.as_raw_pid());
    let status = fs::read_to_string(status_path).unwrap_or_default();
    // This line has the process's id in each namespace, from this process's down to its own.
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let ids: Vec<_> = ids.unwrap_or_default().split_whitespace().collect();
    matches!(ids[..], [_, "1"]) && is_running(pid)
}
