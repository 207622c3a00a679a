//! Working out what the user's folder should hold. It writes only in a scratch folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use outrigger_workspace::{
    At, Content, Item, Kind, Manifest, Source,
    git::{Git, read_all},
    path::{self, native},
    piece::Located,
};

use super::{
    case::{BOTH_MADE_IT, Case, Verdict},
    settle::{self, Contested},
};
use crate::{Result, diff::MAX_TEXT};

/// What `git merge-file` exits with for a binary file. Smaller codes count the conflicts.
const BINARY: i32 = 255;

/// How conflicts are dealt with.
pub struct Policy<'a> {
    pub markers: bool,
    /// Paths or folders in which the user's side wins.
    pub keep_mine: &'a [String],
    /// The conflicts that the user has been told of.
    pub reported: &'a Contested,
    /// Names the other side in markers.
    pub label: &'a str,
}

pub struct Merger<'a> {
    pub policy: Policy<'a>,
    /// Has the content of all three sides.
    pub source: &'a dyn Source,
    pub scratch: &'a Path,
    /// The content of merged files, in the scratch folder.
    pub merged: Located,
    /// The line conflicts that this merge has met, settled or not.
    pub contested: Contested,
}

/// An [`Item`] that owns its content.
#[derive(Clone)]
pub struct Entry {
    kind: Kind,
    content: Bytes,
}

/// What becomes of a [`Case`].
pub enum Outcome {
    Leave,
    Write(Option<Entry>),
    /// A file with conflict markers.
    Marked(Entry),
    /// A conflict is settled for the user's side. A file still takes the session's other lines.
    Settled(Option<Entry>),
    Conflict(&'static str),
}

pub struct Decision<'a> {
    pub case: Case<'a>,
    pub outcome: Outcome,
}

impl Entry {
    fn of(item: Item<'_>) -> Self {
        Self {
            kind: item.kind,
            content: Bytes::copy_from_slice(item.content.0),
        }
    }

    fn item(&self) -> Item<'_> {
        Item {
            kind: self.kind,
            content: Content(&self.content),
        }
    }
}

impl Decision<'_> {
    /// What is put at the case's path, if the path is touched at all.
    fn written(&self) -> Option<Option<Item<'_>>> {
        match &self.outcome {
            Outcome::Leave | Outcome::Conflict(_) | Outcome::Settled(None) => None,
            Outcome::Write(entry) => Some(entry.as_ref().map(Entry::item)),
            Outcome::Marked(entry) | Outcome::Settled(Some(entry)) => Some(Some(entry.item())),
        }
    }
}

impl Policy<'_> {
    fn keeps_mine(&self, case: &Case<'_>) -> bool {
        [case.path, case.my_path()]
            .iter()
            .any(|path| crate::diff::is_named(path, self.keep_mine))
    }

    fn conflict(&self, case: &Case<'_>, reason: &'static str) -> Outcome {
        if self.keeps_mine(case) {
            Outcome::Settled(None)
        } else {
            Outcome::Conflict(reason)
        }
    }
}

impl Merger<'_> {
    /// Decides each case by itself.
    pub fn decide<'c>(&mut self, number: usize, case: Case<'c>) -> Result<Decision<'c>> {
        let outcome = match case.verdict() {
            Verdict::Leave => Outcome::Leave,
            Verdict::Take(item) => Outcome::Write(item.map(Entry::of)),
            Verdict::MergeLines(kind) => self.merge_lines(number, &case, kind)?,
            Verdict::Conflict(reason) => self.policy.conflict(&case, reason),
        };
        Ok(Decision { case, outcome })
    }

    /// Turns the decisions that do not fit together into conflicts, and gives what the folder should then hold.
    /// `actual` is what a scan of `root` has found.
    pub fn fit(
        &self,
        decisions: &mut [Decision<'_>],
        mine: &Manifest,
        actual: &Manifest,
        root: &Path,
    ) -> Manifest {
        loop {
            let wanted = outcome_of(decisions, mine);
            let mut fits = true;
            for decision in decisions.iter_mut() {
                let Some(Some(item)) = decision.written() else {
                    continue;
                };
                let path = decision.case.path;
                let is_blocked =
                    |folder| wanted.get(folder).is_some_and(|item| item != Item::FOLDER);
                let is_removed =
                    |path: &[u8]| actual.get(path).is_some() && wanted.get(path).is_none();
                let reason = if path::ancestors(path).any(is_blocked) {
                    "a folder above it is a file or a link here"
                } else if item != Item::FOLDER
                    && actual.is_folder(path)
                    && holds_more(root, path, &is_removed)
                {
                    "the session replaced this folder, which holds other files here"
                } else {
                    continue;
                };
                decision.outcome = self.policy.conflict(&decision.case, reason);
                fits = false;
            }
            if fits {
                return wanted;
            }
        }
    }

    fn merge_lines(&mut self, number: usize, case: &Case<'_>, kind: Kind) -> Result<Outcome> {
        let contents = [case.mine, case.base, case.theirs]
            .map(|side| side.map(|item| item.content).unwrap_or_default());
        let conflict = |reason| {
            self.policy.conflict(
                case,
                if case.base.is_none() {
                    BOTH_MADE_IT
                } else {
                    reason
                },
            )
        };
        if contents.iter().any(|content| content.size() > MAX_TEXT) {
            return Ok(conflict(
                "changed here and in the session, and too large to merge",
            ));
        }
        let [mine, base, theirs] = contents;
        let mine = mine.load(self.source)?;
        let base = base.load(self.source)?;
        let theirs = theirs.load(self.source)?;
        let files = [
            self.save("mine", &mine)?,
            self.save("base", &base)?,
            self.save("theirs", &theirs)?,
        ];
        let (conflicts, text) = self.merge_file(&files, None)?;
        if conflicts == BINARY {
            return Ok(conflict("a binary file, changed here and in the session"));
        }
        if conflicts == 0 {
            return Ok(Outcome::Write(Some(self.keep(number, kind, &text)?)));
        }
        let unsettled = conflict("the same lines were changed here and in the session");
        let contested = settle::contested(case.my_path(), &base, &mine, &theirs);
        let is_settled =
            settle::is_settled(&contested, self.policy.reported) || self.policy.keeps_mine(case);
        self.contested.extend(contested);
        if is_settled {
            let (_, text) = self.merge_file(&files, Some("--ours"))?;
            Ok(Outcome::Settled(Some(self.keep(number, kind, &text)?)))
        } else if self.policy.markers {
            Ok(Outcome::Marked(self.keep(number, kind, &text)?))
        } else {
            Ok(unsettled)
        }
    }

    /// Gives git's exit code and the merged text.
    fn merge_file(&self, files: &[PathBuf; 3], favour: Option<&str>) -> Result<(i32, Vec<u8>)> {
        let merge = Git::Own(self.scratch.into())
            .command("merge-file --quiet --stdout -L yours -L base -L");
        let merge = merge.arg(self.policy.label).args(favour).args(files);
        Ok(merge.exchange(&|code| code < 128 || code == BINARY, |_| Ok(()), read_all)?)
    }

    fn keep(&mut self, number: usize, kind: Kind, text: &[u8]) -> Result<Entry> {
        let file = self.save(&number.to_string(), text)?;
        Ok(Entry {
            kind,
            content: self.merged.add_file(&file)?,
        })
    }

    fn save(&self, name: &str, data: &[u8]) -> Result<PathBuf> {
        let file = self.scratch.join(name);
        fs::write(&file, data).at("write", &file)?;
        Ok(file)
    }
}

/// The user's side with the decisions carried out, and with the folders that they need.
fn outcome_of(decisions: &[Decision<'_>], mine: &Manifest) -> Manifest {
    let mut edits = Vec::new();
    let mut needed = Vec::new();
    for decision in decisions {
        let Some(written) = decision.written() else {
            continue;
        };
        let case = &decision.case;
        edits.push((case.path, written));
        if case.moves {
            edits.push((case.my_path(), None));
        }
        if written.is_some() {
            needed.extend(path::ancestors(case.path));
        }
    }
    let edited = mine.with(edits);
    let missing = needed
        .into_iter()
        .filter(|folder| edited.get(folder).is_none());
    edited.with(missing.map(|folder| (folder, Some(Item::FOLDER))))
}

/// Whether one of the user's folders holds anything that is not being removed.
fn holds_more(root: &Path, folder: &[u8], is_removed: &dyn Fn(&[u8]) -> bool) -> bool {
    let Ok(entries) = fs::read_dir(root.join(native(folder))) else {
        return true;
    };
    entries.flatten().any(|entry| {
        let path = path::join(folder, entry.file_name().as_encoded_bytes());
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        !is_removed(&path) || is_folder && holds_more(root, &path, is_removed)
    })
}
