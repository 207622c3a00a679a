//! Storing the results of tool calls, from the loop and from the Gateway's own tools.
//!
//! A loop's write is checked first for its epoch, then for being a repeat, and then for its leaf.

use super::{Draft, FolderInstructions, RunScope, SessionState, TranscriptAck, Turn, TurnPhase};
use crate::{
    Refused,
    entry::{EntryBody, EntryId, Image, ToolOutcome, ToolResult},
    placement::Caller,
};

/// A tool call's result, which is all that a loop may add to the transcript. The model trusts notes,
/// so only the Gateway writes those.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportedResult {
    /// Must name an open call.
    pub call_id: String,
    /// How the call ended.
    pub outcome: ToolOutcome,
    /// The tool's output, or why there is none.
    pub text: String,
    /// Pictures that the tool read for the model.
    pub images: Vec<Image>,
    /// Those of the folders that the call worked in.
    pub instructions: Vec<FolderInstructions>,
}

/// Where a call of a Gateway tool stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayCall {
    /// The call is the next in line.
    Open {
        /// The assistant entry that holds its arguments.
        entry: EntryId,
        /// Whether the tool has begun to act.
        started: bool,
    },
    /// The call's result is stored already, or there is no such call.
    Closed {
        /// The session's leaf.
        leaf: EntryId,
    },
}

impl SessionState {
    /// The turn, if some loop has it under this scope.
    pub fn running(&self, scope: &RunScope) -> Option<&Turn> {
        self.turn
            .as_ref()
            .filter(|turn| !turn.is_parked() && turn.scope() == scope.of_run())
    }

    /// The turn, if this caller has it under this scope.
    pub fn turn_of(&self, caller: Caller, scope: &RunScope) -> Result<&Turn, Refused> {
        self.check_epoch(caller, scope)?;
        self.running(scope).ok_or(Refused::Fenced)
    }

    /// Where a call stands that a loop asks the Gateway to run. Refused if the call is for one of the
    /// loop's own tools, or is not the next in line.
    pub fn gateway_call(
        &self,
        caller: Caller,
        scope: &RunScope,
        call_id: &str,
    ) -> Result<GatewayCall, Refused> {
        let turn = self.turn_of(caller, scope)?;
        let Some(index) = turn.open.iter().position(|call| call.id == call_id) else {
            return Ok(GatewayCall::Closed { leaf: self.leaf });
        };

        let call = &turn.open[index];
        if !call.on_gateway {
            return Err(Refused::Invalid(
                "that tool does not run on the Gateway".into(),
            ));
        }
        if index > 0 {
            return Err(Refused::NotNow(
                "commit the results of earlier calls first".into(),
            ));
        }
        Ok(GatewayCall::Open {
            entry: turn.calls_entry,
            started: call.started,
        })
    }

    /// Refuses a caller that may not write now, or that speaks for another epoch.
    pub(super) fn check_epoch(&self, caller: Caller, scope: &RunScope) -> Result<(), Refused> {
        if self.placement.writer() == Some(caller) && self.placement.epoch == scope.epoch {
            Ok(())
        } else {
            Err(Refused::Fenced)
        }
    }
}

impl Draft {
    /// Stores a batch of tool results once, and gives the leaf after it. Safe to repeat.
    pub fn append_results(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        base_leaf: EntryId,
        appends: Vec<ReportedResult>,
    ) -> Result<EntryId, Refused> {
        let last = self.state.turn_of(caller, scope)?.transcript_ack;
        if last.seq > 0 && scope.seq == last.seq {
            return Ok(last.leaf);
        }
        check_next_seq(scope.seq, last.seq)?;

        self.close_reported_calls(base_leaf, appends)?;
        let leaf = self.state.leaf;
        self.turn_mut()?.transcript_ack = TranscriptAck {
            seq: scope.seq,
            leaf,
        };
        Ok(leaf)
    }

    /// Records that a Gateway tool is about to act. Refused if it already has, or if the turn is
    /// being cancelled.
    pub fn start_gateway_call(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        call_id: &str,
    ) -> Result<(), Refused> {
        let call = self.state.gateway_call(caller, scope, call_id)?;
        let is_unstarted = matches!(call, GatewayCall::Open { started: false, .. });
        let turn = self.turn_mut()?;
        if !is_unstarted || turn.is_cancelling() {
            return Err(Refused::NotNow("the call is no longer wanted".into()));
        }

        // A call is only `Open` while it is the first.
        turn.open[0].started = true;
        Ok(())
    }

    /// Stores a Gateway tool's result, if the call still lacks one, and gives the leaf.
    pub fn finish_gateway_call(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        result: ReportedResult,
    ) -> Result<EntryId, Refused> {
        if let GatewayCall::Open { .. } = self.state.gateway_call(caller, scope, &result.call_id)? {
            self.close_call(0, result.outcome, result.text, result.images);
        }
        Ok(self.state.leaf)
    }

    pub(super) fn turn_mut(&mut self) -> Result<&mut Turn, Refused> {
        self.state.turn.as_mut().ok_or(Refused::Fenced)
    }

    /// Appends a loop's tool results, if the loop has seen the transcript up to the present leaf.
    pub(super) fn close_reported_calls(
        &mut self,
        base_leaf: EntryId,
        appends: Vec<ReportedResult>,
    ) -> Result<(), Refused> {
        if self.turn_mut()?.phase == TurnPhase::CallingModel {
            return Err(Refused::NotNow("a model call is running".into()));
        }
        let leaf = self.state.leaf;
        if base_leaf != leaf {
            return Err(Refused::NotNow(
                format!("the leaf is {leaf}, not {base_leaf}").into(),
            ));
        }

        for append in appends {
            self.append_result(append)?;
        }
        Ok(())
    }

    pub(super) fn close_first_call(&mut self, outcome: ToolOutcome, text: String) {
        self.close_call(0, outcome, text, Vec::new());
    }

    fn append_result(&mut self, mut append: ReportedResult) -> Result<(), Refused> {
        let open = &self.turn_mut()?.open;
        let Some(index) = open.iter().position(|call| call.id == append.call_id) else {
            return Err(Refused::NotNow("a result matches no open tool call".into()));
        };

        // A loop may give up on a Gateway tool that has not begun, but may not speak for what one did.
        let call = &open[index];
        let claims_gateway_success = call.on_gateway && append.outcome == ToolOutcome::Ok;
        if call.started || claims_gateway_success {
            return Err(Refused::NotNow(
                "only the Gateway reports on its own tools".into(),
            ));
        }

        self.turn_mut()?.worker_restarts = 0;
        self.add_new_instructions(&mut append.text, append.instructions);
        self.close_call(index, append.outcome, append.text, append.images);
        Ok(())
    }

    /// Gives the open call at this index its result, and forgets any approval that it asked for.
    fn close_call(&mut self, index: usize, outcome: ToolOutcome, text: String, images: Vec<Image>) {
        let Some(turn) = self
            .state
            .turn
            .as_mut()
            .filter(|turn| index < turn.open.len())
        else {
            return;
        };
        let call = turn.open.remove(index);
        turn.approval
            .take_if(|approval| approval.call_id == call.id);
        turn.unapproved.retain(|asked| *asked != call.id);

        self.append(EntryBody::ToolResult(ToolResult {
            call_id: call.id,
            tool: call.tool,
            outcome,
            text,
            images,
        }));
    }
}

/// Refuses a sequence number that does not follow the last one stored.
pub(super) fn check_next_seq(seq: u64, last: u64) -> Result<(), Refused> {
    let expected = last + 1;
    if seq == expected {
        return Ok(());
    }
    Err(Refused::NotNow(
        format!("the next sequence number is {expected}, not {seq}").into(),
    ))
}
