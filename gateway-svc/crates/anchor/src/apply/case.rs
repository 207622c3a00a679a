//! The rules of the three-way merge, for one file at a time. Nothing here reads or writes.
//!
//! `base` is the common ancestor, `mine` is the user's folder, and `theirs` is what is being brought into it.

use std::collections::HashSet;

use outrigger_workspace::{Change, Item, Kind, Manifest};

/// A file that one side has renamed.
pub struct Rename {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Default)]
pub struct Renames {
    pub mine: Vec<Rename>,
    pub theirs: Vec<Rename>,
}

/// The three versions of one file, under whatever names they have.
pub struct Case<'a> {
    /// Where the result goes in the user's folder.
    pub path: &'a [u8],
    /// The file's path in `base`, if either side has renamed it.
    pub old_path: Option<&'a [u8]>,
    /// Whether the user still has it at `old_path`, from where it must go.
    pub moves: bool,
    pub base: Option<Item<'a>>,
    pub mine: Option<Item<'a>>,
    pub theirs: Option<Item<'a>>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Leave,
    Take(Option<Item<'a>>),
    /// Both sides have changed the content. The result has this kind.
    MergeLines(Kind),
    Conflict(&'static str),
}

impl<'a> Case<'a> {
    /// One case for each of their changes, with the two halves of a rename joined.
    pub fn all(changes: &[Change<'a>], mine: &'a Manifest, renames: &'a Renames) -> Vec<Self> {
        let change_at = |path: &[u8]| {
            changes
                .binary_search_by_key(&path, |change| change.path)
                .ok()
                .map(|at| changes[at])
        };
        let mut cases = Vec::new();
        let mut joined: HashSet<&[u8]> = HashSet::new();
        for Rename { old, new } in &renames.theirs {
            let (Some(removal), Some(addition)) = (change_at(old), change_at(new)) else {
                continue;
            };
            let (my_version, moves) = match (mine.get(old), mine.get(new)) {
                (Some(edited), None) => (edited, true),
                (None, Some(renamed_alike)) => (renamed_alike, false),
                _ => continue,
            };
            if !my_version.kind.is_file() {
                continue;
            }
            joined.extend([&old[..], &new[..]]);
            let base = removal.from;
            cases.push(Self {
                path: new,
                old_path: Some(old),
                moves,
                base,
                mine: Some(my_version),
                theirs: addition.to,
            });
        }
        for Rename { old, new } in &renames.mine {
            let Some(edit) = change_at(old) else { continue };
            joined.insert(old);
            let mine = mine.get(new);
            cases.push(Self {
                path: new,
                old_path: Some(old),
                moves: false,
                base: edit.from,
                mine,
                theirs: edit.to,
            });
        }
        for &Change { path, from, to } in changes
            .iter()
            .filter(|change| !joined.contains(change.path))
        {
            cases.push(Self {
                path,
                old_path: None,
                moves: false,
                base: from,
                mine: mine.get(path),
                theirs: to,
            });
        }
        cases.sort_by_key(|case| case.path);
        cases
    }

    /// Where the user has the file now.
    pub fn my_path(&self) -> &'a [u8] {
        match self.old_path {
            Some(old_path) if self.moves => old_path,
            _ => self.path,
        }
    }

    pub fn verdict(&self) -> Verdict<'a> {
        let is_file = |item: Item<'_>| item.kind.is_file();
        match (self.base, self.mine, self.theirs) {
            _ if self.mine == self.theirs && !self.moves => Verdict::Leave,
            (_, Some(mine), _) if mine.kind.is_unseen() => {
                Verdict::Conflict("what is here cannot be read as a file")
            }
            _ if self.mine == self.base || self.mine == self.theirs => Verdict::Take(self.theirs),
            _ if self.theirs == self.base => Verdict::Take(self.mine),
            (Some(Item::FOLDER), Some(_), None) => Verdict::Leave,
            (None, Some(mine), Some(theirs))
                if is_file(mine) && is_file(theirs) && mine.content != theirs.content =>
            {
                Verdict::MergeLines(mine.kind)
            }
            (None, _, _) => Verdict::Conflict(BOTH_MADE_IT),
            (_, None, _) => Verdict::Conflict("deleted here, and changed in the session"),
            (_, _, None) => Verdict::Conflict("changed here, and deleted in the session"),
            (Some(base), Some(mine), Some(theirs))
                if [base, mine, theirs].into_iter().all(is_file) =>
            {
                let kind = if theirs.kind == base.kind {
                    mine.kind
                } else {
                    theirs.kind
                };
                if mine.content == base.content || mine.content == theirs.content {
                    Verdict::Take(Some(Item { kind, ..theirs }))
                } else if theirs.content == base.content {
                    Verdict::Take(Some(Item { kind, ..mine }))
                } else {
                    Verdict::MergeLines(kind)
                }
            }
            _ => Verdict::Conflict("changed here and in the session, into different kinds of file"),
        }
    }
}

pub const BOTH_MADE_IT: &str =
    "the session made it, and a different one that never travelled is here";
