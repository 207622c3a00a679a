//! Working out what the user's folder should hold. It writes only in a scratch folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use gateway_domain::advice::{Advice, Problem, Remedy};
use outrigger_workspace::{
    ChunkList, ChunkSource, FileKind, IoContext, Manifest, ManifestItem,
    chunk::ChunksInFiles,
    git::{Git, read_all},
    path::{self, native},
};

use super::{
    case::{BOTH_MADE_IT, MergeCase, MergeRuling},
    settle::{self, Contested, ContestedPlace},
};
use crate::{Result, files::MAX_TEXT, review::paths};

/// What `git merge-file` exits with for a binary file. Codes below 128 count the conflicts.
const BINARY_EXIT_CODE: i32 = 255;

/// How conflicts are dealt with.
pub struct ConflictPolicy<'a> {
    /// Whether conflicting lines are written with markers around them.
    pub writes_markers: bool,
    /// The paths or folders in which the user's side wins.
    pub keep_mine: &'a [String],
    /// The conflicts that the user has been told of.
    pub reported: &'a Contested,
    /// Names the other side in markers.
    pub label: &'a str,
}

/// Merges the content of files.
pub struct Merger<'a> {
    policy: ConflictPolicy<'a>,
    /// Has the content of all three sides.
    source: &'a dyn ChunkSource,
    scratch: &'a Path,
    /// The content of merged files, in the scratch folder.
    pub merged_files: ChunksInFiles,
    merged_count: usize,
    /// The line conflicts that this merge has met, settled or not.
    pub contested: Contested,
}

/// An [`ManifestItem`] that owns its list of chunks.
#[derive(Clone)]
pub struct OwnedItem {
    kind: FileKind,
    chunks: Bytes,
}

/// What becomes of a [`MergeCase`].
pub enum MergeOutcome {
    Leave,
    /// The path gets this, or is removed.
    Write(Option<OwnedItem>),
    /// The path gets this file, which has conflict markers.
    Marked(OwnedItem),
    /// A conflict is settled for the user's side. A text file still takes the session's other
    /// lines.
    Settled(Option<OwnedItem>),
    /// The path stays as it is, for this reason.
    Conflict(Problem),
}

pub struct MergeDecision<'a> {
    pub case: MergeCase<'a>,
    pub outcome: MergeOutcome,
}

/// The content of a file's three versions. An absent one is empty.
struct ThreeTexts {
    mine: Vec<u8>,
    base: Vec<u8>,
    theirs: Vec<u8>,
}

/// What `git merge-file` does where both sides have changed the same lines.
#[derive(Clone, Copy, PartialEq)]
enum OnLineConflict {
    WriteMarkers,
    KeepMine,
}

enum LineMerge {
    Binary,
    Text { text: Vec<u8>, has_markers: bool },
}

impl OwnedItem {
    fn of(item: ManifestItem<'_>) -> Self {
        Self {
            kind: item.kind,
            chunks: Bytes::copy_from_slice(item.chunks.0),
        }
    }

    fn item(&self) -> ManifestItem<'_> {
        ManifestItem {
            kind: self.kind,
            chunks: ChunkList(&self.chunks),
        }
    }
}

impl MergeOutcome {
    /// Whether the case's path is written or removed.
    fn touches_path(&self) -> bool {
        !matches!(self, Self::Leave | Self::Conflict(_) | Self::Settled(None))
    }

    /// What is written at the case's path, if anything is.
    fn written(&self) -> Option<ManifestItem<'_>> {
        match self {
            Self::Leave | Self::Conflict(_) => None,
            Self::Write(item) | Self::Settled(item) => item.as_ref().map(OwnedItem::item),
            Self::Marked(item) => Some(item.item()),
        }
    }
}

impl ConflictPolicy<'_> {
    fn keeps_mine(&self, case: &MergeCase<'_>) -> bool {
        paths::is_named(case.path, self.keep_mine)
            || paths::is_named(case.my_path(), self.keep_mine)
    }

    fn conflict(&self, case: &MergeCase<'_>, reason: impl Into<Problem>) -> MergeOutcome {
        if self.keeps_mine(case) {
            MergeOutcome::Settled(None)
        } else {
            MergeOutcome::Conflict(reason.into())
        }
    }

    /// A conflict between two files' content. If the ancestor has no such file, that is the reason.
    fn content_conflict(&self, case: &MergeCase<'_>, reason: impl Into<Problem>) -> MergeOutcome {
        match case.base {
            Some(_) => self.conflict(case, reason),
            None => self.conflict(case, BOTH_MADE_IT),
        }
    }
}

impl<'a> Merger<'a> {
    pub fn new(policy: ConflictPolicy<'a>, source: &'a dyn ChunkSource, scratch: &'a Path) -> Self {
        Self {
            policy,
            source,
            scratch,
            merged_files: ChunksInFiles::default(),
            merged_count: 0,
            contested: Contested::new(),
        }
    }

    /// Decides one case by itself.
    pub fn decide<'c>(&mut self, case: MergeCase<'c>) -> Result<MergeDecision<'c>> {
        let outcome = match case.ruling() {
            MergeRuling::Leave => MergeOutcome::Leave,
            MergeRuling::Take(item) => MergeOutcome::Write(item.map(OwnedItem::of)),
            MergeRuling::MergeLines(kind) => self.merge_lines(&case, kind)?,
            MergeRuling::Conflict(reason) => self.policy.conflict(&case, reason),
        };
        Ok(MergeDecision { case, outcome })
    }

    /// Turns the decisions that do not fit together into conflicts, and gives what the folder
    /// should then hold. `actual` is what a scan of `root` has found.
    pub fn fit_together(
        &self,
        decisions: &mut [MergeDecision<'_>],
        mine: &Manifest,
        actual: &Manifest,
        root: &Path,
    ) -> Manifest {
        // Each new conflict takes a write away, which may block another.
        loop {
            let wanted = carried_out(decisions, mine);
            let mut has_new_conflict = false;
            for decision in decisions.iter_mut() {
                if let Some(item) = decision.outcome.written()
                    && let Some(reason) =
                        obstruction(decision.case.path, item, actual, &wanted, root)
                {
                    decision.outcome = self.policy.conflict(&decision.case, reason);
                    has_new_conflict = true;
                }
            }
            if !has_new_conflict {
                return wanted;
            }
        }
    }

    fn merge_lines(&mut self, case: &MergeCase<'_>, kind: FileKind) -> Result<MergeOutcome> {
        let mut versions = [case.mine, case.base, case.theirs].into_iter().flatten();
        if versions.any(|item| item.chunks.size() > MAX_TEXT) {
            let reason = "changed here and in the session, and too large to merge";
            return Ok(self.policy.content_conflict(case, reason));
        }
        let texts = ThreeTexts {
            mine: self.load(case.mine)?,
            base: self.load(case.base)?,
            theirs: self.load(case.theirs)?,
        };
        let LineMerge::Text { text, has_markers } =
            self.merge_texts(&texts, OnLineConflict::WriteMarkers)?
        else {
            let reason = "a binary file, changed here and in the session";
            return Ok(self.policy.content_conflict(case, reason));
        };
        if !has_markers {
            return Ok(MergeOutcome::Write(Some(self.keep(kind, &text)?)));
        }

        let places =
            settle::contested_places(case.my_path(), &texts.base, &texts.mine, &texts.theirs);
        let mut open = Vec::new();
        for place in &places {
            place.note_in(&mut self.contested);
            if !place.is_settled(self.policy.reported) {
                open.push(place);
            }
        }

        // A merge by hand is only inferred, so a request for markers wins over it.
        let is_merged_by_hand =
            !places.is_empty() && open.is_empty() && !self.policy.writes_markers;
        if (is_merged_by_hand || self.policy.keeps_mine(case))
            && let LineMerge::Text { text, .. } =
                self.merge_texts(&texts, OnLineConflict::KeepMine)?
        {
            Ok(MergeOutcome::Settled(Some(self.keep(kind, &text)?)))
        } else if self.policy.writes_markers {
            Ok(MergeOutcome::Marked(self.keep(kind, &text)?))
        } else {
            let reason = self.describe_open_places(case, &open);
            Ok(self.policy.content_conflict(case, reason))
        }
    }

    fn describe_open_places(&self, case: &MergeCase<'_>, open: &[&ContestedPlace]) -> Problem {
        let mut reason = String::from("the same lines were changed here and in the session");
        let mut numbers: Vec<String> = open
            .iter()
            .map(|place| place.line_number.to_string())
            .collect();
        numbers.dedup();
        if let Some(numbers) = path::show_list(numbers) {
            reason += &format!(", at line {numbers}");
        }
        if open
            .iter()
            .any(|place| place.is_reported(self.policy.reported))
        {
            let path = path::show(case.my_path());
            return Problem::new(reason, Advice::from(Remedy::KeepMine).with_argument(path));
        }
        reason.into()
    }

    fn merge_texts(&self, texts: &ThreeTexts, on_conflict: OnLineConflict) -> Result<LineMerge> {
        let files = [
            self.save("mine", &texts.mine)?,
            self.save("base", &texts.base)?,
            self.save("theirs", &texts.theirs)?,
        ];
        let mut merge = Git::Ours(self.scratch.into())
            .command("merge-file --quiet --stdout -L yours -L base -L")
            .arg(self.policy.label);
        if on_conflict == OnLineConflict::KeepMine {
            merge = merge.arg("--ours");
        }

        let (code, text) = merge.args(files).exchange(
            &|code| code < 128 || code == BINARY_EXIT_CODE,
            |_| Ok(()),
            read_all,
        )?;
        if code == BINARY_EXIT_CODE {
            return Ok(LineMerge::Binary);
        }
        Ok(LineMerge::Text {
            text,
            has_markers: code != 0,
        })
    }

    fn load(&self, item: Option<ManifestItem<'_>>) -> Result<Vec<u8>> {
        let content = item.map(|item| item.chunks).unwrap_or_default();
        Ok(content.load(&[&self.merged_files as &dyn ChunkSource, self.source])?)
    }

    /// Adds a text to the merged files.
    fn keep(&mut self, kind: FileKind, text: &[u8]) -> Result<OwnedItem> {
        self.merged_count += 1;
        let file = self.save(&self.merged_count.to_string(), text)?;
        Ok(OwnedItem {
            kind,
            chunks: self.merged_files.add_file(&file)?,
        })
    }

    fn save(&self, name: &str, data: &[u8]) -> Result<PathBuf> {
        let file = self.scratch.join(name);
        fs::write(&file, data).at("write", &file)?;
        Ok(file)
    }
}

/// The user's side with the decisions carried out, and with the folders that they need.
pub fn carried_out(decisions: &[MergeDecision<'_>], mine: &Manifest) -> Manifest {
    let mut edits = Vec::new();
    let mut needed_folders = Vec::new();
    for MergeDecision { case, outcome } in decisions {
        if !outcome.touches_path() {
            continue;
        }
        edits.push((case.path, outcome.written()));
        if case.needs_move {
            edits.push((case.my_path(), None));
        }
        if outcome.written().is_some() {
            needed_folders.extend(path::ancestors(case.path));
        }
    }

    let edited = mine.with(edits);
    needed_folders.retain(|folder| edited.get(folder).is_none());
    edited.with(
        needed_folders
            .into_iter()
            .map(|folder| (folder, Some(ManifestItem::FOLDER))),
    )
}

/// Why an item cannot be written while the folder goes from `actual` to `wanted`, if it cannot.
fn obstruction(
    path: &[u8],
    item: ManifestItem<'_>,
    actual: &Manifest,
    wanted: &Manifest,
    root: &Path,
) -> Option<&'static str> {
    let mut above = path::ancestors(path).filter_map(|folder| wanted.get(folder));
    if above.any(|item| item != ManifestItem::FOLDER) {
        return Some("a folder above it is a file or a link here");
    }
    if item != ManifestItem::FOLDER
        && actual.is_folder(path)
        && keeps_anything(root, path, actual, wanted)
    {
        return Some("the session replaced this folder, which holds other files here");
    }
    None
}

/// Whether one of the user's folders holds anything that is not being removed.
fn keeps_anything(root: &Path, folder: &[u8], actual: &Manifest, wanted: &Manifest) -> bool {
    let Ok(entries) = fs::read_dir(root.join(native(folder))) else {
        return true;
    };
    entries.flatten().any(|entry| {
        let path = path::join(folder, entry.file_name().as_encoded_bytes());
        let is_removed = actual.get(&path).is_some() && wanted.get(&path).is_none();
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        !is_removed || is_folder && keeps_anything(root, &path, actual, wanted)
    })
}
