//! The rules of the three-way merge, for one file at a time. Nothing here reads or writes.
//!
//! `base` is the common ancestor, `mine` is the user's folder, and `theirs` is what is being
//! brought into it.

use std::collections::HashSet;

use outrigger_workspace::{FileKind, Manifest, ManifestItem, PathChange};

/// The reason for any conflict over a file that the ancestor does not have.
pub const BOTH_MADE_IT: &str =
    "the session made it, and a different one that never travelled is here";

/// A file that one side has renamed.
pub struct Rename {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// The renames of both sides.
#[derive(Default)]
pub struct Renames {
    pub mine: Vec<Rename>,
    pub theirs: Vec<Rename>,
}

/// The three versions of one file, under whatever names they have.
pub struct MergeCase<'a> {
    /// Where the result goes in the user's folder.
    pub path: &'a [u8],
    /// The file's path in `base`, if either side has renamed it.
    pub old_path: Option<&'a [u8]>,
    /// Whether the user still has the file at `old_path`, from where it must go.
    pub needs_move: bool,
    pub base: Option<ManifestItem<'a>>,
    pub mine: Option<ManifestItem<'a>>,
    pub theirs: Option<ManifestItem<'a>>,
}

/// What the rules say of a case, without looking at any content.
#[derive(Debug, PartialEq)]
pub enum MergeRuling<'a> {
    /// The user's folder stays as it is.
    Leave,
    /// The path gets this, or is removed.
    Take(Option<ManifestItem<'a>>),
    /// Both sides have changed the content. The result has this kind.
    MergeLines(FileKind),
    Conflict(&'static str),
}

impl<'a> MergeCase<'a> {
    /// One case for each of their changes, with the two halves of a rename joined. Both the changes
    /// and the cases are sorted by path.
    pub fn all(changes: &[PathChange<'a>], mine: &'a Manifest, renames: &'a Renames) -> Vec<Self> {
        let mut cases = Vec::new();
        let mut joined: HashSet<&[u8]> = HashSet::new();

        for rename in &renames.theirs {
            if let Some(case) = Self::of_their_rename(rename, changes, mine) {
                joined.extend([&rename.old[..], &rename.new[..]]);
                cases.push(case);
            }
        }
        for rename in &renames.mine {
            if let Some(case) = Self::of_my_rename(rename, changes, mine) {
                joined.insert(&rename.old);
                cases.push(case);
            }
        }
        for change in changes
            .iter()
            .filter(|change| !joined.contains(change.path))
        {
            cases.push(Self {
                path: change.path,
                old_path: None,
                needs_move: false,
                base: change.from,
                mine: mine.get(change.path),
                theirs: change.to,
            });
        }

        cases.sort_by_key(|case| case.path);
        cases
    }

    /// Where the user has the file now.
    pub fn my_path(&self) -> &'a [u8] {
        match self.old_path {
            Some(old_path) if self.needs_move => old_path,
            _ => self.path,
        }
    }

    pub fn ruling(&self) -> MergeRuling<'a> {
        if self.mine == self.theirs && !self.needs_move {
            return MergeRuling::Leave;
        }
        if self.mine.is_some_and(|mine| mine.kind.is_unread()) {
            return MergeRuling::Conflict("what is here cannot be read as a file");
        }
        if self.mine == self.base || self.mine == self.theirs {
            return MergeRuling::Take(self.theirs);
        }
        if self.theirs == self.base {
            return MergeRuling::Take(self.mine);
        }

        // All three differ.
        match (self.base, self.mine, self.theirs) {
            (Some(ManifestItem::FOLDER), Some(_), None) => MergeRuling::Leave,
            (None, Some(mine), Some(theirs))
                if are_files(&[mine, theirs]) && mine.chunks != theirs.chunks =>
            {
                MergeRuling::MergeLines(mine.kind)
            }
            (None, _, _) => MergeRuling::Conflict(BOTH_MADE_IT),
            (_, None, _) => MergeRuling::Conflict("deleted here, and changed in the session"),
            (_, _, None) => MergeRuling::Conflict("changed here, and deleted in the session"),
            (Some(base), Some(mine), Some(theirs)) if are_files(&[base, mine, theirs]) => {
                rule_on_files(base, mine, theirs)
            }
            _ => MergeRuling::Conflict(
                "changed here and in the session, into different kinds of file",
            ),
        }
    }

    /// `None` unless the user has a file under exactly one of the two names.
    fn of_their_rename(
        rename: &'a Rename,
        changes: &[PathChange<'a>],
        mine: &'a Manifest,
    ) -> Option<Self> {
        let removal = change_at(changes, &rename.old)?;
        let addition = change_at(changes, &rename.new)?;
        let at_old_path = mine.get(&rename.old);
        let my_file = at_old_path.xor(mine.get(&rename.new))?;
        if !my_file.kind.is_file() {
            return None;
        }
        Some(Self {
            path: &rename.new,
            old_path: Some(&rename.old),
            needs_move: at_old_path.is_some(),
            base: removal.from,
            mine: Some(my_file),
            theirs: addition.to,
        })
    }

    fn of_my_rename(
        rename: &'a Rename,
        changes: &[PathChange<'a>],
        mine: &'a Manifest,
    ) -> Option<Self> {
        let edit = change_at(changes, &rename.old)?;
        Some(Self {
            path: &rename.new,
            old_path: Some(&rename.old),
            needs_move: false,
            base: edit.from,
            mine: mine.get(&rename.new),
            theirs: edit.to,
        })
    }
}

/// Finds a path among changes that are sorted by path.
pub fn change_at<'a>(changes: &[PathChange<'a>], path: &[u8]) -> Option<PathChange<'a>> {
    let position = changes
        .binary_search_by(|change| change.path.cmp(path))
        .ok()?;
    Some(changes[position])
}

/// A file's mode and its content are merged apart.
fn rule_on_files<'a>(
    base: ManifestItem<'a>,
    mine: ManifestItem<'a>,
    theirs: ManifestItem<'a>,
) -> MergeRuling<'a> {
    let kind = if theirs.kind == base.kind {
        mine.kind
    } else {
        theirs.kind
    };
    if mine.chunks == base.chunks || mine.chunks == theirs.chunks {
        MergeRuling::Take(Some(ManifestItem { kind, ..theirs }))
    } else if theirs.chunks == base.chunks {
        MergeRuling::Take(Some(ManifestItem { kind, ..mine }))
    } else {
        MergeRuling::MergeLines(kind)
    }
}

fn are_files(items: &[ManifestItem<'_>]) -> bool {
    items.iter().all(|item| item.kind.is_file())
}
