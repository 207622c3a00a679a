//! Layers: private copies of files that boxes share, and that never change once they are whole.
//!
//! An overlay's lower folder must not change, and a build at home must not show in a box. So a box
//! never mounts the user's own folders, but a layer that equalled them when the box was made.
//!
//! A layer has a folder for each of the box's areas. What it has in [`UNSHARED`] is copied into the
//! workspace instead: an overlay cannot rename a lower folder, and `git mv` must work.
//!
//! - `scan` lists files as `item`s, and `copy` copies them.
//! - `lent` makes a layer of a loan, and `store` keeps and removes those.
//! - `snapshot` makes a layer of a box.

mod copy;
mod item;
pub mod lent;
mod scan;
pub mod snapshot;
pub mod store;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    thread,
};

use anyhow::{bail, ensure};
use outrigger_workspace::LENT_ORIGINALS;

use self::{copy::TreeCopy, scan::Selection};
use super::{
    account::Owner,
    folder::{COPIED_LAYER_LINK, LAYER_LINK},
    layout::WORKSPACE,
};

/// The folder of a layer that has the workspace's files that lie in tracked folders.
const UNSHARED: &str = "unshared";
/// With more threads than this, the file system's own locks set the pace.
const MAX_THREADS: usize = 8;
/// A copy must leave this much of the disk free, for the Gateway and the boxes.
const SPARE_BYTES: u64 = 128 << 20;

/// Copies into a new box's folder what the box cannot share: the layer's unshared part, and these
/// areas.
pub fn copy_into_box(layer: &Path, areas: &[&str], dir: &Path, owner: Owner) -> anyhow::Result<()> {
    let mut selections = vec![Selection::all(layer.join(UNSHARED), WORKSPACE)];
    for area in areas {
        selections.push(Selection::all(layer.join(area), area));
    }
    let items = scan::scan(&selections)?;
    require_room(dir, item::disk_bytes(&items))?;

    let mut copy = TreeCopy::new(&selections, dir, owner);
    if let Some(item) = copy.update(&items)? {
        bail!("{} has gone", copy.origin(&item).display());
    }
    copy.finish().map(drop)
}

/// The folders of a box's layer that have its workspace's files, each with its path in the box.
pub fn originals(dir: &Path) -> Vec<(PathBuf, &'static str)> {
    let mut found = Vec::new();
    for link in [LAYER_LINK, COPIED_LAYER_LINK] {
        for (part, inside) in [WORKSPACE, UNSHARED].into_iter().zip(LENT_ORIGINALS) {
            let folder = dir.join(link).join(part).canonicalize();
            found.extend(folder.map(|folder| (folder, inside)));
        }
    }
    found
}

/// Fails unless the disk that holds `folder` can take this many more bytes.
fn require_room(folder: &Path, bytes: u64) -> anyhow::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Some file systems give no size at all.
    let fits = bytes == 0 || disk.f_blocks == 0 || bytes.saturating_add(SPARE_BYTES) <= free;
    ensure!(
        fits,
        "the box's files need {} MiB, and the disk of {} has only {} MiB free; make room there, or \
         clean the project's build folders",
        bytes.saturating_add(SPARE_BYTES) >> 20,
        folder.display(),
        free >> 20
    );
    Ok(())
}

fn thread_count() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.min(MAX_THREADS)
}
