//! A model call: admitted, tried one or more times, and given exactly one result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Append, Draft, OpenCall, Outcome, Scope, SessionState, transcript::check_next};
use crate::{
    Refused,
    entry::{Assistant, Body, EntryId, Flaw, Prefix, Stop},
    placement::Caller,
};

/// What the loop does after a model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Run the calls of the assistant entry at the leaf, and ask again.
    Step,
    Stop,
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    pub scope: Scope,
    pub next: Next,
    pub leaf: EntryId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// A new call: record an attempt and send it.
    Start,
    /// The same call was admitted before, and is still running.
    Running,
    /// No provider is to be called, because this is a repeat or the run stops here.
    Finished(CallResult),
}

/// One request to a provider, stored before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub scope: Scope,
    /// Counts from 1 within the call.
    pub number: u32,
    /// "reply" or "compaction".
    pub purpose: &'static str,
}

/// Whether a new run could get past a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    AsNewTurn,
    Never,
}

impl SessionState {
    /// The model call that awaits its result. Once this no longer gives a call's scope, that call must stop.
    pub fn calling(&self) -> Option<Scope> {
        let turn = self.turn.as_ref().filter(|turn| turn.calling)?;
        Some(Scope {
            seq: turn.inference_ack,
            ..turn.scope()
        })
    }
}

impl Draft {
    /// Commits the batch and, if the run goes on here, delivers the inbox and opens the call.
    pub fn admit_call(
        &mut self,
        caller: Caller,
        scope: &Scope,
        model: &str,
        base_leaf: EntryId,
        appends: Vec<Append>,
    ) -> Result<Admission, Refused> {
        self.state.check_epoch(caller, scope)?;
        if let Some(result) = self.state.last_call.filter(|result| result.scope == *scope) {
            return Ok(Admission::Finished(result));
        } else if self.state.calling() == Some(*scope) {
            return Ok(Admission::Running);
        }
        let turn = self.state.turn_of(caller, scope)?;
        if model != turn.model {
            return Err(Refused::Invalid(
                "that is not the model approved for this turn".into(),
            ));
        }
        check_next(scope.seq, turn.inference_ack)?;
        self.apply(base_leaf, appends)?;
        let draining = self.state.placement.in_barrier();
        let max_steps = self.rules.max_steps;
        let turn = self.turn_mut()?;
        if !turn.open.is_empty() {
            return Err(Refused::NotNow("a tool call has no result".into()));
        }
        turn.inference_ack = scope.seq;
        let next = if turn.cancel_through.is_some() {
            self.end_turn(Outcome::Cancelled, None);
            Next::Stop
        } else if turn.steps >= max_steps {
            let why = format!(
                "it has taken {max_steps} steps (agent.max_steps); send a message to go on"
            );
            self.end_turn(Outcome::Paused, Some(why));
            Next::Stop
        } else if draining {
            self.park();
            Next::Drain
        } else {
            turn.calling = true;
            turn.attempts = 0;
            self.deliver(u64::MAX);
            return Ok(Admission::Start);
        };
        Ok(Admission::Finished(self.result(scope, next)))
    }

    /// Records a provider request that is about to be sent, and gives its number.
    pub fn record_attempt(&mut self, scope: &Scope, purpose: &'static str) -> Result<u32, Refused> {
        self.check_calling(scope)?;
        let turn = self.turn_mut()?;
        turn.attempts += 1;
        let number = turn.attempts;
        self.attempts.push(Attempt {
            scope: *scope,
            number,
            purpose,
        });
        Ok(number)
    }

    /// Appends a summary, from which later requests start.
    pub fn compact(&mut self, scope: &Scope, text: String) -> Result<(), Refused> {
        self.check_calling(scope)?;
        self.state.summary = self.append(Body::Summary { text });
        Ok(())
    }

    /// Stores the reply with the call's result. A reply that asks for nothing more ends the turn.
    pub fn finish_call(
        &mut self,
        scope: &Scope,
        reply: impl Into<Arc<Assistant>>,
        prefix: &Prefix,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        let reply = reply.into();
        let open: Vec<_> = (reply.calls.iter())
            .map(|call| OpenCall {
                id: call.id.clone(),
                tool: call.name.clone(),
                on_gateway: prefix.runs_on_gateway(&call.name),
                started: false,
            })
            .collect();
        let ending = match reply.stop {
            _ if !open.is_empty() => None,
            Stop::Pause => None,
            Stop::End | Stop::ToolUse => Some((Outcome::Completed, None)),
            Stop::Length => Some((
                Outcome::Paused,
                Some("the reply hit the output limit; send a message to go on"),
            )),
            Stop::Refusal => Some((Outcome::Failed, Some("the model refused the request"))),
        };
        if reply.stop == Stop::Length {
            self.note("Your last reply hit the output limit, and no tool call in it ran. Work in smaller pieces.");
        }
        let entry = self.append(Body::Assistant(reply));
        let turn = self.turn_mut()?;
        turn.calling = false;
        turn.retries = 0;
        turn.calls_entry = entry;
        turn.open = open;
        turn.steps += 1;
        let Some((outcome, error)) = ending else {
            return Ok(self.result(scope, Next::Step));
        };
        self.end_turn(outcome, error.map(String::from));
        Ok(self.result(scope, Next::Stop))
    }

    /// Stores a reply that is no answer, and ends its run without completing the turn.
    ///
    /// Where the model can do better, it is told what was wrong, since the same request would often get the same reply.
    pub fn finish_flawed_call(
        &mut self,
        scope: &Scope,
        reply: Arc<Assistant>,
        flaw: &Flaw,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        self.append(Body::Assistant(reply));
        let turn = self.turn_mut()?;
        turn.calling = false;
        turn.steps += 1;
        match flaw {
            Flaw::Refused { .. } => self.end_turn(Outcome::Failed, Some(flaw.to_string())),
            Flaw::UnknownEnd { .. } => self.end_turn(
                Outcome::Paused,
                Some(format!("{flaw}; send a message to go on")),
            ),
            Flaw::Empty { .. }
            | Flaw::OnlyReasoning
            | Flaw::MissingCall { .. }
            | Flaw::CallAsText => {
                self.note(format!(
                    "Your last reply could not be used: {flaw}. Go on with a proper tool call, or give your answer \
                    in plain text."
                ));
                self.retry(flaw.to_string());
            }
        }
        Ok(self.result(scope, Next::Stop))
    }

    /// Gives the call its result when there is no reply, and fails the run.
    pub fn fail_call(
        &mut self,
        scope: &Scope,
        error: String,
        retry: Retry,
    ) -> Result<CallResult, Refused> {
        self.check_calling(scope)?;
        match retry {
            Retry::AsNewTurn => self.retry(error),
            Retry::Never => self.end_turn(Outcome::Failed, Some(error)),
        }
        Ok(self.result(scope, Next::Stop))
    }

    /// Ends a call that its loop no longer wants. Safe to repeat.
    pub fn cancel_call(&mut self, caller: Caller, scope: &Scope) -> Result<(), Refused> {
        self.state.check_epoch(caller, scope)?;
        if self.state.calling() == Some(*scope) {
            self.fail_call(
                scope,
                "its loop cancelled the model call".into(),
                Retry::AsNewTurn,
            )?;
        }
        Ok(())
    }

    fn check_calling(&self, scope: &Scope) -> Result<(), Refused> {
        if self.state.calling() == Some(*scope) {
            Ok(())
        } else {
            Err(Refused::Fenced)
        }
    }

    fn result(&mut self, scope: &Scope, next: Next) -> CallResult {
        *self.state.last_call.insert(CallResult {
            scope: *scope,
            next,
            leaf: self.state.leaf,
        })
    }
}
