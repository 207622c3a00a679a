//! The worker's throwaway state folder.
//!
//! Both the launcher and the worker make it their current directory and use these bare names,
//! because a socket's path may have only 107 bytes.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, Read, Seek},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::process::Pid;

/// The socket on which the worker takes handovers.
pub const SOCKET: &str = "worker.sock";
/// This file is locked for as long as a worker lives, and holds its process id.
pub const LOCK: &str = "worker.lock";
/// The worker's stderr.
pub const LOG: &str = "worker.log";
/// The network's variables as shell commands, for the set-up phase.
pub const PROXY_VARIABLES: &str = "proxy.env";
/// The folder for the agent's own state.
pub const AGENT: &str = "agent";

/// Makes the folder, private to this user, and moves into it. Gives its absolute path.
pub fn enter(state: &Path) -> Result<PathBuf> {
    create_and_enter(state)
        .with_context(|| format!("cannot use {} for the worker's state", state.display()))
}

fn create_and_enter(state: &Path) -> io::Result<PathBuf> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(state.join(AGENT))?;
    env::set_current_dir(state)?;
    env::current_dir()
}

/// Writes a process id to [`LOCK`], or 0 for none. It overwrites the last in place, so that a
/// worker can be replaced on a full disk.
pub fn record_pid(lock: &File, pid: u32) -> Result<()> {
    lock.write_all_at(format!("{pid:10}").as_bytes(), 0)
        .context("cannot write the worker's state; if the box's disk is full, make room")
}

/// The process id in [`LOCK`]. `None` while a worker is still starting.
pub fn recorded_pid(mut lock: &File) -> Option<Pid> {
    let mut text = String::new();
    lock.rewind().ok()?;
    lock.read_to_string(&mut text).ok()?;
    let pid = text.trim().parse().ok()?;
    if pid > 1 { Pid::from_raw(pid) } else { None }
}

/// Removes a file of the state folder, if it is there.
pub fn remove(name: &str) -> Result<()> {
    match fs::remove_file(name) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).context(format!("cannot remove {name}"))
        }
        _ => Ok(()),
    }
}
