//! What a placement event means for the turn, and what the user and the model are told of a move.

use gateway_text::one_line;

use super::{Draft, FactTopic};
use crate::{
    Refused,
    entry::{EntryId, NoticeLevel},
    placement::{Destination, MoveMode, MoveStep, Owner, PlacementEvent},
};

// These lists come from a box, so they are cut to a size of our choosing.
const MAX_PROCESSES: usize = 50;
const MAX_COMMITS: usize = 10;
const MAX_ITEM_CHARS: usize = 200;

pub(super) const NO_PROCESSES: &str = "No process that was started earlier comes along.";
const IGNORED_FILES_STAYED: &str = "The workspace moved. Files that git ignores, such as build \
    output and installed dependencies, did not come along.";
const SET_UP_RAN: &str = "The workspace moved to a box whose set-up command has run, so what that \
    installs is in place. Set-up ran on the user's files as they were before any of your changes. \
    Other files that git ignores, such as your build output and dependencies that you added, \
    stayed behind.";
const LENT_AFRESH: &str = "The workspace moved. What you built or installed in files that git \
    ignores stayed behind. The new box has what is lent from the user's machine, without your \
    changes to it.";
const SIDE_REFS_LOST_NAMES: &str = "When the workspace moves, stash entries and other branches \
    lose their names, and an unfinished rebase is given up. Their commits come along. If you \
    still need one, `git stash apply ID` or `git branch NAME ID` brings it back:";
const CHANGES_SET_ASIDE: &str = "Some of your changes conflict with the user's, and are set aside \
    until the user picks a side.";

impl Draft {
    /// Applies a placement event. One that raises the epoch also parks the run, and so closes every
    /// open call, in the same transaction.
    pub fn place(&mut self, event: PlacementEvent) -> Result<(), Refused> {
        let next = self.state.placement.next(event.clone())?;
        let before = std::mem::replace(&mut self.state.placement, next);
        let has_new_epoch = self.state.placement.epoch > before.epoch;
        let has_new_owner = self.state.placement.owner != before.owner;

        // Parking closes the calls, so what the loop was doing is read first.
        let was_running_a_tool = self.loop_has_open_call();
        if has_new_epoch {
            self.park();
        }

        match event {
            PlacementEvent::Greeted { .. } if has_new_epoch => {
                self.worker_restarted(was_running_a_tool)
            }
            PlacementEvent::Lost { .. } if has_new_owner => self.box_died(was_running_a_tool),
            PlacementEvent::Abort { .. } | PlacementEvent::Lost { .. } => self.move_aborted(),
            PlacementEvent::Done {
                step: MoveStep::Revoke,
                ..
            } => self.withdraw_approval(),
            PlacementEvent::Done {
                step: MoveStep::Activate,
                ..
            } => self.arrive(&before.owner),
            _ => {}
        }
        Ok(())
    }

    /// Records that ignored files stayed behind. What the model is told depends on where the session
    /// arrives, so the note waits for [`Self::tell_of_ignored_files`].
    pub fn ignored_files_stayed(&mut self) {
        self.state.workspace.ignored_files_stayed = true;
    }

    /// Tells the model, at the end of a move, which ignored files it will find. The facts of a new
    /// box must have been learned first.
    pub fn tell_of_ignored_files(&mut self, has_set_up: bool) {
        if self.state.placement.owner == Owner::Nobody {
            return;
        }

        let files_stayed = std::mem::take(&mut self.state.workspace.ignored_files_stayed);
        // A model that has not been called yet knows of no earlier workspace.
        if self.state.leaf == EntryId::NONE {
            return;
        }
        // The Gateway's own facts come later, when its loop starts.
        let is_on_box = self.state.placement.assignment().is_some();
        let has_lent_files = is_on_box && self.state.facts.has(FactTopic::Lent);
        if has_set_up {
            self.note(SET_UP_RAN);
        } else if files_stayed && has_lent_files {
            self.note(LENT_AFRESH);
        } else if files_stayed {
            self.note(IGNORED_FILES_STAYED);
        }
    }

    /// Tells the user and the model which processes a move ended.
    pub fn processes_ended(&mut self, commands: &[String]) {
        if commands.is_empty() {
            return;
        }
        let list = bullet_list(commands, MAX_PROCESSES);
        let text = format!("These background processes were ended:\n{list}");
        self.notice(NoticeLevel::Warning, text.as_str());
        self.note(text);
    }

    /// Tells the model where its side refs are after a move, unless it was last told of just these.
    pub fn commits_lost_their_names(&mut self, commits: &[String]) {
        if commits.is_empty() {
            return;
        }
        let list = bullet_list(commits, MAX_COMMITS);
        let text = format!("{SIDE_REFS_LOST_NAMES}\n{list}");
        if self.state.workspace.side_refs_told.as_ref() != Some(&text) {
            self.state.workspace.side_refs_told = Some(text.clone());
            self.note(text);
        }
    }

    /// Starts a move for a session that has work to do and no owner to do it.
    pub(super) fn wake(&mut self) {
        let placement = &self.state.placement;
        let is_asleep = placement.owner == Owner::Nobody && placement.moving.is_none();
        if !is_asleep || !self.state.is_working() {
            return;
        }

        let to = match &placement.profile {
            Some(profile) => Destination::Profile(profile.clone()),
            None => Destination::Gateway,
        };
        let mode = MoveMode::Orderly;
        // A request is never refused.
        self.place(PlacementEvent::Request { to, mode }).ok();
    }

    /// Gives up the move that [`Self::wake`] started, since only cancelled messages wanted the box.
    pub(super) fn abandon_wake(&mut self) {
        if self.state.placement.owner == Owner::Nobody {
            let abort = PlacementEvent::Abort {
                generation: self.state.placement.generation,
                error: None,
            };
            // The abort is refused when no move is under way, which leaves nothing to do.
            self.place(abort).ok();
        }
    }

    /// Whether any open call is one that the loop runs itself.
    fn loop_has_open_call(&self) -> bool {
        let mut open_calls = self.state.turn.iter().flat_map(|turn| &turn.open);
        open_calls.any(|call| !call.on_gateway)
    }

    fn withdraw_approval(&mut self) {
        if let Some(turn) = &mut self.state.turn {
            turn.approval = None;
        }
    }

    /// Reports why a move failed. If the session is left with no owner, its messages fail too.
    fn move_aborted(&mut self) {
        let Some(error) = self.state.placement.error.clone() else {
            return;
        };
        if self.state.placement.owner == Owner::Nobody && self.state.is_working() {
            self.give_up(error);
        } else {
            self.notice(
                NoticeLevel::Error,
                error.with_cause(format!("The session did not move: {error}")),
            );
        }
    }

    fn arrive(&mut self, source: &Owner) {
        self.state.workspace.box_needs_resync = false;
        let place = match &self.state.placement.owner {
            Owner::Nobody => return self.box_released(),
            Owner::Gateway => "the Gateway".to_owned(),
            Owner::Box(assignment) => format!("a box of the profile {}", assignment.profile),
        };

        self.state.active_at = self.now;
        if *source != Owner::Nobody {
            self.notice(NoticeLevel::Info, format!("The session moved to {place}."));
        }
        if self.state.workspace.diverged.is_some() {
            self.note(CHANGES_SET_ASIDE);
        }
    }

    fn box_released(&mut self) {
        self.notice(
            NoticeLevel::Info,
            "The box was released. The next message gets a new one.",
        );
        self.ignored_files_stayed();
        if self.state.workspace.lost.is_none() {
            self.note(format!(
                "The workspace was put away and restored, with all its changes. {NO_PROCESSES}"
            ));
        }
    }
}

/// The first `limit` items, each on a line of its own that starts with a dash.
fn bullet_list(items: &[String], limit: usize) -> String {
    let lines: Vec<_> = items
        .iter()
        .take(limit)
        .map(|item| format!("- {}", one_line(item, MAX_ITEM_CHARS)))
        .collect();
    lines.join("\n")
}
