//! What placement events and checkpoints mean for the rest of the session.

use super::{Draft, SessionState};
use crate::entry::EntryId;
use crate::{
    Refused,
    entry::Level,
    placement::{Destination, Event, MoveMode, Owner, Step},
};
use gateway_text::one_line;

/// These lists come from a box, so their sizes are ours to set.
const MAX_PROCESSES: usize = 50;
const MAX_COMMITS: usize = 10;
const MAX_COMMAND_CHARS: usize = 200;

pub(super) const NO_PROCESSES: &str = "Nothing started earlier is still running.";
const IGNORED_FILES_STAYED: &str = "The workspace moved. Files that git ignores, such as build output and installed \
    dependencies, did not come along.";
const SET_UP_RAN: &str = "The workspace moved to a box whose set-up command has run, so what that installs is in \
    place. Set-up ran on the user's files as they were before any of your changes. Other files that git ignores, such \
    as your build output and dependencies that you added, stayed behind.";

/// How much of the session a checkpoint holds. It is read before the files are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved {
    turns: u64,
    messages: u64,
}

impl SessionState {
    pub fn saved(&self) -> Saved {
        Saved {
            turns: self.workspace.turns_ended,
            messages: self.messages.answered,
        }
    }
}

impl Draft {
    /// Applies a placement event. One that raises the epoch closes every open call in the same transaction.
    pub fn place(&mut self, event: Event) -> Result<(), Refused> {
        let next = self.state.placement.next(event.clone())?;
        let before = std::mem::replace(&mut self.state.placement, next);
        let during_a_call = self
            .state
            .turn
            .as_ref()
            .is_some_and(|turn| turn.open.iter().any(|call| !call.on_gateway));
        if self.state.placement.epoch > before.epoch {
            self.park();
        }
        let now = &self.state.placement;
        match event {
            Event::Greeted { .. } if now.epoch > before.epoch => {
                self.notice(
                    Level::Warning,
                    "The worker was restarted on its box. The workspace is as it was.",
                );
                self.note(
                    "The process that runs your tools was restarted. Files are intact; background processes ended.",
                );
            }
            Event::Lost { .. } if now.owner != before.owner => self.box_died(during_a_call),
            Event::Done {
                step: Step::Revoke, ..
            } => drop(self.state.turn.as_mut().map(|turn| turn.approval.take())),
            Event::Done {
                step: Step::Activate,
                ..
            } => self.arrive(&before.owner),
            Event::Abort { .. } | Event::Lost { .. } => match (now.error.clone(), &now.owner) {
                (Some(error), Owner::Nobody) if self.state.working() => self.give_up(error),
                (Some(error), _) => {
                    self.notice(Level::Error, format!("The session did not move: {error}"))
                }
                (None, _) => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// What the model is told of this depends on where the session arrives, so it waits until then.
    pub fn ignored_files_stayed(&mut self) {
        self.state.workspace.ignored_files_stayed = true;
    }

    /// Tells the model, at the end of a move, which ignored files it will find.
    pub fn tell_of_ignored_files(&mut self, has_set_up: bool) {
        if self.state.placement.owner == Owner::Nobody {
            return;
        }
        let stayed = std::mem::take(&mut self.state.workspace.ignored_files_stayed);
        let has_worked = self.state.leaf != EntryId::NONE;
        if has_set_up && has_worked {
            self.note(SET_UP_RAN);
        } else if stayed && has_worked {
            self.note(IGNORED_FILES_STAYED);
        }
    }

    /// Tells the user and the model which processes a move ended.
    pub fn processes_ended(&mut self, commands: &[String]) {
        if !commands.is_empty() {
            let lines = commands
                .iter()
                .take(MAX_PROCESSES)
                .map(|command| one_line(command, MAX_COMMAND_CHARS));
            let text = format!(
                "These background processes were ended:\n- {}",
                lines.collect::<Vec<_>>().join("\n- ")
            );
            self.notice(Level::Warning, &text);
            self.note(text);
        }
    }

    /// Tells the model where its stash and other branches are after a move, unless it has been told of just these.
    pub fn commits_lost_their_names(&mut self, commits: &[String]) {
        let lines: Vec<_> = commits
            .iter()
            .take(MAX_COMMITS)
            .map(|it| one_line(it, MAX_COMMAND_CHARS))
            .collect();
        let text = format!(
            "When the workspace moves, stash entries and other branches lose their names, and an unfinished rebase is \
            given up. Their commits come along. If you still need one, `git stash apply ID` or `git branch NAME ID` brings it back:\n- {}",
            lines.join("\n- ")
        );
        if !lines.is_empty()
            && self
                .state
                .workspace
                .side_refs_told
                .replace(text.clone())
                .as_ref()
                != Some(&text)
        {
            self.note(text);
        }
    }

    /// A checkpoint that has `held` something back saves no message's work, and is not repeated before the next turn.
    pub fn checkpointed(&mut self, saved: Saved, diverged: Option<String>, held: Option<String>) {
        if let Some(paths) = diverged
            .as_ref()
            .filter(|_| diverged != self.state.workspace.diverged)
        {
            self.notice(Level::Warning, paths);
        }
        if let Some(what) = held
            .as_ref()
            .filter(|_| held != self.state.workspace.uncollected_files)
        {
            self.notice(
                Level::Warning,
                format!("The checkpoint is not whole: {what}"),
            );
        }
        let SessionState {
            workspace: work,
            messages,
            ..
        } = &mut self.state;
        work.turns_saved = work.turns_saved.max(saved.turns);
        work.checkpoint_at = self.now;
        work.diverged = diverged;
        if held.is_none() && saved.messages > messages.lost {
            messages.saved = messages.saved.max(saved.messages);
        }
        // A turn may yet remove what is in the way.
        let is_final = !self.state.working() && !self.state.checkpoint_due();
        self.state.workspace.checkpoint_error = held.clone().filter(|_| is_final);
        self.state.workspace.uncollected_files = held;
    }

    pub fn checkpoint_failed(&mut self, error: String) {
        if self.state.workspace.checkpoint_error.is_none() {
            self.notice(
                Level::Error,
                format!("The checkpoint failed, and will be tried again: {error}"),
            );
        }
        self.state.workspace.checkpoint_error = Some(error);
    }

    /// Gets a session that has no owner a new box, if it has work to do.
    pub(super) fn wake(&mut self) {
        let SessionState {
            workspace: work,
            messages,
            placement,
            anchored,
            ..
        } = &mut self.state;
        let ownerless = placement.owner == Owner::Nobody;
        // With no owner the anchor holds all that there is, and with no anchor there is nothing.
        if ownerless || !*anchored {
            work.turns_saved = work.turns_ended;
            work.box_needs_resync = false;
            if work.checkpoint_error.is_none() && messages.answered > messages.lost {
                messages.saved = messages.answered;
            }
        }
        if ownerless && self.state.working() && self.state.placement.moving.is_none() {
            let to = self
                .state
                .placement
                .profile
                .clone()
                .map_or(Destination::Gateway, Destination::Profile);
            self.place(Event::Request {
                to,
                mode: MoveMode::Orderly,
            })
            .ok();
        }
    }

    /// Stops leasing a box that only the cancelled messages wanted.
    pub(super) fn abandon_wake(&mut self) {
        if self.state.placement.owner == Owner::Nobody {
            self.place(Event::Abort {
                generation: self.state.placement.generation,
                error: None,
            })
            .ok();
        }
    }

    fn arrive(&mut self, from: &Owner) {
        self.state.workspace.box_needs_resync = false;
        let place = match &self.state.placement.owner {
            Owner::Nobody => {
                self.notice(
                    Level::Info,
                    "The box was released. The next message gets a new one.",
                );
                self.ignored_files_stayed();
                if self.state.workspace.lost.is_none() {
                    self.note(format!("The workspace was put away and restored, with all its changes. {NO_PROCESSES}"));
                }
                return;
            }
            Owner::Gateway => "the Gateway".to_owned(),
            Owner::Box(assignment) => format!("a box of the profile {}", assignment.profile),
        };
        self.state.active_at = self.now;
        if *from != Owner::Nobody {
            self.notice(Level::Info, format!("The session moved to {place}."));
        }
        if self.state.workspace.diverged.is_some() {
            self.note("Some of your changes conflict with the user's, and are set aside until the user picks a side.");
        }
    }
}
