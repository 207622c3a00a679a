//! Finding the renames that would otherwise be conflicts. Git judges which files are alike, as it
//! does for a diff.

use std::ops::RangeInclusive;

use bstr::ByteSlice;
use outrigger_workspace::{
    ChunkSource, Manifest, ManifestItem, PathChange, TreeRoot,
    git::GitIndex,
    walk::{self, TreeWalk},
};

use super::case::{Rename, Renames, change_at};
use crate::{
    Result,
    files::MAX_TEXT,
    git::{
        Repos,
        scratch::{FileImporter, ScratchRepo},
    },
    job::AnchorJob,
    store::AnchorStore,
};

/// How many of the user's new files are read in search of one that they renamed.
const MAX_CANDIDATES: usize = 10_000;
/// How many bytes of them are read in all.
const MAX_CANDIDATE_BYTES: u64 = 256 << 20;

/// Finds the renames on both sides of one merge.
pub struct RenameFinder<'a> {
    pub store: &'a AnchorStore,
    pub repos: &'a Repos,
    /// Their changes, sorted by path.
    pub changes: &'a [PathChange<'a>],
    pub job: &'a AnchorJob,
}

impl RenameFinder<'_> {
    /// The user's new files that could be, by their size, one that they have removed and the
    /// session has edited.
    pub fn candidates(
        &self,
        root: &TreeRoot,
        ancestor: &Manifest,
        mine: &Manifest,
    ) -> Result<Vec<Vec<u8>>> {
        let Some(plausible_sizes) = self.plausible_sizes(mine) else {
            return Ok(Vec::new());
        };
        let base_repos = &self.store.base().repos;
        let indexes: Vec<GitIndex> = base_repos.iter().map(|repo| repo.index.clone()).collect();
        let walk = TreeWalk {
            indexes: &indexes,
            ..TreeWalk::new(
                root,
                walk::TransferSide::Gateway,
                &self.store.spec.rules,
                ancestor,
            )
        };

        let mut candidates = Vec::new();
        let mut room = MAX_CANDIDATE_BYTES;
        for found in walk.list()?.paths {
            let size = found.stamp.size;
            let is_new = ancestor.get(&found.path).is_none()
                && change_at(self.changes, &found.path).is_none();
            let fits = size <= room && candidates.len() < MAX_CANDIDATES;
            if found.kind.is_file() && is_new && plausible_sizes.contains(&size) && fits {
                room -= size;
                candidates.push(found.path);
            }
        }
        Ok(candidates)
    }

    /// `mine` must include the `candidates`.
    pub fn find(
        &self,
        mine: &Manifest,
        candidates: &[Vec<u8>],
        source: &dyn ChunkSource,
    ) -> Result<Renames> {
        Ok(Renames {
            theirs: self.their_renames(mine, source)?,
            mine: self.my_renames(mine, candidates, source)?,
        })
    }

    /// Their renames matter only if the user has touched one of the names.
    fn their_renames(&self, mine: &Manifest, source: &dyn ChunkSource) -> Result<Vec<Rename>> {
        let mut removed = self.changes.to_vec();
        removed.retain(|change| change.to.is_none() && is_nonempty_file(change.from));
        let mut added = self.changes.to_vec();
        added.retain(|change| change.from.is_none() && is_nonempty_file(change.to));

        let is_touched = removed.iter().chain(&added).any(|change| {
            let their_file = change.from.or(change.to);
            mine.get(change.path)
                .is_some_and(|my_file| Some(my_file) != their_file)
        });
        if !is_touched {
            return Ok(Vec::new());
        }
        self.pair_up(&removed, &added, source)
    }

    fn my_renames(
        &self,
        mine: &Manifest,
        candidates: &[Vec<u8>],
        source: &dyn ChunkSource,
    ) -> Result<Vec<Rename>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let removed: Vec<_> = self
            .edits_to_missing_files(mine)
            .map(|edit| PathChange { to: None, ..edit })
            .collect();
        let added: Vec<_> = candidates
            .iter()
            .map(|path| PathChange {
                path,
                from: None,
                to: mine.get(path),
            })
            .filter(|change| is_nonempty_file(change.to))
            .collect();
        self.pair_up(&removed, &added, source)
    }

    fn pair_up(
        &self,
        removed: &[PathChange<'_>],
        added: &[PathChange<'_>],
        source: &dyn ChunkSource,
    ) -> Result<Vec<Rename>> {
        if removed.is_empty() || added.is_empty() {
            return Ok(Vec::new());
        }
        let importer = FileImporter {
            source,
            max_file_bytes: MAX_TEXT,
        };
        let changes = [removed, added].concat();
        let scratch = ScratchRepo::new(
            self.store.home.scratch()?,
            self.repos,
            &changes,
            &importer,
            self.job,
        )?;
        let list = scratch
            .git
            .command("diff-tree -r -M -z --name-status --diff-filter=R old new");
        let listed = list.output()?;

        let fields: Vec<&[u8]> = listed.split_str("\0").collect();
        let (renames, _) = fields.as_chunks();
        let renames = renames.iter().map(|&[_status, old, new]| Rename {
            old: old.into(),
            new: new.into(),
        });
        Ok(renames.collect())
    }

    /// Git takes two files for the same if half of the larger is in the other.
    fn plausible_sizes(&self, mine: &Manifest) -> Option<RangeInclusive<u64>> {
        let missing = self
            .edits_to_missing_files(mine)
            .filter_map(|edit| edit.from);
        let sizes: Vec<u64> = missing.map(|item| item.chunks.size()).collect();
        let smallest = sizes.iter().min()?;
        let largest = sizes.iter().max()?;
        Some(smallest.div_ceil(2)..=largest.saturating_mul(2))
    }

    /// The session's edits to files that the user no longer has.
    fn edits_to_missing_files(&self, mine: &Manifest) -> impl Iterator<Item = PathChange<'_>> {
        self.changes.iter().copied().filter(|change| {
            let is_edit =
                is_nonempty_file(change.from) && change.to.is_some_and(|item| item.kind.is_file());
            is_edit && mine.get(change.path).is_none()
        })
    }
}

/// All empty files are alike, so none counts as renamed.
fn is_nonempty_file(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind.is_file() && item.chunks.size() > 0)
}
