//! What the manual says that a session holds: in its anchor, on its box, in its checkpoints and in a divergence.
//!
//! The oracle does not imitate git. A script describes the folder after its edits, and that is what must come back.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    files::{self, Description, File, Files, assert_same},
    steps::Side,
};

/// What a checkpoint holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub files: Files,
    pub head: String,
    index: Vec<String>,
}

/// The anchor, or a box's copy.
#[derive(Clone, Debug, Default)]
pub struct Folder {
    pub state: State,
    /// The files that do not travel, because git ignored them when they were made.
    local_files: Files,
}

#[derive(Debug)]
pub struct Divergence {
    pub box_side: State,
    /// Set by a restore, after which the anchor no longer holds its own side.
    anchor_side: Option<State>,
    /// Whether the box has since been sent other files, so that it no longer holds its own side.
    overtaken: bool,
}

pub struct Oracle {
    pub start: State,
    pub anchor: Folder,
    pub on_box: Option<Folder>,
    /// What `diff`, `apply` and `publish` act on.
    pub adopted: State,
    pub divergence: Option<Divergence>,
    /// Those whose number the Gateway has given for a known state.
    pub checkpoints: BTreeMap<u64, State>,
    /// The files that a restore or a resolve has turned away from.
    pub left_behind: Vec<Files>,
    /// Every head that a checkpoint has held.
    pub heads: BTreeSet<String>,
    /// The stash entries and other branches that the agent has made and not dropped.
    pub aside: BTreeSet<String>,
    /// Every file that was ever ignored. A warm box may still have one.
    ever_ignored: BTreeSet<(String, File)>,
}

impl Folder {
    /// Takes in the result of a script. A file that is in `saved`, the last checkpoint, travels even if it is now ignored.
    fn edited(&mut self, saved: &Files, before: &Description, after: Description) {
        let mut edited = Self::default();
        for (path, file) in &after.files {
            let into = if self.travels(path, saved, before, &after) {
                &mut edited.state.files
            } else {
                &mut edited.local_files
            };
            into.insert(path.clone(), file.clone());
        }
        edited.state.head = after.head;
        edited.state.index = after.index;
        *self = edited;
    }

    fn travels(
        &self,
        path: &str,
        saved: &Files,
        before: &Description,
        after: &Description,
    ) -> bool {
        if saved.contains_key(path) || after.tracked.contains(path) {
            return true;
        }
        // A file that only a restore has stopped git from ignoring stays behind until it is changed.
        let was_exposed = self.local_files.contains_key(path) && !before.is_ignored(path);
        let is_left_over = was_exposed && before.files.get(path) == after.files.get(path);
        !after.is_ignored(path) && !is_left_over
    }

    /// Makes each ignored file that the index lists part of the state. Gives whether there was one.
    fn take_in_tracked_files(&mut self) -> bool {
        let index = &self.state.index;
        let is_tracked = |path: &String| {
            index
                .iter()
                .any(|line| line.ends_with(&format!("\t{path}")))
        };
        let tracked: Files = self
            .local_files
            .extract_if(.., |path, _| is_tracked(path))
            .collect();
        let has_any = !tracked.is_empty();
        self.state.files.extend(tracked);
        has_any
    }

    /// Ignored files stay, unless they are in the way.
    fn replace_with(&mut self, state: &State) {
        self.local_files
            .retain(|own, _| !state.files.keys().any(|path| files::clash(own, path)));
        self.state = state.clone();
    }

    #[track_caller]
    fn check(&self, found: &Description, place: &str) {
        let mut expected = self.local_files.clone();
        expected.extend(self.state.files.clone());
        assert_same(
            &found.files,
            &expected,
            &format!("work_is_kept: {place} has the wrong files"),
        );
        assert!(
            found.head == self.state.head,
            "work_is_kept: {place} has the wrong head\n{found:?}\n{self:?}"
        );
        assert!(
            found.index == self.state.index,
            "work_is_kept: {place} has the wrong index\n{found:?}\n{self:?}"
        );
    }
}

impl Oracle {
    pub fn new(checkout: Description) -> Self {
        let mut users = Folder::default();
        users.edited(&Files::new(), &Description::default(), checkout);
        let start = users.state;
        Self {
            anchor: Folder {
                state: start.clone(),
                local_files: Files::new(),
            },
            on_box: None,
            adopted: start.clone(),
            divergence: None,
            checkpoints: BTreeMap::from([(1, start.clone())]),
            left_behind: Vec::new(),
            heads: BTreeSet::new(),
            aside: BTreeSet::new(),
            ever_ignored: BTreeSet::new(),
            start,
        }
    }

    /// What the agent works on.
    pub fn live(&self) -> &State {
        &self.on_box.as_ref().unwrap_or(&self.anchor).state
    }

    pub fn check_anchor(&self, found: &Description) {
        self.anchor.check(found, "the anchor");
    }

    /// Takes in the result of a script that ran in the anchor.
    pub fn edit_anchor(&mut self, before: &Description, after: Description) {
        self.anchor.edited(&self.adopted.files, before, after);
    }

    /// Checks what a turn found, and takes in what it left.
    pub fn turn(&mut self, before: &Description, after: Description) {
        self.aside.retain(|tip| !before.tips.contains(tip));
        self.aside
            .extend(after.tips.iter().filter(|tip| **tip != after.head).cloned());
        match &mut self.on_box {
            Some(on_box) => {
                for (path, file) in &before.files {
                    let is_left_over = self.ever_ignored.contains(&(path.clone(), file.clone()));
                    if is_left_over && !on_box.state.files.contains_key(path) {
                        on_box.local_files.insert(path.clone(), file.clone());
                    }
                }
                on_box.check(before, "the box");
                let saved = on_box.state.files.clone();
                on_box.edited(&saved, before, after);
                self.ever_ignored.extend(on_box.local_files.clone());
            }
            None => {
                self.check_anchor(before);
                self.edit_anchor(before, after);
            }
        }
        self.save();
    }

    /// Takes a checkpoint.
    pub fn save(&mut self) {
        self.heads.insert(self.live().head.clone());
        let Some(on_box) = &self.on_box else {
            self.adopted = self.anchor.state.clone();
            return;
        };
        if on_box.state != self.adopted {
            if self.anchor.state != self.adopted {
                let divergence = Divergence {
                    box_side: on_box.state.clone(),
                    anchor_side: None,
                    overtaken: false,
                };
                if let Some(earlier) = self
                    .divergence
                    .replace(divergence)
                    .filter(|earlier| earlier.overtaken)
                {
                    let sides = earlier.anchor_side.into_iter().chain([earlier.box_side]);
                    self.left_behind.extend(sides.map(|side| side.files));
                }
                return;
            }
            self.adopted = on_box.state.clone();
            self.anchor.replace_with(&self.adopted);
        }
        self.divergence.take_if(|divergence| !divergence.overtaken);
    }

    pub fn leave_box(&mut self) {
        if self.on_box.is_some() {
            self.save();
            self.on_box = None;
        }
    }

    pub fn enter_box(&mut self) {
        self.leave_box();
        self.on_box = Some(Folder::default());
        self.send();
    }

    /// Gives the state that the restore replaces.
    pub fn restore(&mut self, checkpoint: u64) -> State {
        self.save();
        let replaced = self.anchor.state.clone();
        let target = self.checkpoints[&checkpoint].clone();
        if let Some(divergence) = &mut self.divergence {
            let anchor_side = divergence
                .anchor_side
                .take()
                .unwrap_or_else(|| replaced.clone());
            divergence.anchor_side = if anchor_side == target {
                None
            } else {
                Some(anchor_side)
            };
        }
        self.go_to(&target);
        replaced
    }

    /// A restored index may track a file that was ignored. Git then shows it as an edit, and so do we.
    pub fn notice_tracked_files(&mut self) {
        self.anchor.take_in_tracked_files();
        if self
            .on_box
            .as_mut()
            .is_some_and(Folder::take_in_tracked_files)
        {
            self.save();
        }
    }

    /// Gives the side that is not taken, or `None` if there is no divergence.
    pub fn resolve(&mut self, take: Side) -> Option<State> {
        self.save();
        let Divergence {
            box_side,
            anchor_side,
            ..
        } = self.divergence.take()?;
        let anchor_side = anchor_side.unwrap_or_else(|| self.anchor.state.clone());
        let (taken, other) = if take == Side::Box {
            (box_side, anchor_side)
        } else {
            (anchor_side, box_side)
        };
        self.left_behind.push(other.files.clone());
        self.go_to(&taken);
        Some(other)
    }

    /// Notes that the Gateway has named this checkpoint for the state. A later restore shows whether that was true.
    #[track_caller]
    pub fn name_checkpoint(&mut self, checkpoint: u64, state: &State, what: &str) {
        let known = self
            .checkpoints
            .entry(checkpoint)
            .or_insert_with(|| state.clone());
        assert!(
            known == state,
            "reports_are_true: the wrong checkpoint is named as {what}\n{checkpoint} holds {known:?}\ninstead of {state:?}"
        );
    }

    fn go_to(&mut self, state: &State) {
        self.heads.insert(self.anchor.state.head.clone());
        self.left_behind.push(self.anchor.state.files.clone());
        self.anchor.replace_with(state);
        self.send();
    }

    /// Makes the box, if there is one, equal to the anchor.
    fn send(&mut self) {
        self.adopted = self.anchor.state.clone();
        let Some(on_box) = &mut self.on_box else {
            return;
        };
        on_box.replace_with(&self.adopted);
        if let Some(divergence) = &mut self.divergence {
            divergence.overtaken = true;
        }
    }
}
