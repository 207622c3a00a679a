//! Files that git ignored until one of our writes changed a `.gitignore`, as a restore can.
//!
//! Nobody meant them as work, so they go on counting as ignored: they do not travel, and no later
//! write deletes them. A file stops being a leftover once it is changed or added to git.

use std::{fs, io, path::PathBuf};

use outrigger_protocol::workspace::Rules;

use super::TreeWalk;
use crate::{
    FileKind, IoContext, ManifestItem, PathChange, Result, StatCache, listing::ListedPath, path,
    stamp::FileStamp,
};

/// The leftovers of one tree, and the file that records them.
pub struct Leftovers {
    file: PathBuf,
    /// Each path with its stamp. The files are never read, so each is marked as unreadable.
    recorded: StatCache,
}

impl Leftovers {
    /// Reads the record in `file`. If there is no such file, there are no leftovers.
    pub fn load(file: PathBuf) -> Self {
        Self {
            recorded: StatCache::load(&file),
            file,
        }
    }

    /// Whether making these changes can expose ignored files. If so, the caller must put
    /// [`Self::before_write`] and [`Self::after_write`] around the write.
    pub fn can_result_from(changes: &[PathChange<'_>], rules: &Rules) -> bool {
        let is_git_workspace = !rules.repositories.is_empty();
        is_git_workspace
            && changes
                .iter()
                .any(|change| path::file_name(change.path) == b".gitignore")
    }

    /// Records every ignored file, so that a crash in the middle of the write exposes none.
    pub fn before_write(&mut self, walk: TreeWalk<'_>) -> Result<()> {
        let ignored = self.ignored_files(walk)?;
        self.record(
            ignored
                .iter()
                .map(|listed| (&listed.path[..], listed.stamp)),
        )
    }

    /// Forgets the files that git still ignores after the write.
    pub fn after_write(&mut self, walk: TreeWalk<'_>) -> Result<()> {
        if self.recorded.stamps.is_empty() {
            return Ok(());
        }
        let without_leftovers = TreeWalk {
            leftovers: None,
            ..walk
        };
        let exposed = without_leftovers.list()?;

        let before = self.recorded.clone();
        let paths = before.manifest.items().map(|(path, _)| path);
        let files = paths.zip(before.stamps.iter().copied());
        self.record(files.filter(|(path, _)| exposed.contains(path)))
    }

    /// Whether the path is a leftover that has not changed. A folder has the default stamp.
    pub(super) fn contains(&self, path: &[u8], stamp: FileStamp) -> bool {
        self.recorded
            .get(path)
            .is_some_and(|(_, recorded)| recorded == stamp)
    }

    /// The paths that git ignores now, or that are leftovers already.
    fn ignored_files(&self, walk: TreeWalk<'_>) -> Result<Vec<ListedPath>> {
        let usual_walk = TreeWalk {
            leftovers: Some(self),
            ..walk
        };
        if !usual_walk.list()?.has_ignored {
            return Ok(Vec::new());
        }

        let include_all = Rules {
            include: "*".into(),
            ..walk.rules.clone()
        };
        let full_walk = TreeWalk {
            rules: &include_all,
            leftovers: None,
            ..walk
        };
        let mut paths = full_walk.list()?.paths;
        // The usual walk must come second. If it came first, a file made between the two walks
        // would be in the full listing only, and so be taken for an ignored one.
        let travelling = usual_walk.list()?;
        paths.retain(|listed| !travelling.contains(&listed.path));
        Ok(paths)
    }

    /// Replaces the record, in memory and on disk, with these sorted paths and their stamps.
    fn record<'a>(&mut self, files: impl Iterator<Item = (&'a [u8], FileStamp)>) -> Result<()> {
        let (paths, stamps): (Vec<_>, Vec<_>) = files.unzip();
        let unread = ManifestItem::without_content(FileKind::Unreadable);
        self.recorded = StatCache {
            manifest: paths.iter().map(|path| (*path, unread)).collect(),
            stamps,
            ..StatCache::default()
        };

        if paths.is_empty() {
            return match fs::remove_file(&self.file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed.at("remove", &self.file),
            };
        }
        let partial = self.file.with_extension("partial");
        self.recorded.write(&partial)?;
        fs::rename(&partial, &self.file).at("write", &self.file)
    }
}
