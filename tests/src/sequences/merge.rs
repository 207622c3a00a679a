//! What a three-way merge of working files must give, by `git merge-file` and by following unique lines.
//!
//! Where a rename or a folder is in play on both sides, more than one result is right. There the oracle demands only
//! that no line is lost or invented.

use std::collections::BTreeSet;

use super::{
    files::{self, File, Files, Kind, assert_same},
    lane::Lane,
};

pub struct Merge {
    groups: Vec<Group>,
}

/// The files from which both sides of a merge started.
#[derive(Clone, Default)]
pub struct Ancestor {
    pub files: Files,
    /// Related paths of which an apply has left some out. The Gateway need not say which of the others it took in.
    unknown: BTreeSet<String>,
}

/// Paths that must be judged together, since lines have moved between them or one is a folder of another.
#[derive(Debug)]
struct Group {
    paths: BTreeSet<String>,
    ancestor: Files,
    /// The side that is written to.
    users: Files,
    incoming: Files,
    verdict: Verdict,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Clean(Files),
    Conflict,
    Either,
    /// The ancestor is not known.
    Unknown,
}

/// What the Gateway says about the paths on which the two sides conflict.
#[derive(Debug, Default)]
pub struct Conflicts {
    /// Left as the user has them, for a later apply.
    pub open: BTreeSet<String>,
    /// Written with both versions between markers.
    pub marked: BTreeSet<String>,
    /// Decided for the user's version.
    pub settled: BTreeSet<String>,
}

impl From<Files> for Ancestor {
    fn from(files: Files) -> Self {
        Self {
            files,
            unknown: BTreeSet::new(),
        }
    }
}

impl Merge {
    pub fn new(ancestor: &Ancestor, users: &Files, incoming: &Files, lane: &Lane) -> Self {
        let group = |paths: BTreeSet<String>| {
            let mut group = Group {
                ancestor: only(&ancestor.files, &paths),
                users: only(users, &paths),
                incoming: only(incoming, &paths),
                verdict: Verdict::Either,
                paths,
            };
            group.verdict = if group.has_any(&ancestor.unknown) {
                Verdict::Unknown
            } else {
                group.judge(lane)
            };
            // An apply does not search the files that git ignores for one that the user has renamed.
            if group.is_rename_with_edit() && group.users.keys().any(|path| is_ignored(users, path))
            {
                group.verdict = Verdict::Either;
            }
            group
        };
        Self {
            groups: related_paths([&ancestor.files, users, incoming])
                .into_iter()
                .map(group)
                .collect(),
        }
    }

    /// Lets a rename that meets an edit be a conflict. An undo does not look for files that the user has renamed.
    pub fn without_renames(mut self) -> Self {
        for group in self
            .groups
            .iter_mut()
            .filter(|group| group.is_rename_with_edit())
        {
            group.verdict = Verdict::Either;
        }
        self
    }

    /// The ancestor of the next merge: the incoming side, but for what conflicts.
    pub fn reached(&self, conflicts: &Conflicts) -> Ancestor {
        let mut reached = Ancestor::default();
        for group in &self.groups {
            if !group.has_any(&conflicts.open) {
                reached.files.extend(group.incoming.clone());
                continue;
            }
            reached.files.extend(group.ancestor.clone());
            if group.paths.len() > 1 || group.verdict == Verdict::Unknown {
                reached.unknown.extend(group.paths.clone());
            }
        }
        reached
    }

    /// Whether the two sides have changed the same file in different ways that both go in.
    pub fn joins_two_edits(&self) -> bool {
        self.groups.iter().any(Group::joins_two_edits)
    }

    /// Checks that just the paths that do conflict are reported.
    pub fn check_conflicts(&self, conflicts: &Conflicts) {
        for group in &self.groups {
            let is_reported = [&conflicts.open, &conflicts.marked, &conflicts.settled]
                .iter()
                .any(|it| group.has_any(it));
            match group.verdict {
                Verdict::Clean(_) => assert!(
                    !is_reported,
                    "reports_are_true: a clean merge conflicts\n{group:#?}"
                ),
                Verdict::Conflict => assert!(
                    is_reported,
                    "work_is_kept: a conflict is not reported\n{group:#?}"
                ),
                Verdict::Either | Verdict::Unknown => {}
            }
        }
    }

    /// Checks the user's files after the merge has been written.
    pub fn check_result(&self, result: &Files, conflicts: &Conflicts) {
        let is_known = |path| self.groups.iter().any(|group| group.paths.contains(path));
        assert!(
            result.keys().all(is_known),
            "review_is_what_ships: a merge invents a file\n{result:?}"
        );
        for group in &self.groups {
            let found = only(result, &group.paths);
            match &group.verdict {
                Verdict::Clean(expected) => assert_same(
                    &found,
                    expected,
                    "work_is_kept: a merge gives the wrong files",
                ),
                Verdict::Conflict | Verdict::Either => group.check_lines(&found, conflicts),
                Verdict::Unknown => {}
            }
        }
    }
}

impl Group {
    fn has_any(&self, paths: &BTreeSet<String>) -> bool {
        paths
            .iter()
            .any(|path| self.paths.iter().any(|own| files::clash(own, path)))
    }

    fn joins_two_edits(&self) -> bool {
        matches!(&self.verdict, Verdict::Clean(merged) if *merged != self.users && *merged != self.incoming)
    }

    fn is_rename_with_edit(&self) -> bool {
        self.paths.len() > 1 && self.joins_two_edits()
    }

    fn judge(&self, lane: &Lane) -> Verdict {
        if self.incoming == self.ancestor || self.incoming == self.users {
            return Verdict::Clean(self.users.clone());
        }
        if self.users == self.ancestor {
            return Verdict::Clean(self.incoming.clone());
        }
        if self.paths.len() > 1 {
            let renamed = self.rename_with_edit(&self.incoming, &self.users);
            return renamed
                .or_else(|| self.rename_with_edit(&self.users, &self.incoming))
                .map_or(Verdict::Either, Verdict::Clean);
        }
        let sides = [&self.ancestor, &self.users, &self.incoming].map(|side| side.values().next());
        let [Some(ancestor), Some(users), Some(incoming)] = sides else {
            return Verdict::Conflict;
        };
        if [ancestor, users, incoming]
            .iter()
            .any(|file| file.kind == Kind::Link)
        {
            return Verdict::Conflict;
        }
        let Some(text) = lane.merged(&ancestor.text, &users.text, &incoming.text) else {
            return Verdict::Conflict;
        };
        let kind = if incoming.kind == ancestor.kind {
            users.kind
        } else {
            incoming.kind
        };
        Verdict::Clean(
            self.paths
                .iter()
                .map(|path| {
                    (
                        path.clone(),
                        File {
                            kind,
                            text: text.clone(),
                        },
                    )
                })
                .collect(),
        )
    }

    /// The edited file under its new name, if one side has only renamed it and the other has only edited it.
    fn rename_with_edit(&self, renaming: &Files, editing: &Files) -> Option<Files> {
        let (old_path, original) = single(&self.ancestor)?;
        let (new_path, renamed) = single(renaming)?;
        let (edited_path, edited) = single(editing)?;
        let is_plain_rename = renamed == original && !files::clash(old_path, new_path);
        let is_plain_edit =
            edited_path == old_path && edited.kind != Kind::Link && original.kind != Kind::Link;
        (is_plain_rename && is_plain_edit)
            .then(|| Files::from([(new_path.clone(), edited.clone())]))
    }

    fn check_lines(&self, found: &Files, conflicts: &Conflicts) {
        let result = files::content(found);
        let ancestor = files::content(&self.ancestor);
        let users = files::content(&self.users);
        let incoming = files::content(&self.incoming);
        let mut kept_by_both = &users & &incoming;
        // Where two files had the same line, each side may have removed it from a different one.
        kept_by_both.retain(|line| {
            let holders = self
                .ancestor
                .values()
                .filter(|file| file.text.lines().any(|held| held == *line));
            holders.count() < 2
        });
        let mut needed = &users - &ancestor;
        // A line that moves to a path which is left out for a conflict arrives with a later apply.
        let is_whole = !self.has_any(&conflicts.open) && !self.has_any(&conflicts.settled);
        if is_whole || self.paths.len() == 1 {
            needed.extend(kept_by_both);
        }
        if is_whole {
            needed.extend(&incoming - &ancestor);
        }
        assert!(
            needed.is_subset(&result),
            "work_is_kept: a merge loses lines\n{found:#?}\n{self:#?}"
        );
        let is_known = result.is_subset(&(&(&users | &incoming) | &ancestor));
        assert!(
            is_known,
            "review_is_what_ships: a merge invents lines\n{found:#?}\n{self:#?}"
        );
    }
}

/// Whether the `.gitignore` among these files names the path or its folder.
fn is_ignored(files: &Files, path: &str) -> bool {
    let Some(rules) = files.get(".gitignore") else {
        return false;
    };
    let mut patterns = rules.text.lines().filter_map(|line| line.strip_prefix('/'));
    patterns.any(|pattern| files::clash(pattern, path))
}

fn only(files: &Files, paths: &BTreeSet<String>) -> Files {
    files
        .iter()
        .filter(|(path, _)| paths.contains(*path))
        .map(|(path, file)| (path.clone(), file.clone()))
        .collect()
}

fn single(files: &Files) -> Option<(&String, &File)> {
    if files.len() == 1 {
        files.first_key_value()
    } else {
        None
    }
}

/// Splits the paths of the three sides into the smallest groups that are not related to each other.
fn related_paths(sides: [&Files; 3]) -> Vec<BTreeSet<String>> {
    let lines_at = |path: &str| -> BTreeSet<&str> {
        sides
            .iter()
            .filter_map(|side| side.get(path))
            .flat_map(|file| file.text.lines())
            .collect()
    };
    let are_related = |one: &str, other: &str| {
        files::clash(one, other) || !lines_at(one).is_disjoint(&lines_at(other))
    };
    let mut groups: Vec<BTreeSet<String>> = Vec::new();
    for path in sides.iter().flat_map(|side| side.keys()) {
        let related = groups.extract_if(.., |group| group.iter().any(|own| are_related(own, path)));
        let joined = related.flatten().chain([path.clone()]).collect();
        groups.push(joined);
    }
    groups
}
