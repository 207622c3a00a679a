//! What one call has open, and the lock that keeps out the calls of other server processes.
//!
//! When a connection is cut, its server may not find out for a long time, and may sit in a call
//! while the Gateway starts a new server. So a server that finds the lock taken kills its holder.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::Path,
};

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::{ChunkStore, IoContext, Result, TreeRoot};

/// What one call has open. Dropping it lets the next call begin.
pub(super) struct WorkspaceCall {
    pub root: TreeRoot,
    /// Chunks on their way in or out.
    pub spool: ChunkStore,
    _lock: File,
}

impl WorkspaceCall {
    /// Makes the two folders if they are missing, and takes the lock.
    pub fn begin(root: &Path, state_dir: &Path) -> Result<Self> {
        fs::create_dir_all(root).at("create", root)?;
        fs::create_dir_all(state_dir).at("create", state_dir)?;
        let lock = seize_lock(&state_dir.join("lock"))?;
        Ok(Self {
            root: TreeRoot::open(root)?,
            spool: ChunkStore::open(&state_dir.join("spool"))?,
            _lock: lock,
        })
    }
}

/// Locks the file, which holds the process id of its holder in 4 little-endian bytes.
fn seize_lock(path: &Path) -> Result<File> {
    let mut lock = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .at("open", path)?;

    if lock.try_lock().is_err() {
        if let Some(holder) = read_holder(&mut lock)
            && holder != getpid()
        {
            kill_process(holder, Signal::KILL).ok();
        }
        lock.lock().at("lock", path)?;
    }
    // A full disk must not keep work from leaving the box.
    record_as_holder(&mut lock).ok();
    Ok(lock)
}

fn read_holder(lock: &mut File) -> Option<Pid> {
    let mut pid = [0; 4];
    lock.read_exact(&mut pid).ok()?;
    Pid::from_raw(i32::from_le_bytes(pid))
}

fn record_as_holder(lock: &mut File) -> io::Result<()> {
    lock.rewind()?;
    lock.write_all(&std::process::id().to_le_bytes())
}
