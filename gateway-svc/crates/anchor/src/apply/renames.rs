//! Finding the renames that would otherwise be conflicts. Git judges likeness, as it does for `diff`.

use bstr::ByteSlice;
use outrigger_workspace::{
    Change, Item, Manifest, Root, Source,
    git::Index,
    walk::{Side, Walk},
};

use super::case::{Rename, Renames};
use crate::{Result, diff::MAX_TEXT, job::Job, work::Work};

/// How many of the user's new files, and how many bytes of them, are read in search of one that they renamed.
const MAX_CANDIDATES: usize = 10_000;
const MAX_CANDIDATE_BYTES: u64 = 256 << 20;

impl Work {
    /// The user's new files that could be, by their size, one that they have removed and the session has edited.
    pub(super) fn rename_candidates(
        &self,
        root: &Root,
        base: &Manifest,
        changes: &[Change<'_>],
        mine: &Manifest,
    ) -> Result<Vec<Vec<u8>>> {
        let sizes =
            || missing_edits(changes, mine).filter_map(|change| Some(change.from?.content.size()));
        let (Some(smallest), Some(largest)) = (sizes().min(), sizes().max()) else {
            return Ok(Vec::new());
        };
        // Git takes two files for the same if half of the larger is in the other.
        let plausible = smallest.div_ceil(2)..=largest.saturating_mul(2);
        let indexes: Vec<Index> = self
            .base
            .standings
            .iter()
            .map(|standing| standing.index.clone())
            .collect();
        let walk = Walk {
            indexes: &indexes,
            ..Walk::new(root, Side::Gateway, &self.setup.rules, base)
        };
        let mut candidates = Vec::new();
        let mut room = MAX_CANDIDATE_BYTES;
        for found in walk.list()?.found {
            let size = found.stamp.size;
            let is_new = base.get(&found.path).is_none()
                && changes
                    .binary_search_by_key(&&found.path[..], |change| change.path)
                    .is_err();
            let fits = size <= room && candidates.len() < MAX_CANDIDATES;
            if found.kind.is_file() && is_new && plausible.contains(&size) && fits {
                room -= size;
                candidates.push(found.path);
            }
        }
        Ok(candidates)
    }

    /// `mine` includes the `candidates`.
    pub(super) fn renames(
        &self,
        changes: &[Change<'_>],
        mine: &Manifest,
        candidates: &[Vec<u8>],
        source: &dyn Source,
        job: &Job,
    ) -> Result<Renames> {
        let mut renames = Renames::default();
        let removed = || {
            changes
                .iter()
                .filter(|change| change.to.is_none() && has_text(change.from))
        };
        let added = || {
            changes
                .iter()
                .filter(|change| change.from.is_none() && has_text(change.to))
        };
        let is_edited = |change: &Change<'_>| {
            mine.get(change.path)
                .is_some_and(|item| Some(item) != change.from)
        };
        let is_made_here_too = |change: &Change<'_>| {
            mine.get(change.path)
                .is_some_and(|item| Some(item) != change.to)
        };
        if removed().any(is_edited) || added().any(is_made_here_too) {
            renames.theirs =
                self.pair_up(removed().chain(added()).copied().collect(), source, job)?;
        }
        if !candidates.is_empty() {
            let removed = missing_edits(changes, mine).map(|change| Change {
                to: None,
                ..*change
            });
            let added = candidates.iter().map(|path| Change {
                path,
                from: None,
                to: mine.get(path),
            });
            let added = added.filter(|change| has_text(change.to));
            renames.mine = self.pair_up(removed.chain(added).collect(), source, job)?;
        }
        Ok(renames)
    }

    fn pair_up(
        &self,
        changes: Vec<Change<'_>>,
        source: &dyn Source,
        job: &Job,
    ) -> Result<Vec<Rename>> {
        if changes.iter().all(|change| change.to.is_some())
            || changes.iter().all(|change| change.to.is_none())
        {
            return Ok(Vec::new());
        }
        let (_scratch, git) = self.compare(changes, source, MAX_TEXT, job)?;
        let listed = git
            .command("diff-tree -r -M -z --name-status --diff-filter=R old new")
            .output()?;
        let fields: Vec<&[u8]> = listed.split_str("\0").collect();
        let rename = |&[_, old, new]: &[&[u8]; 3]| Rename {
            old: old.into(),
            new: new.into(),
        };
        Ok(fields.as_chunks().0.iter().map(rename).collect())
    }
}

/// The session's edits to files that the user no longer has.
fn missing_edits<'a, 'c>(
    changes: &'a [Change<'c>],
    mine: &'a Manifest,
) -> impl Iterator<Item = &'a Change<'c>> {
    let is_edit = |change: &Change<'_>| {
        has_text(change.from) && change.to.is_some_and(|item| item.kind.is_file())
    };
    changes
        .iter()
        .filter(move |change| is_edit(change) && mine.get(change.path).is_none())
}

/// All empty files are alike, so none counts as renamed.
fn has_text(item: Option<Item<'_>>) -> bool {
    item.is_some_and(|item| item.kind.is_file() && item.content.size() > 0)
}
