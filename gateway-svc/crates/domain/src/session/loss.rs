//! Going on after a box or its worker is lost: what went with it, who is told, and how often one turn
//! gets a new one.

use std::time::Duration;

use outrigger_protocol::ids::EnvironmentId;

use super::{Draft, SessionState, moves::NO_PROCESSES};
use crate::{
    Refused,
    entry::NoticeLevel,
    placement::{Owner, PlacementEvent},
};

/// A turn that has taken this many steps since it last lost a box is making progress, so its count of
/// losses starts again. One step would not do: a model looks around on the new box before it repeats
/// the command that killed the last one.
const STEPS_THAT_END_A_ROW: u32 = 20;
/// The wait for a new box after the second loss in a row. It doubles with each further loss.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

const MAY_HAVE_KILLED_IT: &str = "A command of this turn may have killed the box, for example by \
    using up its memory or disk, or by removing the workspace.";

const MAY_HAVE_KILLED_THE_WORKER: &str = "A command of this turn may have killed it, for example \
    by signalling its parent process or by using up the box's memory.";
const WORKER_RESTARTED_NOTICE: &str =
    "The worker was restarted on its box. The workspace is as it was.";
const WORKER_RESTARTED_NOTE: &str = "The process that runs your tools was restarted. Files are \
    intact; background processes ended.";

impl SessionState {
    /// Whether the newest message's work went with a box, so that no checkpoint can hold it.
    pub fn latest_work_is_lost(&self) -> bool {
        self.messages.lost > 0 && self.messages.lost == self.messages.sent
    }

    /// How long to wait before leasing a box in place of one that the turn has lost. The first loss
    /// has no wait.
    pub fn wait_before_next_box(&self) -> Duration {
        let losses = self.turn.as_ref().map_or(0, |turn| turn.losses.in_a_row);
        if losses < 2 || self.placement.owner != Owner::Nobody {
            return Duration::ZERO;
        }
        let factor = 2_u32.saturating_pow(losses - 2);
        FIRST_WAIT.saturating_mul(factor).min(LONGEST_WAIT)
    }

    /// Whether the owner may hold changes that no checkpoint has.
    fn has_unsaved_work(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.steps > 0)
            || self.is_checkpoint_due()
            || self.workspace.uncollected_files.is_some()
    }
}

impl Draft {
    /// Writes off what only the owning box had, and tells the user and the model that the session
    /// goes on from its last checkpoint. `cause` is one or more full sentences.
    pub fn record_loss(&mut self, cause: &str) {
        let extent = if self.state.has_unsaved_work() {
            "Changes made after the last checkpoint are lost."
        } else {
            "The last checkpoint holds all that its turns changed."
        };
        let text = format!("{cause} {extent} {NO_PROCESSES}");

        self.ignored_files_stayed();
        self.mark_unsaved_messages_lost();
        if let Some(turn) = &mut self.state.turn {
            turn.losses.at_step = turn.steps;
        }

        // With the box gone, there is nothing left for a checkpoint to try again.
        let workspace = &mut self.state.workspace;
        workspace.turns_saved = workspace.turns_ended;
        workspace.checkpoint_error = None;
        workspace.uncollected_files = None;

        let notice = format!("{text} Files that git ignores are in no checkpoint.");
        let note = format!("{text} Check the workspace before you rely on earlier results.");
        self.notice(NoticeLevel::Warning, notice);
        self.note(note);
        self.state.workspace.lost = Some(text);
    }

    /// Like [`PlacementEvent::Lost`], for a box that may still exist but cannot be used. If it is the owner,
    /// the user and the model are told `cause`, and not that the box is gone.
    pub fn give_up_box(&mut self, environment: EnvironmentId, cause: &str) -> Result<(), Refused> {
        let event = PlacementEvent::Lost { environment };
        let owner = self.state.placement.assignment();
        if owner.is_none_or(|owner| owner.environment != environment) {
            return self.place(event);
        }

        self.state.placement = self.state.placement.next(event)?;
        self.park();
        let in_a_row = self.count_loss();
        self.record_loss(cause);
        self.fail_if_too_many_losses(in_a_row);
        Ok(())
    }

    /// Handles the death of the owning box. A turn goes on with a new box, a bounded number of times
    /// in a row.
    pub(super) fn box_died(&mut self, was_running_a_tool: bool) {
        let in_a_row = self.count_loss();
        if was_running_a_tool || in_a_row > 1 {
            self.record_loss(&format!("The session's box is gone. {MAY_HAVE_KILLED_IT}"));
        } else {
            self.record_loss("The session's box is gone.");
        }
        self.fail_if_too_many_losses(in_a_row);
    }

    /// Handles a new worker on the owning box. A turn whose commands keep killing the worker fails,
    /// since each restart costs another model call.
    pub(super) fn worker_restarted(&mut self, was_running_a_tool: bool) {
        self.notice(NoticeLevel::Warning, WORKER_RESTARTED_NOTICE);
        if !was_running_a_tool {
            self.note(WORKER_RESTARTED_NOTE);
            return;
        }
        self.note(format!(
            "{WORKER_RESTARTED_NOTE} {MAY_HAVE_KILLED_THE_WORKER}"
        ));

        let Some(turn) = &mut self.state.turn else {
            return;
        };
        turn.worker_restarts += 1;
        let in_a_row = turn.worker_restarts;
        if in_a_row > self.limits.turn_retries {
            let how_often = match in_a_row {
                1 => "during a tool call".to_owned(),
                _ => format!("during {in_a_row} tool calls in a row"),
            };
            self.give_up(format!(
                "its worker died {how_often} (agent.turn_retries), and one of its commands may be \
                the cause; send a message that says what to avoid"
            ).into());
        }
    }

    fn fail_if_too_many_losses(&mut self, in_a_row: u32) {
        if in_a_row > self.limits.turn_retries {
            let boxes = match in_a_row {
                1 => "its box".to_owned(),
                _ => format!("{in_a_row} boxes in a row"),
            };
            self.give_up(format!(
                "it lost {boxes} (agent.turn_retries), and one of its commands may be the cause; \
                send a message that says what to avoid, or move the session to a profile with \
                larger boxes"
            ).into());
        }
    }

    /// Records that the work of every answered message that no checkpoint holds is gone.
    pub(super) fn mark_unsaved_messages_lost(&mut self) {
        let messages = &mut self.state.messages;
        if messages.saved < messages.answered {
            messages.lost = messages.answered;
        }
    }

    /// Counts a box's death against the turn, and gives how many it has had in a row. 0 with no turn.
    fn count_loss(&mut self) -> u32 {
        let Some(turn) = &mut self.state.turn else {
            return 0;
        };
        if turn.steps - turn.losses.at_step >= STEPS_THAT_END_A_ROW {
            turn.losses.in_a_row = 0;
        }
        turn.losses.in_a_row += 1;
        turn.losses.in_a_row
    }
}
