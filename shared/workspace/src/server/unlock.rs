//! Reading files whose owner has taken away its own right to read them, as `chmod 000` does.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use crate::{FileKind, Manifest, path};

const OWNER_READS_FILE: u32 = 0o400;
const OWNER_READS_FOLDER: u32 = 0o500;

/// The paths that a scan has made readable, with the permissions that they had before.
#[derive(Default)]
pub(super) struct UnlockedPaths(BTreeMap<Vec<u8>, Permissions>);

impl UnlockedPaths {
    /// Makes the manifest's unreadable paths and their folders readable, where this account may.
    /// Returns whether it changed any, in which case another scan will see more.
    pub fn unlock_more(&mut self, root: &Path, manifest: &Manifest) -> bool {
        let count_before = self.0.len();
        for path in manifest.paths(FileKind::Unreadable) {
            self.unlock(root, path::parent(path));
            self.unlock(root, path);
        }
        self.0.len() > count_before
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the path, or a folder above it, has been unlocked.
    pub fn covers(&self, path: &[u8]) -> bool {
        !self.is_empty()
            && (self.0.contains_key(path)
                || path::ancestors(path).any(|folder| self.0.contains_key(folder)))
    }

    /// Puts the old permissions back. A folder comes after its contents, which it would bar.
    pub fn restore(self, root: &Path) {
        for (path, permissions) in self.0.into_iter().rev() {
            fs::set_permissions(root.join(path::native(&path)), permissions).ok();
        }
    }

    fn unlock(&mut self, root: &Path, path: &[u8]) {
        if self.0.contains_key(path) {
            return;
        }
        let file = root.join(path::native(path));
        let Ok(metadata) = fs::symlink_metadata(&file) else {
            return;
        };

        let needed = if metadata.is_dir() {
            OWNER_READS_FOLDER
        } else {
            OWNER_READS_FILE
        };
        let old = metadata.permissions();
        let new_mode = old.mode() | needed;
        if new_mode != old.mode()
            && fs::set_permissions(&file, Permissions::from_mode(new_mode)).is_ok()
        {
            self.0.insert(path.into(), old);
        }
    }
}
