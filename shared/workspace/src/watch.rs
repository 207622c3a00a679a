//! Knowing, without a scan, that nobody has touched a tree.
//!
//! A watch serves only the side that is about to be written to, where nobody should be working.
//! Work is always taken by a scan, because the kernel reports neither a write through a hard link
//! from outside the tree, nor one through a memory map that is still open.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    os::fd::BorrowedFd,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use outrigger_os::{
    system::max_folder_watches,
    watch::{FolderEvent, FolderWatcher, WatchId},
};
use parking_lot::Mutex;

use crate::{FileKind, Manifest, path};

/// A tree with fewer paths is scanned in a few milliseconds, and so is not watched.
const MIN_WATCHED_PATHS: usize = 2000;
/// The most trees that this process watches at once.
const MAX_WATCHED_TREES: usize = 8;
/// The most events read at one time, so that a tree that is written to without pause cannot keep
/// us reading. It is twice what the kernel queues by default.
const MAX_EVENTS: usize = 32 << 10;

/// The kernel limits the watches of each user, and editors need them too. All of our trees together
/// take at most half.
static MAX_FOLDERS_PER_TREE: LazyLock<usize> =
    LazyLock::new(|| max_folder_watches().unwrap_or(0) / (2 * MAX_WATCHED_TREES));
static WATCHED_TREES: AtomicUsize = AtomicUsize::new(0);

/// Reports what has happened in a tree since one walk of it began. The next walk makes it useless.
#[derive(Clone)]
pub struct TreeWatch {
    tree: Arc<Mutex<WatchedTree>>,
    walk_number: u64,
}

/// Since when changes in a folder have been reported.
#[derive(PartialEq)]
pub(crate) enum WatchStart {
    /// An earlier walk started to watch the folder.
    Earlier,
    /// The folder is watched only from now on, or could not be watched at all.
    NotBefore,
}

/// The kernel's watches on one tree. They last from walk to walk, because adding them is slow.
#[derive(Default)]
struct WatchedTree {
    /// `None` only while the tree is being made or dropped.
    watcher: Option<FolderWatcher>,
    /// Every watch that the kernel holds, including those of folders that were moved out of the
    /// tree.
    all_watches: HashSet<WatchId>,
    watches_by_inode: HashMap<u64, WatchId>,
    /// The folders that the latest walk read.
    folder_paths: HashMap<WatchId, Vec<u8>>,
    latest_walk: u64,
    /// Whether the tree may differ from what the latest walk found. Only a new walk resets it.
    needs_scan: bool,
}

impl TreeWatch {
    /// The watch for the next walk of a tree that last held `manifest`. It takes over the kernel's
    /// watches from `previous`. `None` if the tree is too small or too large, or too many are
    /// watched.
    pub(crate) fn for_next_walk(previous: Option<&Self>, manifest: &Manifest) -> Option<Self> {
        if manifest.table().len() < MIN_WATCHED_PATHS {
            return None;
        }
        let tree = match previous {
            Some(previous) => previous.tree.clone(),
            None if manifest.paths(FileKind::Folder).count() >= *MAX_FOLDERS_PER_TREE => {
                return None;
            }
            None => Arc::new(Mutex::new(WatchedTree::new()?)),
        };
        let walk_number = tree.lock().begin_walk();
        Some(Self { tree, walk_number })
    }

    /// Watches a folder that the walk is about to read. `trusted_inode` is `None` on a file system
    /// that may not report every change, and then the tree will need a scan.
    pub(crate) fn add_folder(
        &self,
        folder: BorrowedFd<'_>,
        path: &[u8],
        trusted_inode: Option<u64>,
    ) -> WatchStart {
        let mut tree = self.tree.lock();
        let Some(inode) = trusted_inode else {
            tree.needs_scan = true;
            return WatchStart::NotBefore;
        };
        if let Some(&id) = tree.watches_by_inode.get(&inode) {
            tree.record_path(id, path);
            return WatchStart::Earlier;
        }
        match tree.start_watching(folder, inode) {
            Some(id) => tree.record_path(id, path),
            None => tree.needs_scan = true,
        }
        WatchStart::NotBefore
    }

    /// Whether nothing unexpected has happened since the walk. `are_expected` is given the sorted
    /// paths of the files that were touched since the last call. Once false, the answer stays
    /// false.
    pub(crate) fn saw_only_expected(&self, are_expected: impl FnOnce(&[Vec<u8>]) -> bool) -> bool {
        let mut tree = self.tree.lock();
        if tree.latest_walk != self.walk_number || tree.needs_scan {
            return false;
        }
        let touched = tree.take_touched_files();
        if !are_expected(&touched) {
            tree.needs_scan = true;
        }
        !tree.needs_scan
    }
}

impl WatchedTree {
    fn new() -> Option<Self> {
        let counted = WATCHED_TREES.fetch_update(Relaxed, Relaxed, |trees| {
            (trees < MAX_WATCHED_TREES).then_some(trees + 1)
        });
        counted.ok()?;
        // The tree is made before its watcher, so that dropping it undoes the count if that fails.
        let mut tree = Self::default();
        tree.watcher = Some(FolderWatcher::new().ok()?);
        Some(tree)
    }

    /// Discards what has been reported so far, since the new walk will see it. Returns its number.
    fn begin_walk(&mut self) -> u64 {
        self.take_touched_files();
        self.folder_paths.clear();
        self.needs_scan = false;
        self.latest_walk += 1;
        self.latest_walk
    }

    fn start_watching(&mut self, folder: BorrowedFd<'_>, inode: u64) -> Option<WatchId> {
        if self.all_watches.len() >= *MAX_FOLDERS_PER_TREE {
            return None;
        }
        let id = self.watcher.as_ref()?.add(folder).ok()?;
        self.watches_by_inode.insert(inode, id);
        self.all_watches.insert(id);
        Some(id)
    }

    fn record_path(&mut self, id: WatchId, path: &[u8]) {
        let other_path = self.folder_paths.insert(id, path.into());
        if other_path.is_some() {
            // The walk met this folder twice, so its events cannot be tied to one path.
            self.needs_scan = true;
        }
    }

    /// Empties the queue of events, and returns the sorted paths of the files that it named. Any
    /// other event, or one about a `.gitignore`, means that the tree needs a scan.
    fn take_touched_files(&mut self) -> Vec<Vec<u8>> {
        let mut touched = Vec::new();
        let Some(watcher) = &self.watcher else {
            return touched;
        };
        let is_drained = watcher.drain(MAX_EVENTS, |event| match event {
            FolderEvent::FileChanged(id, name) => match self.folder_paths.get(&id) {
                Some(folder) if name != c".gitignore" => {
                    touched.push(path::join(folder, name.to_bytes()));
                }
                _ => self.needs_scan = true,
            },
            FolderEvent::FolderChanged => self.needs_scan = true,
            // In the last two cases a folder has gone, or may have. A new folder can then get its
            // inode, and would be taken for one that is watched already.
            FolderEvent::WatchEnded(id) => {
                self.all_watches.remove(&id);
                self.watches_by_inode.clear();
                self.needs_scan = true;
            }
            FolderEvent::Overflowed => {
                self.watches_by_inode.clear();
                self.needs_scan = true;
            }
        });

        if !is_drained {
            self.watches_by_inode.clear();
            self.needs_scan = true;
            return Vec::new();
        }
        touched.sort_unstable();
        touched.dedup();
        touched
    }
}

impl Drop for WatchedTree {
    fn drop(&mut self) {
        WATCHED_TREES.fetch_sub(1, Relaxed);
        // Closing the watcher blocks for tens of milliseconds, so another thread does it.
        let watcher = self.watcher.take();
        thread::Builder::new().spawn(move || drop(watcher)).ok();
    }
}
