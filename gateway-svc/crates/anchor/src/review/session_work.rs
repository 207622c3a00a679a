//! The one version of a session's work that a diff, an apply or a publish is about.

use outrigger_workspace::{FileKind, ManifestItem, PathChange, path};

use crate::{
    Error, Result,
    files::{CHILD_PATCHES, MAX_TEXT},
    git::{
        ObjectId, Repo, Repos,
        history::{self, Blob, CommitRange},
    },
    job::AnchorJob,
    store::{AnchorStore, Version},
};

/// A version of the workspace, seen as changes to the base.
pub struct SessionWork<'a> {
    store: &'a AnchorStore,
    repos: &'a Repos,
    pub version: Version,
    /// The id of the checkpoint that has the version, or 0 if none is known to. A baseline is in no
    /// checkpoint when edits in the anchor have gone to a box and have not come back yet.
    pub checkpoint: u64,
}

impl<'a> SessionWork<'a> {
    /// The work as it was last adopted, without looking for its checkpoint.
    pub fn of_baseline(store: &'a AnchorStore, repos: &'a Repos) -> Self {
        Self::of_version(store, repos, store.baseline().clone())
    }

    /// Any version, without looking for its checkpoint.
    pub fn of_version(store: &'a AnchorStore, repos: &'a Repos, version: Version) -> Self {
        Self {
            store,
            repos,
            version,
            checkpoint: 0,
        }
    }

    /// The work of a kept checkpoint or, for the id 0, the work as it was last adopted.
    pub fn of_checkpoint(
        store: &'a AnchorStore,
        repos: &'a Repos,
        id: u64,
        job: &AnchorJob,
    ) -> Result<Self> {
        let mut work = Self::of_baseline(store, repos);
        let baseline = &store.state().baseline;
        let latest = &store.state().latest_checkpoint;
        if latest.version == *baseline && (id == 0 || id == latest.id) {
            work.checkpoint = latest.id;
            return Ok(work);
        }

        let checkpoints = store.checkpoints(job)?;
        if id == 0 {
            let adopted = checkpoints
                .iter()
                .find(|checkpoint| checkpoint.version == *baseline);
            work.checkpoint = adopted.map_or(0, |checkpoint| checkpoint.id);
        } else {
            let named = checkpoints.iter().find(|checkpoint| checkpoint.id == id);
            work.version = store.load_version(&named.ok_or(Error::NoCheckpoint(id))?.version)?;
            work.checkpoint = id;
        }
        Ok(work)
    }

    /// The files that the session has changed. Children's patches are not among them.
    pub fn changes(&self) -> impl Iterator<Item = PathChange<'_>> {
        let changes = self.store.base().file_changes(&self.version);
        changes.filter(|change| !path::is_within(change.path, CHILD_PATCHES))
    }

    pub fn has_submodule_changes(&self) -> bool {
        self.changes()
            .any(|change| self.repos.is_in_submodule(change.path))
    }

    /// The session's commits in the top repository. `None` if the head is still the base's.
    pub fn commits(&self) -> Option<CommitRange> {
        let base = self.store.base().head();
        let head = self.version.head()?;
        if base.as_ref() == Some(&head) {
            return None;
        }
        Some(CommitRange { head, base })
    }

    /// The session's changes to files of the top repository that its head commit does not have.
    pub fn uncommitted(&self, top: &Repo) -> Result<Vec<PathChange<'_>>> {
        let committed = history::files_of(top.git(), self.version.head().as_ref())?;
        let mut uncommitted = Vec::new();
        for change in self.changes() {
            if !self.repos.is_in_submodule(change.path)
                && !self.is_committed(top, &change, committed.get(change.path))?
            {
                uncommitted.push(change);
            }
        }
        Ok(uncommitted)
    }

    /// `in_head` is what the head commit has at the change's path.
    fn is_committed(
        &self,
        top: &Repo,
        change: &PathChange<'_>,
        in_head: Option<&Blob>,
    ) -> Result<bool> {
        let (Some(item), Some(blob)) = (change.to, in_head) else {
            return Ok(change.to.is_none() && in_head.is_none());
        };

        let has_new_mode = is_executable(change.from) != is_executable(change.to);
        if has_new_mode && is_executable(change.to) != (blob.kind == FileKind::Executable) {
            return Ok(false);
        }
        if item.chunks.size() <= MAX_TEXT {
            return Ok(top
                .possible_blob_ids(&item.chunks.load(self.store)?)
                .contains(&blob.id));
        }

        // The file is too large to read, so it counts as committed if any new version of it is.
        let start = &self.store.base().repos[top.number].index;
        let staged_at_start = start
            .table()
            .find(change.path)
            .and_then(|row| start.staged_file(row).1);
        Ok(staged_at_start.map(ObjectId::from_digest).as_ref() != Some(&blob.id))
    }
}

fn is_executable(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind == FileKind::Executable)
}
