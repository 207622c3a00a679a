//! Admitting, parking, retrying, cancelling and ending turns.

use outrigger_protocol::ids::{RunId, SessionId};

use super::{Draft, EndedTurn, RunScope, Turn, TurnEnding, TurnOutcome, TurnPhase};
use crate::{
    Refused,
    advice::Problem,
    audit::{Audit, AuditKind},
    entry::{NoticeLevel, ToolOutcome},
    placement::{Caller, Owner},
};

const UNKNOWN_OUTCOME: &str = "The outcome of this call is unknown: the process running it was \
    lost before it reported. It may have run in full, in part or not at all, and it was not run \
    again. Check before repeating it.";
const NOT_APPROVED: &str = "This did not run: it had not been approved when the process that \
    would have run it was lost. If it is still needed, make the call again.";
const NOT_REACHED: &str = "This did not run: an earlier call was waiting for approval when the \
    process that would have run it was lost. If it is still needed, make the call again.";

/// Why a loop says that it has stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum LoopStop {
    /// It was told to, by a cancel or a drain.
    AsOrdered,
    /// It met this error.
    Failed(String),
}

impl Draft {
    /// Stops the turn, and puts the waiting messages into the transcript unanswered. Gives the
    /// children, which the caller must cancel in turn.
    ///
    /// With tool calls open, the turn lasts until its loop reports them or [`Self::end_cancelled`] is
    /// called.
    pub fn cancel(&mut self) -> Vec<SessionId> {
        let children = std::mem::take(&mut self.state.children);
        if !children.is_empty() {
            self.note("The workers that you dispatched were cancelled, and will not report.");
            self.state.last_turn = Some(TurnEnding {
                outcome: TurnOutcome::Cancelled,
                error: None,
            });
        }

        if self.state.is_working() {
            let last_message = self.state.messages.sent;
            self.abandon_wake();
            let turn = self.ensure_turn();
            turn.cancel_through = Some(last_message);
            turn.approval = None;
            if turn.open.is_empty() {
                self.end_turn(TurnOutcome::Cancelled, None);
            }
        }
        children
    }

    /// Ends a cancelled run whose loop has not reported in time.
    pub fn end_cancelled(&mut self, run: RunId) {
        if let Some(turn) = &self.state.turn
            && turn.run == run
            && turn.is_cancelling()
        {
            self.end_turn(TurnOutcome::Cancelled, None);
        }
    }

    /// Fails the turn and all waiting messages, for a cause that a retry would meet again.
    pub fn give_up(&mut self, error: Problem) {
        if self.state.is_working() {
            self.ensure_turn();
            self.close_open_calls();
            self.stop_helper();
            self.deliver_all();
            self.end_turn(TurnOutcome::Failed, Some(error));
        }
    }

    /// Takes a loop's report that it has stopped working on its run.
    pub fn stopped(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        why: LoopStop,
    ) -> Result<(), Refused> {
        self.state.turn_of(caller, scope)?;
        match why {
            LoopStop::AsOrdered => self.park(),
            LoopStop::Failed(error) => {
                self.retry(format!("the agent's loop failed: {error}").into())
            }
        }
        Ok(())
    }

    /// Settles what died with the previous Gateway process: a model call, a local loop or a Gateway
    /// tool. It runs before any other change.
    pub fn recover(&mut self) {
        let Some(turn) = self.state.turn.as_ref().filter(|turn| !turn.is_parked()) else {
            return;
        };
        let had_model_call = turn.phase == TurnPhase::CallingModel;
        let had_local_loop = self.state.placement.owner == Owner::Gateway;

        if had_model_call {
            let outcome = "interrupted by a Gateway restart";
            self.audit(Audit::new(AuditKind::Model, turn.model.clone(), outcome));
        }
        if had_local_loop {
            self.state.placement.fence_loop();
        }

        if had_model_call || had_local_loop {
            self.retry("the Gateway restarted".into());
        } else {
            self.recover_gateway_call();
        }
    }

    /// Fences a local loop that has ended without a report, and retries its run.
    pub fn loop_failed(&mut self, error: String) {
        self.state.placement.fence_loop();
        if self
            .state
            .turn
            .as_ref()
            .is_some_and(|turn| !turn.is_parked())
        {
            self.retry(error.into());
        }
    }

    /// Takes the run from its loop. An unfinished model call cannot be handed on, so it costs a retry.
    pub(super) fn park(&mut self) {
        let Some(turn) = &mut self.state.turn else {
            return;
        };
        if turn.is_cancelling() {
            self.end_turn(TurnOutcome::Cancelled, None);
        } else if turn.phase == TurnPhase::CallingModel {
            self.retry("its loop was lost during a model call".into());
        } else {
            turn.phase = TurnPhase::Parked;
            self.close_open_calls();
        }
    }

    /// Fails the run and starts another for the same turn, a bounded number of times.
    pub(super) fn retry(&mut self, error: Problem) {
        let Some(turn) = &self.state.turn else {
            return;
        };
        if turn.is_cancelling() {
            self.end_turn(TurnOutcome::Cancelled, None);
            return;
        }

        let retries = turn.retries + 1;
        let limit = self.limits.turn_retries;
        if retries > limit {
            self.give_up(error.with_cause(format!("{error} (after {limit} retries)")));
            return;
        }
        let next_run = Turn {
            retries,
            ..turn.restarted(self.fresh_run)
        };

        // These entries belong to the run that failed, so they are appended before it is replaced.
        self.close_open_calls();
        let text = format!("The turn failed: {error}. Retrying ({retries} of {limit}).");
        self.notice(NoticeLevel::Warning, text);

        self.state.workspace.turns_ended += 1;
        self.state.turn = Some(next_run);
    }

    /// Ends the turn, which answers every message that is in the transcript.
    pub(super) fn end_turn(&mut self, outcome: TurnOutcome, error: Option<Problem>) {
        self.close_open_calls();
        self.stop_helper();
        if let Some(last_message) = self
            .state
            .turn
            .as_ref()
            .and_then(|turn| turn.cancel_through)
        {
            self.deliver(last_message);
        }
        let ending = TurnEnding { outcome, error };
        self.announce(&ending);

        let turn = self.state.turn.take();
        if let Some(turn) = &turn {
            self.record_ended_turn(turn, &ending);
        }
        let state = &mut self.state;
        state.last_turn = Some(ending);
        state.messages.answered = state.messages.delivered;
        state.active_at = self.now;
        state.workspace.turns_ended += 1;

        // A turn that took no step after losing its box had no chance to do the lost work again.
        if turn.is_some_and(|turn| turn.steps > 0 && turn.losses.at_step == turn.steps) {
            self.mark_unsaved_messages_lost();
        }
    }

    /// Gives a waiting or parked turn to the owner's loop, if the owner admits turns.
    pub(super) fn admit_turn(&mut self) {
        let can_admit =
            self.state.placement.admits_turns() && !self.state.workspace.box_needs_resync;
        if !can_admit || !self.state.is_working() {
            return;
        }

        self.ensure_turn();
        let placement = &mut self.state.placement;
        let Some(turn) = self.state.turn.as_mut().filter(|turn| turn.is_parked()) else {
            return;
        };
        // A run starts at most once in an epoch, which is what lets a loop ignore a repeated order.
        if turn.epoch == placement.epoch {
            placement.fence_loop();
        }
        *turn = Turn {
            phase: TurnPhase::WithLoop,
            epoch: placement.epoch,
            generation: placement.generation,
            ..turn.restarted(turn.run)
        };
    }

    /// The turn, which is begun, parked, if there is none.
    fn ensure_turn(&mut self) -> &mut Turn {
        let state = &mut self.state;
        state
            .turn
            .get_or_insert_with(|| Turn::new(self.fresh_run, state.model.clone(), self.now))
    }

    /// A worker's loop outlives the Gateway, and asks again for the Gateway tool that it was waiting
    /// for. A tool that had begun to act must not run twice, so it gets its result here.
    fn recover_gateway_call(&mut self) {
        let Some(turn) = &mut self.state.turn else {
            return;
        };
        turn.approval = None;
        if turn.open.first().is_some_and(|call| call.started) {
            self.close_first_call(ToolOutcome::Unknown, UNKNOWN_OUTCOME.into());
        }
    }

    /// Tells the user of a turn that did not complete. One that did clears the warning of lost work.
    fn announce(&mut self, ending: &TurnEnding) {
        match (ending.outcome, &ending.error) {
            (TurnOutcome::Failed, Some(error)) => {
                self.notice(
                    NoticeLevel::Error,
                    error.with_cause(format!("The turn failed: {error}")),
                );
            }
            (TurnOutcome::Paused, Some(why)) => {
                let notice = why.with_cause(format!("The turn paused: {why}"));
                self.notice(NoticeLevel::Warning, notice);
            }
            (TurnOutcome::Cancelled, _) => {
                self.notice(NoticeLevel::Info, "The turn was cancelled.")
            }
            _ => self.state.workspace.lost = None,
        }
    }

    /// Adds the turn's row to this change, unless the turn answered no message.
    fn record_ended_turn(&mut self, turn: &Turn, ending: &TurnEnding) {
        let messages = self.state.messages;
        if messages.answered < messages.delivered {
            self.ended_turns.push(EndedTurn {
                first_message: messages.answered + 1,
                last_message: messages.delivered,
                prompt_entry: turn.prompt_entry,
                model: turn.model.clone(),
                ending: ending.clone(),
                cost_micros: turn.cost_micros,
                leaf: self.state.leaf,
                last_entry: self.state.last_entry,
            });
        }
    }

    /// Gives a result to each open call, since its loop will never report one.
    fn close_open_calls(&mut self) {
        let pending_approval = self.state.pending_approval();
        let awaiting_approval = pending_approval.map(|approval| approval.call_id.clone());

        // A loop runs calls in order, so none after the one that awaits approval has begun.
        let mut may_have_begun = true;
        while let Some(turn) = &self.state.turn
            && let Some(call) = turn.open.first()
        {
            let (outcome, text) = if turn.unapproved.contains(&call.id) {
                (ToolOutcome::Cancelled, NOT_APPROVED)
            } else if may_have_begun {
                (ToolOutcome::Unknown, UNKNOWN_OUTCOME)
            } else {
                (ToolOutcome::Cancelled, NOT_REACHED)
            };
            if awaiting_approval.as_ref() == Some(&call.id) {
                may_have_begun = false;
            }
            self.close_first_call(outcome, text.into());
        }
    }
}
