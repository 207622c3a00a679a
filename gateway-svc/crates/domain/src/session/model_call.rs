//! A model call: admitted once, tried one or more times, and given exactly one result.

use std::sync::Arc;

use super::{
    Admission, CallAttempt, CallPurpose, CallResult, Draft, LoopDirective, OpenCall,
    ReportedResult, RetryMode, RunScope, SessionState, TurnEnding, TurnOutcome, TurnPhase,
    transcript::check_next_seq,
};
use crate::{
    Refused,
    advice::Problem,
    entry::{Assistant, EntryBody, EntryId, Flaw, Prefix, ReplyStop, ToolCall},
    placement::Caller,
};

const HIT_OUTPUT_LIMIT: &str = "Your last reply hit the output limit, and no tool call in it ran. \
    Work in smaller pieces.";

impl SessionState {
    /// The model call that awaits its result. A call must stop once this no longer gives its scope.
    pub fn calling(&self) -> Option<RunScope> {
        let turn = self.turn.as_ref()?;
        match turn.phase {
            TurnPhase::CallingModel => Some(turn.scope().with_seq(turn.inference_ack)),
            TurnPhase::Parked | TurnPhase::WithLoop => None,
        }
    }
}

impl Draft {
    /// Stores the tool results that came with a loop's request. Then, if the run goes on here, it
    /// delivers the inbox and opens the call. Safe to repeat.
    pub fn admit_call(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        model: &str,
        base_leaf: EntryId,
        appends: Vec<ReportedResult>,
    ) -> Result<Admission, Refused> {
        self.state.check_epoch(caller, scope)?;
        if let Some(result) = self.state.last_call
            && result.scope == *scope
        {
            return Ok(Admission::Finished(result));
        }
        if self.state.calling() == Some(*scope) {
            return Ok(Admission::Running);
        }

        let turn = self.state.turn_of(caller, scope)?;
        if model != turn.model {
            return Err(Refused::Invalid(
                "that is not the model approved for this turn".into(),
            ));
        }
        check_next_seq(scope.seq, turn.inference_ack)?;
        self.close_reported_calls(base_leaf, appends)?;

        let turn = self.turn_mut()?;
        if !turn.open.is_empty() {
            return Err(Refused::NotNow("a tool call has no result".into()));
        }
        turn.inference_ack = scope.seq;

        if let Some(next) = self.stop_run_if_due() {
            return Ok(Admission::Finished(self.record_result(scope, next)));
        }
        let turn = self.turn_mut()?;
        turn.phase = TurnPhase::CallingModel;
        turn.attempts = 0;
        self.tell_facts();
        self.deliver_all();
        Ok(Admission::Start)
    }

    /// Records a provider request that is about to be sent, and gives its number.
    pub fn record_attempt(
        &mut self,
        scope: &RunScope,
        purpose: CallPurpose,
    ) -> Result<u32, Refused> {
        self.check_wanted(scope)?;
        let attempts = match (&mut self.state.turn, &mut self.state.compaction) {
            (Some(turn), _) => &mut turn.attempts,
            (None, Some(compaction)) => &mut compaction.attempts,
            (None, None) => return Err(Refused::Fenced),
        };
        *attempts += 1;
        let number = *attempts;
        self.attempts.push(CallAttempt {
            scope: *scope,
            number,
            purpose,
        });
        Ok(number)
    }

    /// Stores the reply with the call's result. A reply that asks for nothing more ends the turn,
    /// or the helper that made it.
    pub fn finish_call(
        &mut self,
        scope: &RunScope,
        reply: impl Into<Arc<Assistant>>,
        prefix: &Prefix,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        let reply = reply.into();
        let open = reply
            .calls
            .iter()
            .map(|call| open_call(call, prefix))
            .collect();
        let ending = ending_after(&reply);
        if reply.stop == ReplyStop::Length {
            self.note_on_reply(HIT_OUTPUT_LIMIT);
        }

        let entry = self.append_reply(reply.clone())?;
        let turn = self.turn_mut()?;
        turn.retries = 0;
        turn.calls_entry = entry;
        turn.open = open;

        let Some(ending) = ending else {
            return Ok(self.record_result(scope, LoopDirective::Step));
        };
        if self.state.has_helper() {
            self.finish_helper(&reply.text, &ending);
            return Ok(self.record_result(scope, LoopDirective::Step));
        }
        self.end_turn(ending.outcome, ending.error);
        Ok(self.record_result(scope, LoopDirective::Stop))
    }

    /// Stores a reply that is no answer, and ends its run without completing the turn.
    ///
    /// Where the model can do better, it is told what was wrong, since the same request would often
    /// get the same reply.
    pub fn finish_flawed_call(
        &mut self,
        scope: &RunScope,
        reply: Arc<Assistant>,
        flaw: &Flaw,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        self.append_reply(reply)?;

        match flaw {
            Flaw::Refused { .. } => {
                self.end_turn(TurnOutcome::Failed, Some(flaw.to_string().into()))
            }
            Flaw::UnknownEnd { .. } => {
                let why = format!("{flaw}; send a message to go on");
                self.end_turn(TurnOutcome::Paused, Some(why.into()));
            }
            Flaw::Empty { .. }
            | Flaw::OnlyReasoning
            | Flaw::MissingCall { .. }
            | Flaw::CallAsText => {
                self.note_on_reply(format!(
                    "Your last reply could not be used: {flaw}. Go on with a proper tool call, or \
                    give your answer in plain text."
                ));
                self.retry(flaw.to_string().into());
            }
        }
        Ok(self.record_result(scope, LoopDirective::Stop))
    }

    /// Gives the call its result when there is no reply, and fails the run.
    pub fn fail_call(
        &mut self,
        scope: &RunScope,
        error: Problem,
        retry: RetryMode,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        match retry {
            RetryMode::AsNewRun => self.retry(error),
            RetryMode::Never => self.end_turn(TurnOutcome::Failed, Some(error)),
            RetryMode::Pause => self.end_turn(TurnOutcome::Paused, Some(error)),
        }
        Ok(self.record_result(scope, LoopDirective::Stop))
    }

    /// Ends a call that its loop no longer wants. Safe to repeat.
    pub fn cancel_call(&mut self, caller: Caller, scope: &RunScope) -> Result<(), Refused> {
        self.state.check_epoch(caller, scope)?;
        if self.state.calling() == Some(*scope) {
            let error = "its loop cancelled the model call".into();
            self.fail_call(scope, error, RetryMode::AsNewRun)?;
        }
        Ok(())
    }

    /// Ends or parks a run that may take no further step here, and gives what to tell its loop.
    fn stop_run_if_due(&mut self) -> Option<LoopDirective> {
        let turn = self.state.turn.as_ref()?;
        let max_steps = self.limits.max_steps;

        if turn.is_cancelling() {
            self.end_turn(TurnOutcome::Cancelled, None);
            Some(LoopDirective::Stop)
        } else if turn.steps >= max_steps {
            let why = format!(
                "it has taken {max_steps} steps (agent.max_steps); send a message to go on"
            );
            self.end_turn(TurnOutcome::Paused, Some(why.into()));
            Some(LoopDirective::Stop)
        } else if self.state.placement.is_in_barrier() {
            self.park();
            Some(LoopDirective::Drain)
        } else {
            None
        }
    }

    /// Appends a reply, which counts as a step and hands the run back to its loop.
    fn append_reply(&mut self, reply: Arc<Assistant>) -> Result<EntryId, Refused> {
        let entry = self.append(EntryBody::Assistant(reply));
        let turn = self.turn_mut()?;
        turn.phase = TurnPhase::WithLoop;
        turn.steps += 1;
        Ok(entry)
    }

    fn check_calling(&self, scope: &RunScope) -> Result<(), Refused> {
        if self.state.calling() == Some(*scope) {
            Ok(())
        } else {
            Err(Refused::Fenced)
        }
    }

    fn record_result(&mut self, scope: &RunScope, next: LoopDirective) -> CallResult {
        let result = CallResult {
            scope: *scope,
            next,
            leaf: self.state.leaf,
        };
        self.state.last_call = Some(result);
        result
    }
}

fn open_call(call: &ToolCall, prefix: &Prefix) -> OpenCall {
    OpenCall {
        id: call.id.clone(),
        tool: call.name.clone(),
        on_gateway: prefix.runs_on_gateway(&call.name),
        started: false,
    }
}

/// How a reply ends its turn, or `None` if the turn goes on.
fn ending_after(reply: &Assistant) -> Option<TurnEnding> {
    if !reply.calls.is_empty() {
        return None;
    }
    match reply.stop {
        ReplyStop::Pause => None,
        ReplyStop::End | ReplyStop::ToolUse => Some(TurnEnding {
            outcome: TurnOutcome::Completed,
            error: None,
        }),
        ReplyStop::Length => Some(TurnEnding {
            outcome: TurnOutcome::Paused,
            error: Some("the reply hit the output limit; send a message to go on".into()),
        }),
        ReplyStop::Refusal => Some(TurnEnding {
            outcome: TurnOutcome::Failed,
            error: Some("the model refused the request".into()),
        }),
    }
}
