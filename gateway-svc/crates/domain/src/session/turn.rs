//! Admitting, parking, retrying, cancelling and ending turns.

use crate::{Epoch, Generation};
use outrigger_protocol::ids::{RunId, SessionId};
use serde::{Deserialize, Serialize};

use super::{Approval, Draft, Losses, Scope};
use crate::Millis;
use crate::{
    Refused,
    audit::{Audit, Kind},
    entry::{EntryId, Level, ToolOutcome},
    placement::{Caller, Owner},
    words,
};

const UNKNOWN_OUTCOME: &str = "The outcome of this call is unknown: the process running it was lost before it \
    reported. It may have run in full, in part or not at all, and it was not run again. Check before repeating it.";
const NOT_APPROVED: &str = "This did not run: it had not been approved when the process that would have run it \
    was lost. If it is still needed, make the call again.";
const NOT_REACHED: &str = "This did not run: an earlier call was waiting for approval when the process that would \
    have run it was lost. If it is still needed, make the call again.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub run: RunId,
    pub model: String,
    pub started_at: Millis,
    pub steps: u32,
    /// Retries since the last step that succeeded.
    pub retries: u32,
    #[serde(default)]
    pub losses: Losses,

    /// No loop has the run. It goes on when an owner admits turns.
    pub parked: bool,
    /// The epoch and generation in which a loop was last given the run. 0 before that.
    pub epoch: Epoch,
    #[serde(rename = "revision")]
    pub generation: Generation,
    /// The last batch stored in this epoch, and the leaf after it.
    pub transcript_ack: (u64, EntryId),
    /// The last model call admitted in this epoch.
    pub inference_ack: u64,
    /// That call has no result yet.
    pub calling: bool,
    /// Provider requests made for it.
    pub attempts: u32,

    /// The assistant entry that the open calls are in.
    pub calls_entry: EntryId,
    pub open: Vec<OpenCall>,
    pub approval: Option<Approval>,
    /// The open calls that asked for approval and did not get it, and so cannot have run.
    #[serde(default)]
    pub unapproved: Vec<String>,

    /// The turn is being cancelled, with the messages up to this number.
    pub cancel_through: Option<u64>,
    /// A move has run out of patience: cut the step short, and go on at the destination.
    pub interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenCall {
    pub id: String,
    pub tool: String,
    pub on_gateway: bool,
    /// A Gateway tool that has begun to act, and so must not be run again.
    pub started: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub error: Option<String>,
}

/// A turn's ending, with the messages that it answered.
#[derive(Clone, Debug, PartialEq)]
pub struct Answered {
    pub first_message: u64,
    pub last_message: u64,
    pub ending: Ending,
    /// The newest entry when the turn ended.
    pub last_entry: EntryId,
}

words! {
    pub enum Outcome {
        Completed = "completed",
        Cancelled = "cancelled",
        Paused = "paused",
        Failed = "failed",
    }
}

/// Why a loop says that it has stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum Stopped {
    /// It was told to, by a cancel or a drain.
    AsOrdered,
    Failed(String),
}

impl Turn {
    fn new(run: RunId, model: String, now: Millis) -> Self {
        Self {
            run,
            model,
            started_at: now,
            steps: 0,
            retries: 0,
            losses: Losses::default(),
            parked: true,
            epoch: Epoch::NONE,
            generation: Generation::NONE,
            transcript_ack: (0, EntryId::NONE),
            inference_ack: 0,
            calling: false,
            attempts: 0,
            calls_entry: EntryId::NONE,
            open: Vec::new(),
            approval: None,
            unapproved: Vec::new(),
            cancel_through: None,
            interrupted: false,
        }
    }
}

impl Draft {
    /// Stops the turn and drops the waiting messages into the transcript. Gives the children to cancel.
    ///
    /// With tool calls open, the turn lasts until its loop reports them or [`Self::end_cancelled`] is called.
    pub fn cancel(&mut self) -> Vec<SessionId> {
        let children = std::mem::take(&mut self.state.children);
        if !children.is_empty() {
            self.note("The workers that you dispatched were cancelled, and will not report.");
            self.state.last_turn = Some(Ending {
                outcome: Outcome::Cancelled,
                error: None,
            });
        }
        let sent = self.state.messages.sent;
        if self.state.working() {
            self.abandon_wake();
            let turn = self.turn_or_new();
            turn.cancel_through = Some(sent);
            turn.approval = None;
            if turn.open.is_empty() {
                self.end_turn(Outcome::Cancelled, None);
            }
        }
        children
    }

    /// Ends a cancelled run whose loop has not reported in time.
    pub fn end_cancelled(&mut self, run: RunId) {
        if self
            .state
            .turn
            .as_ref()
            .is_some_and(|turn| turn.run == run && turn.cancel_through.is_some())
        {
            self.end_turn(Outcome::Cancelled, None);
        }
    }

    /// Fails the turn and all waiting messages, for a cause that a retry would meet again.
    pub fn give_up(&mut self, error: String) {
        if self.state.working() {
            self.turn_or_new();
            self.close_calls();
            self.deliver(u64::MAX);
            self.end_turn(Outcome::Failed, Some(error));
        }
    }

    /// Takes a loop's terminal report.
    pub fn stopped(&mut self, caller: Caller, scope: &Scope, why: Stopped) -> Result<(), Refused> {
        self.state.turn_of(caller, scope)?;
        match why {
            Stopped::AsOrdered => self.park(),
            Stopped::Failed(error) => self.retry(format!("the agent's loop failed: {error}")),
        }
        Ok(())
    }

    /// Settles what died with the previous Gateway process. It runs before any other change.
    pub fn recover(&mut self) {
        let local = self.state.placement.owner == Owner::Gateway;
        let Some(turn) = self.state.turn.as_mut().filter(|turn| !turn.parked) else {
            return;
        };
        if turn.calling {
            let audit = Audit::new(
                Kind::Model,
                turn.model.clone(),
                "interrupted by a Gateway restart",
            );
            self.audit(audit);
        } else if !local {
            turn.approval = None;
            if turn.open.first().is_some_and(|call| call.started) {
                self.close_first_call(ToolOutcome::Unknown, UNKNOWN_OUTCOME.into());
            }
            return;
        }
        if local {
            self.state.placement.fence_loop();
        }
        self.retry("the Gateway restarted".into());
    }

    /// Fences a local loop that has ended without a report, and retries its run.
    pub fn loop_failed(&mut self, error: String) {
        self.state.placement.fence_loop();
        if self.state.turn.as_ref().is_some_and(|turn| !turn.parked) {
            self.retry(error);
        }
    }

    /// Takes the run from its loop. An unfinished model call cannot be handed on, so that costs a retry.
    pub(super) fn park(&mut self) {
        let Some(turn) = &mut self.state.turn else {
            return;
        };
        if turn.cancel_through.is_some() {
            self.end_turn(Outcome::Cancelled, None);
        } else if turn.calling {
            self.retry("its loop was lost during a model call".into());
        } else {
            turn.parked = true;
            self.close_calls();
        }
    }

    /// Fails the run and starts another for the same turn, a bounded number of times.
    pub(super) fn retry(&mut self, error: String) {
        let Some(turn) = self.state.turn.clone() else {
            return;
        };
        let retries = turn.retries + 1;
        let limit = self.rules.turn_retries;
        if turn.cancel_through.is_some() {
            return self.end_turn(Outcome::Cancelled, None);
        } else if retries > limit {
            return self.give_up(format!("{error} (after {limit} retries)"));
        }
        self.close_calls();
        self.notice(
            Level::Warning,
            format!("The turn failed: {error}. Retrying ({retries} of {limit})."),
        );
        self.state.workspace.turns_ended += 1;
        let fresh = Turn::new(self.fresh_run, turn.model, turn.started_at);
        self.state.turn = Some(Turn {
            steps: turn.steps,
            retries,
            losses: turn.losses,
            ..fresh
        });
    }

    pub(super) fn end_turn(&mut self, outcome: Outcome, error: Option<String>) {
        self.close_calls();
        if let Some(through) = self
            .state
            .turn
            .as_ref()
            .and_then(|turn| turn.cancel_through)
        {
            self.deliver(through);
        }
        match (outcome, &error) {
            (Outcome::Failed, Some(error)) => {
                self.notice(Level::Error, format!("The turn failed: {error}"))
            }
            (Outcome::Paused, Some(why)) => {
                self.notice(Level::Warning, format!("The turn paused: {why}"))
            }
            (Outcome::Cancelled, _) => self.notice(Level::Info, "The turn was cancelled."),
            _ => self.state.workspace.lost = None,
        }
        let ending = Ending { outcome, error };
        let state = &mut self.state;
        if state.messages.answered < state.messages.delivered {
            self.answered.push(Answered {
                first_message: state.messages.answered + 1,
                last_message: state.messages.delivered,
                ending: ending.clone(),
                last_entry: state.last_entry,
            });
        }
        let turn = state.turn.take();
        state.last_turn = Some(ending);
        state.messages.answered = state.messages.delivered;
        state.active_at = self.now;
        state.workspace.turns_ended += 1;
        // A turn that took no step after losing its box had no chance to do the lost work again.
        if turn.is_some_and(|turn| turn.steps > 0 && turn.losses.at_step == turn.steps) {
            self.mark_unsaved_messages_lost();
        }
    }

    /// Claims the placement for a waiting turn, if its owner admits one.
    pub(super) fn admit_turn(&mut self) {
        if !self.state.placement.admits_turns()
            || !self.state.working()
            || self.state.workspace.box_needs_resync
        {
            return;
        }
        self.turn_or_new();
        let placement = &mut self.state.placement;
        if let Some(turn) = self.state.turn.as_mut().filter(|turn| turn.parked) {
            // A run starts at most once in an epoch, which is what lets a loop ignore a repeated order.
            if turn.epoch == placement.epoch {
                placement.fence_loop();
            }
            let fresh = Turn::new(turn.run, std::mem::take(&mut turn.model), turn.started_at);
            *turn = Turn {
                steps: turn.steps,
                retries: turn.retries,
                losses: turn.losses,
                parked: false,
                epoch: placement.epoch,
                generation: placement.generation,
                ..fresh
            };
        }
    }

    fn turn_or_new(&mut self) -> &mut Turn {
        let state = &mut self.state;
        state
            .turn
            .get_or_insert_with(|| Turn::new(self.fresh_run, state.model.clone(), self.now))
    }

    /// Gives a result to each call whose loop will never report it.
    fn close_calls(&mut self) {
        let awaited = self
            .state
            .pending_approval()
            .map(|approval| approval.call_id.clone());
        // A loop runs calls in order, so none after the one that awaits approval has begun.
        let mut is_reached = true;
        while let Some(turn) = &self.state.turn
            && let Some(call) = turn.open.first()
        {
            let (outcome, text) = if turn.unapproved.contains(&call.id) {
                (ToolOutcome::Cancelled, NOT_APPROVED)
            } else if is_reached {
                (ToolOutcome::Unknown, UNKNOWN_OUTCOME)
            } else {
                (ToolOutcome::Cancelled, NOT_REACHED)
            };
            if awaited.as_ref() == Some(&call.id) {
                is_reached = false;
            }
            self.close_first_call(outcome, text.into());
        }
    }
}
