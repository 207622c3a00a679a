//! Ends a sandbox and removes its folder.

use std::{fs, path::Path, thread, time::Instant};

use anyhow::ensure;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    folder::{self, INFO_FILE, POLL_INTERVAL, WAIT_LIMIT},
    layer::store::LayerStore,
    overlay, strays,
};
use crate::arguments::NamedArguments;

/// It succeeds for a sandbox that is already gone.
pub fn down(dir: &Path, arguments: &NamedArguments) -> anyhow::Result<()> {
    end_and_remove(dir)?;
    if let Some(store) = LayerStore::named_in(arguments, dir.parent().unwrap_or(dir))? {
        store.sweep();
    }
    Ok(())
}

fn end_and_remove(dir: &Path) -> anyhow::Result<()> {
    let lock = folder::lock(dir)?;
    // If its folder or its file `alive` has been removed, a running box would pass for a dead one.
    strays::end_all(dir)?;
    if lock.is_none() {
        return Ok(());
    }

    let started = Instant::now();
    let mut is_killed = false;
    while folder::is_alive(dir)? {
        ensure!(
            started.elapsed() < WAIT_LIMIT,
            "the box's processes have not ended"
        );
        // `alive` is still locked, so the id is still that of the box's first process. When that
        // process dies, the kernel ends all the others.
        if !is_killed && let Some(first) = first_process(dir) {
            is_killed = kill_process(first, Signal::KILL).is_ok();
        }
        thread::sleep(POLL_INTERVAL);
    }
    crate::limits::remove(dir)?;
    overlay::remove_work_folder(dir)?;
    folder::remove_tree(dir)
}

/// Reads `"child-pid": N,` from what bubblewrap wrote. `None` if it has not written all of that
/// yet.
pub fn first_process(dir: &Path) -> Option<Pid> {
    let info = fs::read_to_string(dir.join(INFO_FILE)).ok()?;
    let (_, after_key) = info.split_once("\"child-pid\":")?;
    let (number, _) = after_key.split_once([',', '\n', '}'])?;
    let id = number.trim().parse().ok()?;
    // No damaged file may aim a signal at init or at a process group.
    if id > 1 { Pid::from_raw(id) } else { None }
}
