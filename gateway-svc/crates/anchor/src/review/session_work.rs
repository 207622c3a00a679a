//! The one version of a session's work that a diff, an apply or a publish is about.

use bstr::ByteSlice;
use outrigger_workspace::{
    Change, Item, Kind,
    git::{blob_id, lfs},
    path,
};

use super::{
    Error, Result, child,
    diff::MAX_TEXT,
    history,
    job::Job,
    work::{Version, Work},
};

pub(super) struct Reviewed {
    /// 0 when edits in the anchor have gone to a box and are in no checkpoint yet.
    pub checkpoint: u64,
    pub version: Version,
}

impl Version {
    /// The commit checked out, unless the branch is unborn or there is no repository.
    pub fn head_commit(&self) -> Option<&str> {
        self.standings
            .first()
            .map(|standing| standing.head.as_str())
            .filter(|head| !head.is_empty())
    }
}

impl Work {
    /// A kept checkpoint or, for 0, the work as last adopted.
    pub fn reviewed(&self, checkpoint: u64, job: &Job) -> Result<Reviewed> {
        let latest = &self.ledger.latest;
        if latest.state == self.ledger.baseline && [0, latest.id].contains(&checkpoint) {
            return Ok(Reviewed {
                checkpoint: latest.id,
                version: self.baseline.clone(),
            });
        }
        let kept = job.finish(self.place.checkpoints())?;
        if checkpoint == 0 {
            let adopted = kept.iter().find(|kept| kept.state == self.ledger.baseline);
            return Ok(Reviewed {
                checkpoint: adopted.map_or(0, |kept| kept.id),
                version: self.baseline.clone(),
            });
        }
        let named = kept
            .iter()
            .find(|kept| kept.id == checkpoint)
            .ok_or(Error::NoCheckpoint(checkpoint))?;
        Ok(Reviewed {
            checkpoint,
            version: self.version(&named.state)?,
        })
    }

    /// The files that the session has changed, apart from our own.
    pub fn work_done(&self) -> impl Iterator<Item = Change<'_>> {
        self.work_done_in(&self.baseline)
    }

    pub fn work_done_in<'a>(&'a self, version: &'a Version) -> impl Iterator<Item = Change<'a>> {
        let changes = self
            .base
            .manifest
            .changes(&version.manifest)
            .filter_map(Change::of_files);
        changes.filter(|change| !path::within(change.path, child::FOLDER))
    }

    /// The revisions that select the session's commits, unless the head is still the base.
    pub fn range(&self) -> Option<Vec<String>> {
        self.range_of(&self.baseline)
    }

    pub fn range_of(&self, version: &Version) -> Option<Vec<String>> {
        let base = self.setup.base.head();
        let head = version.head_commit()?;
        if base == Some(head) {
            return None;
        }
        Some(
            std::iter::once(head.into())
                .chain(base.map(|base| format!("^{base}")))
                .collect(),
        )
    }

    /// The session's changes to files that its head commit does not have.
    pub fn uncommitted(&self) -> Result<Vec<Change<'_>>> {
        self.uncommitted_in(&self.baseline)
    }

    pub fn uncommitted_in<'a>(&'a self, version: &'a Version) -> Result<Vec<Change<'a>>> {
        let standing = &version.standings[0];
        let committed = history::files_of(&self.repositories[0].git, &standing.head)?;
        let is_executable =
            |side: Option<Item<'_>>| side.is_some_and(|item| item.kind == Kind::Executable);
        let mut uncommitted = Vec::new();
        for change in self
            .work_done_in(version)
            .filter(|change| !self.is_in_submodule(change.path))
        {
            let is_committed = match (change.to, committed.get(change.path)) {
                (None, None) => true,
                (None, Some(_)) | (Some(_), None) => false,
                (Some(_), Some(blob))
                    if is_executable(change.from) != is_executable(change.to)
                        && is_executable(change.to) != (blob.kind == Kind::Executable) =>
                {
                    false
                }
                (Some(item), Some(blob)) if item.content.size() <= MAX_TEXT => {
                    self.blob_ids(&item.content.load(self)?).contains(&blob.id)
                }
                // Too large to read, so it counts as committed if the session has committed any new version.
                (Some(_), Some(blob)) => {
                    let start = &self.base.standings[0].index;
                    let staged_at_start = start
                        .table()
                        .find(change.path)
                        .and_then(|row| start.file(row).1);
                    staged_at_start.map(hex::encode).as_ref() != Some(&blob.id)
                }
            };
            if !is_committed {
                uncommitted.push(change);
            }
        }
        Ok(uncommitted)
    }

    /// The ids under which git may store a working file: as it is, with other line endings, or through LFS.
    pub fn blob_ids(&self, data: &[u8]) -> Vec<String> {
        let seed = &self.setup.origins[0].seed;
        let id = |data: &[u8]| hex::encode(blob_id(data, seed.sha256));
        let mut ids = vec![id(data)];
        if data.contains_str("\r\n") {
            ids.push(id(&data.replace("\r\n", "\n")));
        }
        if seed.lfs {
            ids.push(id(lfs::pointer_to(data).as_bytes()));
        }
        ids
    }

    pub fn is_in_submodule(&self, path: &[u8]) -> bool {
        self.repositories[1..]
            .iter()
            .any(|own| path::within(path, &own.rules.prefix))
    }
}
