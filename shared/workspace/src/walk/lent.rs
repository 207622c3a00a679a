//! Files that were lent to a box, such as `node_modules`. They are never its work.
//!
//! Git ignores them, so they matter here only while it does not: before the `.gitignore` files have
//! arrived, and after the agent has changed one.

use std::{collections::HashSet, fs, path::Path, time::SystemTime};

use bytes::Bytes;

use crate::path;

/// What a box has borrowed inside its workspace.
#[derive(Default)]
pub struct LentPaths {
    entries: HashSet<Bytes>,
    /// A moment after the last lent file was made, and before the agent could make any.
    lent_before: Option<SystemTime>,
    /// Whether the box has yet to get a session's files, and so can have no work.
    is_box_unused: bool,
}

impl LentPaths {
    /// `state_dir` is the workspace server's own folder, which its first call made.
    pub(crate) fn new(entries: Vec<Bytes>, state_dir: &Path, is_box_unused: bool) -> Self {
        if entries.is_empty() {
            return Self::default();
        }
        let made_at = fs::metadata(state_dir).and_then(|folder| folder.created());
        Self {
            entries: entries.into_iter().collect(),
            lent_before: made_at.ok(),
            is_box_unused,
        }
    }

    /// Whether the path is a lent file or folder that need not be looked into.
    pub(super) fn can_skip_whole(&self, path: &[u8]) -> bool {
        self.is_box_unused && self.entries.contains(path)
    }

    /// Whether the path is a lent file or folder that is still as it was lent.
    ///
    /// The status change time cannot tell, because a file that boxes share changes it whenever it
    /// gains a link. The modification time alone cannot either, because `mv` keeps it.
    pub(super) fn is_untouched(&self, root: &Path, path: &[u8]) -> bool {
        let Some(lent_before) = self.lent_before else {
            return false;
        };
        let mut candidates = std::iter::once(path).chain(path::ancestors(path));
        if !candidates.any(|candidate| self.entries.contains(candidate)) {
            return false;
        }

        let Ok(metadata) = fs::symlink_metadata(root.join(path::native(path))) else {
            return false;
        };
        [metadata.created(), metadata.modified()]
            .into_iter()
            .all(|time| time.is_ok_and(|time| time <= lent_before))
    }
}
