//! A helper: a conversation of its own inside a turn, whose last reply answers a `task` call.
//!
//! The helper's entries are a branch with its own root. While it works, the session's leaf and the
//! turn's open calls are the helper's, and the agent's wait in a [`HelperFrame`]. So a move, a retry
//! or a restart treats a helper as it treats any turn.

use std::{mem, sync::Arc};

use gateway_text::shorten;

use super::{Draft, FactSheet, OpenCall, RunScope, SessionState, TurnEnding, TurnOutcome};
use crate::{
    Refused,
    entry::{EntryBody, EntryId, ToolOutcome},
    placement::Caller,
};

/// The most of a helper's report that goes into the agent's context.
const MAX_REPORT_BYTES: usize = 32 << 10;

const INTRODUCTION: &str = "You are a helper. The next message is not from the user, but from the \
    agent that works for them, and that waits for you. Do what it asks and no more: do not commit \
    unless it says so, and do not use task. Nobody can answer a question. Your last reply is all \
    that the agent sees, so put your findings in it, with exact paths and names.";
const CUT_SHORT: &str = "The helper was stopped before it could report. What it did to files \
    stays, so look at the state before you repeat the task.";
const NOT_REACHED: &str = "Not run, because the turn was stopped first.";

/// The agent's own place in the turn, which it returns to when its helper has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct HelperFrame {
    /// The agent's leaf.
    pub leaf: EntryId,
    /// The reply that made the `task` call.
    pub calls_entry: EntryId,
    /// That call, and those after it, none of which has begun.
    pub open: Vec<OpenCall>,
    /// The facts that the agent has been told.
    pub facts_told: Arc<FactSheet>,
    /// The folders whose instructions it has been told.
    pub instructions_told: Vec<String>,
    /// The model notes that wait for it.
    pub notes: Vec<String>,
}

impl SessionState {
    /// Whether a helper is at work.
    pub fn has_helper(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.helper.is_some())
    }

    /// Whether a helper has been started, and its loop has yet to get a reply for it.
    pub fn is_helper_starting(&self) -> bool {
        let turn = self.turn.as_ref();
        turn.is_some_and(|turn| turn.helper.is_some() && turn.calls_entry == EntryId::NONE)
    }
}

impl Draft {
    /// Starts a helper for the first open call, and gives the leaf of its conversation.
    pub fn start_helper(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        call_id: &str,
        prompt: String,
    ) -> Result<EntryId, Refused> {
        if self.state.has_helper() {
            return Err(Refused::NotNow("a helper cannot start another".into()));
        }
        self.start_gateway_call(caller, scope, call_id)?;

        let state = &mut self.state;
        let turn = state.turn.as_mut().ok_or(Refused::Fenced)?;
        turn.helper = Some(HelperFrame {
            leaf: mem::take(&mut state.leaf),
            calls_entry: mem::take(&mut turn.calls_entry),
            open: mem::take(&mut turn.open),
            facts_told: state.facts.told.clone(),
            instructions_told: mem::take(&mut state.instructions_told),
            notes: mem::take(&mut state.notes),
        });
        state.facts.forget();

        self.tell_facts();
        self.append(EntryBody::ModelNote {
            text: INTRODUCTION.into(),
        });
        Ok(self.append(EntryBody::User {
            text: prompt,
            images: Vec::new(),
        }))
    }

    /// Answers the `task` call with the helper's last reply. The calls after it are open again.
    pub(super) fn finish_helper(&mut self, last_reply: &str, ending: &TurnEnding) {
        let report = shorten(last_reply, MAX_REPORT_BYTES).into_owned();
        self.return_from_helper();
        if ending.outcome == TurnOutcome::Completed {
            self.close_first_call(ToolOutcome::Ok, report);
        } else {
            let text =
                format!("The helper's report was cut off, or its model refused.\n\n{report}");
            self.close_first_call(ToolOutcome::Error, text);
        }
    }

    /// Ends the helper, if there is one, because its turn is ending. It must have no open call.
    pub(super) fn stop_helper(&mut self) {
        if !self.state.has_helper() {
            return;
        }
        self.return_from_helper();
        self.close_first_call(ToolOutcome::Cancelled, CUT_SHORT.into());
        while self.state.turn.iter().any(|turn| !turn.open.is_empty()) {
            self.close_first_call(ToolOutcome::Cancelled, NOT_REACHED.into());
        }
    }

    fn return_from_helper(&mut self) {
        let state = &mut self.state;
        let Some(turn) = &mut state.turn else { return };
        let Some(frame) = turn.helper.take() else {
            return;
        };
        turn.calls_entry = frame.calls_entry;
        turn.open = frame.open;
        state.leaf = frame.leaf;
        state.notes = frame.notes;
        state.instructions_told = frame.instructions_told;
        state.facts.rewind_to(frame.facts_told);
    }
}
