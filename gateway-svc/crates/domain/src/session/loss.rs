//! Going on after a box is lost: what went with it, who is told, and how often one turn gets a new one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Draft, SessionState, moves::NO_PROCESSES};
use crate::{entry::Level, placement::Owner};

/// A turn that has taken this many steps since it last lost a box is making progress, so its count starts again.
/// One step would not do: a model looks around on the new box before it repeats the command that killed the last.
const STEPS_THAT_END_A_ROW: u32 = 20;
/// The wait for a new box after the second loss in a row. It doubles from there. The first loss has no wait.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

const MAY_HAVE_KILLED_IT: &str = "A command of this turn may have killed the box, for example by using up its \
    memory or disk, or by removing the workspace.";

/// The boxes that one turn has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    /// Boxes that died in a row. One that the user gave up does not count.
    pub in_a_row: u32,
    /// The steps that the turn had taken when it last lost a box.
    pub at_step: u32,
}

impl SessionState {
    /// Whether the newest message's work went with a box, so that no checkpoint can hold it.
    pub fn latest_work_is_lost(&self) -> bool {
        self.messages.lost > 0 && self.messages.lost == self.messages.sent
    }

    /// How long to wait before leasing a box in place of one that the turn has lost.
    pub fn wait_before_next_box(&self) -> Duration {
        let lost = self.turn.as_ref().map_or(0, |turn| turn.losses.in_a_row);
        if lost < 2 || self.placement.owner != Owner::Nobody {
            return Duration::ZERO;
        }
        FIRST_WAIT
            .saturating_mul(2_u32.saturating_pow(lost - 2))
            .min(LONGEST_WAIT)
    }

    /// Whether the owner may hold changes that no checkpoint has.
    fn has_unsaved_work(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.steps > 0)
            || self.checkpoint_due()
            || self.workspace.uncollected_files.is_some()
    }
}

impl Draft {
    /// Tells the user and the model that the session goes on from its last checkpoint.
    pub fn lose(&mut self, cause: &str) {
        let work = if self.state.has_unsaved_work() {
            "Changes made after the last checkpoint are lost."
        } else {
            "The last checkpoint holds all that its turns changed."
        };
        let text = format!("{cause} {work} {NO_PROCESSES}");
        self.ignored_files_stayed();
        self.mark_unsaved_messages_lost();
        if let Some(turn) = &mut self.state.turn {
            turn.losses.at_step = turn.steps;
        }
        // With the box gone, there is nothing left for a checkpoint to try again.
        self.state.workspace.turns_saved = self.state.workspace.turns_ended;
        self.state.workspace.checkpoint_error = None;
        self.state.workspace.uncollected_files = None;
        self.notice(
            Level::Warning,
            format!("{text} Files that git ignores are in no checkpoint."),
        );
        self.note(format!(
            "{text} Check the workspace before you rely on earlier results."
        ));
        self.state.workspace.lost = Some(text);
    }

    /// Takes the death of the owning box. A turn goes on with a new box, a bounded number of times in a row.
    pub(super) fn box_died(&mut self, during_a_call: bool) {
        let in_a_row = self.count_loss();
        if during_a_call || in_a_row > 1 {
            self.lose(&format!("The session's box is gone. {MAY_HAVE_KILLED_IT}"));
        } else {
            self.lose("The session's box is gone.");
        }
        if in_a_row > self.rules.turn_retries {
            let boxes = if in_a_row == 1 {
                "its box".to_owned()
            } else {
                format!("{in_a_row} boxes in a row")
            };
            self.give_up(format!(
                "it lost {boxes} (agent.turn_retries), and one of its commands may be the cause; send a message \
                that says what to avoid, or move the session to a profile with larger boxes"
            ));
        }
    }

    /// Records that the work of every answered message that no checkpoint holds is gone.
    pub(super) fn mark_unsaved_messages_lost(&mut self) {
        let messages = &mut self.state.messages;
        if messages.saved < messages.answered {
            messages.lost = messages.answered;
        }
    }

    /// Counts a death against the turn, and gives how many it has had in a row. 0 with no turn.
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
