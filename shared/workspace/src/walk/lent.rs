//! Files that were lent to a box, such as `node_modules`. They are never its work.
//!
//! Git ignores them, so they matter here only while it does not: before the `.gitignore` files have
//! arrived, and after the agent has changed one.

use std::{
    collections::HashSet,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::Path,
};

use bytes::Bytes;

use crate::path;

/// The read-only folders in which a sandbox has its workspace's lent files as they were lent: those
/// that it shares with other boxes, and those of which it got a copy.
pub const LENT_ORIGINALS: [&str; 2] = ["/opt/outrigger/lent/shared", "/opt/outrigger/lent/copied"];

/// What a box has borrowed inside its workspace.
#[derive(Default)]
pub struct LentPaths {
    entries: HashSet<Bytes>,
    /// Whether the box has yet to get a session's files, and so can have no work.
    is_box_unused: bool,
}

impl LentPaths {
    pub(crate) fn new(entries: Vec<Bytes>, is_box_unused: bool) -> Self {
        Self {
            entries: entries.into_iter().collect(),
            is_box_unused,
        }
    }

    /// Whether the path is a lent file or folder that need not be looked into.
    pub(super) fn can_skip_whole(&self, path: &[u8]) -> bool {
        self.is_box_unused && self.entries.contains(path)
    }

    /// Whether the path is a lent file or folder that is still as it was lent.
    ///
    /// A file's own times cannot tell, because `mv` keeps them when it moves work into a lent folder.
    pub(super) fn is_untouched(&self, root: &Path, path: &[u8]) -> bool {
        let mut candidates = std::iter::once(path).chain(path::ancestors(path));
        if self.entries.is_empty() || !candidates.any(|candidate| self.entries.contains(candidate))
        {
            return false;
        }

        let look_in = |folder: &Path| fs::symlink_metadata(folder.join(path::native(path))).ok();
        let Some(now) = look_in(root) else {
            return false;
        };
        let mut originals = LENT_ORIGINALS
            .iter()
            .filter_map(|folder| look_in(folder.as_ref()));
        originals.any(|original| is_same(&original, &now))
    }
}

fn is_same(original: &Metadata, now: &Metadata) -> bool {
    if original.is_dir() {
        return now.is_dir();
    }
    original.mode() == now.mode()
        && original.len() == now.len()
        && original.modified().ok() == now.modified().ok()
}
