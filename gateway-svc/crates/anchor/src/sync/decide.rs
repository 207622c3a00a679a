//! Adopt, diverge or hold: what becomes of a box's work, and of the box. Nothing here does any I/O.
//!
//! The work is *adopted* when it can replace the anchor's files without losing anything. Otherwise
//! the two sides *diverge*: the work is kept as a checkpoint, and the anchor stays as it is until
//! the user chooses. Either way the box is *held*, and not released, if some of its work is only
//! there.

use outrigger_workspace::{Manifest, ManifestItem, PathChange, path};

use crate::{
    files::CHILD_PATCHES,
    git::ObjectId,
    store::record::{AnchorState, Divergence, VersionRecord},
};

#[cfg(test)]
mod tests;

/// What is known of a box's version that differs from the baseline.
pub struct BoxWorkFacts<'a> {
    pub baseline: &'a Manifest,
    /// The anchor's files as they are now.
    pub anchor: &'a Manifest,
    /// The box's files, as far as they were admitted.
    pub on_box: &'a Manifest,
    /// Tells whether a file of the anchor's was last changed before the anchor was last found equal
    /// to the baseline.
    pub predates_last_check: &'a dyn Fn(&[u8]) -> bool,
    /// Whether a head or an index of the anchor's differs from the baseline's.
    pub has_anchor_git_changed: bool,
    /// Whether the box was sent the present revision of the baseline.
    pub is_lineage_current: bool,
    /// Whether the box's machine has started anew since it last agreed with the baseline.
    pub has_box_restarted: bool,
    pub history: BoxHistory,
}

/// How the box's head relates to the session's history.
#[derive(Clone, Debug, PartialEq)]
pub enum BoxHistory {
    /// It descends from the baseline's head or from the base's, or there is no repository.
    Continues,
    /// It descends from neither.
    Unrelated { base: ObjectId },
}

/// The work that could not be taken from the box.
#[derive(Default)]
pub struct Uncollected {
    /// Names the files that are over the limits.
    pub oversized: Option<String>,
    /// Names the files that the box cannot read.
    pub unreadable: Option<String>,
    /// Names the files that hold a secret.
    pub with_secrets: Option<String>,
    /// For each repository whose commits cannot be taken, the reason.
    pub repo_problems: Vec<String>,
    /// Whether some refused files found no room in the archive.
    pub has_unarchived: bool,
}

#[derive(Debug, PartialEq)]
pub struct CollectDecision {
    pub adoption: Adoption,
    /// Why the box must not be released, if it must not.
    pub hold: Option<String>,
}

/// What becomes of the box's version.
#[derive(Debug, PartialEq)]
pub enum Adoption {
    /// It is the baseline.
    Unchanged,
    Adopt,
    /// It is not adopted, for this reason.
    Diverge(String),
}

/// `work` is `None` if the box's version is the baseline.
pub fn decide(work: Option<&BoxWorkFacts<'_>>, uncollected: &Uncollected) -> CollectDecision {
    let adoption = match work.map(BoxWorkFacts::obstacle) {
        None => Adoption::Unchanged,
        Some(None) => Adoption::Adopt,
        Some(Some(reason)) => Adoption::Diverge(reason),
    };
    CollectDecision {
        adoption,
        hold: uncollected.describe(),
    }
}

impl Adoption {
    /// Writes the decision into a state whose latest checkpoint is the box's version. Gives the
    /// checkpoints of an earlier divergence that this leaves behind.
    pub fn record(
        &self,
        state: &mut AnchorState,
        version: VersionRecord,
        box_boot: &str,
    ) -> Vec<u64> {
        // A box's later work stands in for its earlier work, unless the session has gone on from
        // the anchor's side meanwhile.
        state.divergence.take_if(|earlier| !earlier.is_overtaken);

        match self {
            Self::Unchanged => {}
            Self::Adopt => state.adopting = Some(version),
            Self::Diverge(reason) => return diverge(state, reason),
        }
        state.note_box_boot(box_boot);
        Vec::new()
    }
}

fn diverge(state: &mut AnchorState, reason: &str) -> Vec<u64> {
    let divergence = Divergence {
        box_checkpoint: state.latest_checkpoint.id,
        reason: reason.into(),
        is_overtaken: false,
        anchor_checkpoint: None,
    };
    let Some(earlier) = state.divergence.replace(divergence) else {
        return Vec::new();
    };

    let mut sides = Vec::from_iter(earlier.anchor_checkpoint);
    sides.push(earlier.box_checkpoint);
    for side in &sides {
        state.leave_behind(*side);
    }
    sides
}

impl BoxWorkFacts<'_> {
    /// Why the box's version may not simply replace the baseline, if it may not.
    fn obstacle(&self) -> Option<String> {
        if let Some(edits) = self.describe_anchor_edits() {
            return Some(format!(
                "The anchor was edited while a box had the work: {edits}"
            ));
        }
        if self.has_anchor_git_changed {
            return Some(
                "Something was committed or staged in the anchor while a box had the work".into(),
            );
        }
        if !self.is_lineage_current {
            let paths =
                path::show_list(self.baseline.changes(self.on_box).map(|change| change.path));
            return Some(format!(
                "The box's work does not build on the anchor's latest files; they differ in {}",
                paths.as_deref().unwrap_or("the commits")
            ));
        }
        if self.has_box_restarted
            && let Some(paths) = self.emptied_on_box()
        {
            return Some(format!(
                "The box's machine restarted, and these files are missing or empty: {paths}"
            ));
        }
        match &self.history {
            BoxHistory::Continues => None,
            BoxHistory::Unrelated { base } => Some(format!(
                "The box's history does not descend from the base commit {base}"
            )),
        }
    }

    /// Names the files that someone has edited in the anchor, and those that the box has changed
    /// too.
    fn describe_anchor_edits(&self) -> Option<String> {
        let changes = self
            .baseline
            .changes(self.anchor)
            .filter_map(PathChange::without_folders);
        let edits: Vec<&[u8]> = changes
            .filter(|change| self.is_edit(change))
            .map(|change| change.path)
            .collect();
        let mut description = path::show_list(&edits)?;

        let on_both = edits.iter().filter(|path| {
            let on_box = self.on_box.get(path);
            on_box != self.baseline.get(path) && on_box != self.anchor.get(path)
        });
        if let Some(paths) = path::show_list(on_both) {
            description += &format!(" (changed on the box too: {paths})");
        }
        Some(description)
    }

    /// Two kinds of new file are no edit. One that predates the last check was ignored then, and
    /// nobody has touched it since. And the Gateway itself writes children's patches.
    fn is_edit(&self, change: &PathChange<'_>) -> bool {
        if change.from.is_some() {
            return true;
        }
        !(self.predates_last_check)(change.path) && !path::is_within(change.path, CHILD_PATCHES)
    }

    /// Names the files that had content and have none on the box. A crash does that to files that
    /// were not flushed.
    fn emptied_on_box(&self) -> Option<String> {
        let changes = self.baseline.changes(self.on_box);
        let emptied = changes.filter(|change| has_bytes(change.from) && !has_bytes(change.to));
        path::show_list(emptied.map(|change| change.path))
    }
}

impl Uncollected {
    fn describe(&self) -> Option<String> {
        let mut reasons = Vec::new();
        if let Some(paths) = &self.oversized {
            reasons.push(format!(
                "files over the limits in `sync` are only on the box: {paths}"
            ));
        }
        if let Some(paths) = &self.unreadable {
            reasons.push(format!(
                "files that the box cannot read are only there: {paths}"
            ));
        }
        if let Some(paths) = &self.with_secrets {
            reasons.push(format!("files that hold the value of a secret are only on the box, until it is taken out of them: {paths}"));
        }
        for problem in &self.repo_problems {
            reasons.push(format!("the box's commits cannot be taken: {problem}"));
        }
        if self.has_unarchived {
            reasons.push("refused files that are over sync.max_bytes are only on the box".into());
        }

        if reasons.is_empty() {
            None
        } else {
            Some(reasons.join("; "))
        }
    }
}

fn has_bytes(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.chunks.size() > 0)
}
