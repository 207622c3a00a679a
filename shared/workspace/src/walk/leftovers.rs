//! Files that git ignored until one of our writes changed a `.gitignore`, as a restore can.
//!
//! Nobody meant them as work, so they go on counting as ignored: they do not travel, and no later write deletes them.
//! A file stops being a leftover once it is changed or added to git.

use std::{fs, io, path::PathBuf};

use outrigger_protocol::workspace::Rules;

use crate::{
    At, Change, Item, Kind, Result, Snapshot, path,
    stat_cache::Stamp,
    walk::{Found, Listing, Walk},
};

pub struct Leftovers {
    file: PathBuf,
    /// Each path with its stamp. Their content is never read.
    known: Snapshot,
}

impl Leftovers {
    /// The leftovers that are recorded in a file, if there is one.
    pub fn load(file: PathBuf) -> Self {
        Self {
            known: Snapshot::load(&file),
            file,
        }
    }

    /// Whether making these changes can expose ignored files.
    pub fn can_result_from(changes: &[Change<'_>], rules: &Rules) -> bool {
        !rules.repositories.is_empty()
            && changes
                .iter()
                .any(|change| path::split(change.path).1 == b".gitignore")
    }

    /// Records every ignored file before such a write, so that a crash in the middle of it exposes none.
    pub fn before_write(&mut self, walk: Walk<'_>) -> Result<()> {
        let ignored = self.ignored_files(walk)?;
        self.record(ignored.iter().map(|found| (&found.path[..], found.stamp)))
    }

    /// Forgets the files that git still ignores after the write.
    pub fn after_write(&mut self, walk: Walk<'_>) -> Result<()> {
        if self.known.stamps.is_empty() {
            return Ok(());
        }
        let exposed = Walk {
            leftovers: None,
            ..walk
        }
        .list()?;
        let before = self.known.clone();
        let recorded = before
            .manifest
            .items()
            .map(|(path, _)| path)
            .zip(before.stamps.iter().copied());
        self.record(recorded.filter(|(path, _)| exposed.has(path)))
    }

    /// Whether the path is a leftover that has not changed. A folder has the default stamp.
    pub(crate) fn holds(&self, path: &[u8], stamp: Stamp) -> bool {
        self.known
            .get(path)
            .is_some_and(|(_, recorded)| recorded == stamp)
    }

    /// The paths that are ignored or leftovers now.
    fn ignored_files(&self, walk: Walk<'_>) -> Result<Vec<Found>> {
        let usual = Walk {
            leftovers: Some(self),
            ..walk
        };
        if !usual.list()?.has_ignored {
            return Ok(Vec::new());
        }
        let include_all = Rules {
            include: "*".into(),
            ..walk.rules.clone()
        };
        let everything = Walk {
            rules: &include_all,
            leftovers: None,
            ..walk
        }
        .list()?;
        // This listing comes last, so that a file made between the two is not taken for an ignored one.
        let travelling = usual.list()?;
        Ok(everything
            .found
            .into_iter()
            .filter(|found| !travelling.has(&found.path))
            .collect())
    }

    fn record<'a>(&mut self, files: impl Iterator<Item = (&'a [u8], Stamp)>) -> Result<()> {
        let (paths, stamps): (Vec<_>, Vec<_>) = files.unzip();
        let unread = Item {
            kind: Kind::Unreadable,
            ..Item::FOLDER
        };
        let manifest = paths.iter().map(|path| (*path, unread)).collect();
        self.known = Snapshot {
            manifest,
            stamps,
            ..Snapshot::default()
        };
        if paths.is_empty() {
            return match fs::remove_file(&self.file) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(error).at("remove", &self.file)
                }
                _ => Ok(()),
            };
        }
        let partial = self.file.with_extension("partial");
        self.known.write(&partial)?;
        fs::rename(&partial, &self.file).at("write", &self.file)
    }
}

impl Listing {
    fn has(&self, path: &[u8]) -> bool {
        self.found
            .binary_search_by(|found| found.path[..].cmp(path))
            .is_ok()
    }
}
