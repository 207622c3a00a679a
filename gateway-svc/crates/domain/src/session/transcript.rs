//! What a loop may add to the transcript. Each write checks the epoch, then for a duplicate, then the leaf.

use crate::{Epoch, Generation};
use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};

use super::{Draft, SessionState, Turn};
use crate::{
    Refused,
    entry::{Body, EntryId, Image, ToolOutcome, ToolResult},
    placement::Caller,
};

/// An operation's identity within its session and stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    #[serde(rename = "revision")]
    pub generation: Generation,
    pub run: RunId,
    pub epoch: Epoch,
    pub seq: u64,
}

/// A tool call's result, which is all that a loop may add. The model trusts notes, so only the Gateway writes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Append {
    pub call_id: String,
    pub outcome: ToolOutcome,
    pub text: String,
    pub images: Vec<Image>,
}

/// Where a call of a Gateway tool stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayCall {
    /// It is next in line, in this assistant entry.
    Open { entry: EntryId, started: bool },
    /// It is not open, so its result is stored already, or there is no such call.
    Closed { leaf: EntryId },
}

impl Turn {
    /// The run's scope, with no operation named.
    pub fn scope(&self) -> Scope {
        Scope {
            generation: self.generation,
            run: self.run,
            epoch: self.epoch,
            seq: 0,
        }
    }
}

impl SessionState {
    /// The turn, if some loop has it under this scope.
    pub fn running(&self, scope: &Scope) -> Option<&Turn> {
        self.turn
            .as_ref()
            .filter(|turn| !turn.parked && turn.scope() == Scope { seq: 0, ..*scope })
    }

    /// The turn, if this caller has it under this scope.
    pub fn turn_of(&self, caller: Caller, scope: &Scope) -> Result<&Turn, Refused> {
        self.check_epoch(caller, scope)?;
        self.running(scope).ok_or(Refused::Fenced)
    }

    pub fn gateway_call(
        &self,
        caller: Caller,
        scope: &Scope,
        call_id: &str,
    ) -> Result<GatewayCall, Refused> {
        let turn = self.turn_of(caller, scope)?;
        match turn
            .open
            .iter()
            .enumerate()
            .find(|(_, call)| call.id == call_id)
        {
            None => Ok(GatewayCall::Closed { leaf: self.leaf }),
            Some((_, call)) if !call.on_gateway => Err(Refused::Invalid(
                "that tool does not run on the Gateway".into(),
            )),
            Some((0, call)) => Ok(GatewayCall::Open {
                entry: turn.calls_entry,
                started: call.started,
            }),
            Some(_) => Err(Refused::NotNow(
                "commit the results of earlier calls first".into(),
            )),
        }
    }

    pub(super) fn check_epoch(&self, caller: Caller, scope: &Scope) -> Result<(), Refused> {
        let owns = self.placement.writer() == Some(caller) && self.placement.epoch == scope.epoch;
        if owns { Ok(()) } else { Err(Refused::Fenced) }
    }
}

impl Draft {
    /// Stores a batch once, and gives the leaf after it.
    pub fn commit(
        &mut self,
        caller: Caller,
        scope: &Scope,
        base_leaf: EntryId,
        appends: Vec<Append>,
    ) -> Result<EntryId, Refused> {
        let (acked, leaf) = self.state.turn_of(caller, scope)?.transcript_ack;
        if scope.seq == acked && acked > 0 {
            return Ok(leaf);
        }
        check_next(scope.seq, acked)?;
        self.apply(base_leaf, appends)?;
        let leaf = self.state.leaf;
        self.turn_mut()?.transcript_ack = (scope.seq, leaf);
        Ok(leaf)
    }

    /// Records that a Gateway tool is about to act. Refused if it already has, or if the turn is being stopped.
    pub fn start_gateway_call(
        &mut self,
        caller: Caller,
        scope: &Scope,
        call_id: &str,
    ) -> Result<(), Refused> {
        let fresh = matches!(
            self.state.gateway_call(caller, scope, call_id)?,
            GatewayCall::Open { started: false, .. }
        );
        let turn = self.turn_mut()?;
        let call = turn
            .open
            .first_mut()
            .filter(|_| fresh && turn.cancel_through.is_none());
        call.ok_or_else(|| Refused::NotNow("the call is no longer wanted".into()))?
            .started = true;
        Ok(())
    }

    /// Stores a Gateway tool's result, if the call still lacks one, and gives the leaf.
    pub fn finish_gateway_call(
        &mut self,
        caller: Caller,
        scope: &Scope,
        call_id: &str,
        outcome: ToolOutcome,
        text: String,
    ) -> Result<EntryId, Refused> {
        if let GatewayCall::Open { .. } = self.state.gateway_call(caller, scope, call_id)? {
            self.close_first_call(outcome, text);
        }
        Ok(self.state.leaf)
    }

    pub(super) fn turn_mut(&mut self) -> Result<&mut Turn, Refused> {
        self.state.turn.as_mut().ok_or(Refused::Fenced)
    }

    pub(super) fn apply(
        &mut self,
        base_leaf: EntryId,
        appends: Vec<Append>,
    ) -> Result<(), Refused> {
        if self.turn_mut()?.calling {
            return Err(Refused::NotNow("a model call is running".into()));
        } else if base_leaf != self.state.leaf {
            return Err(Refused::NotNow(format!(
                "the leaf is {}, not {base_leaf}",
                self.state.leaf
            )));
        }
        for Append {
            call_id,
            outcome,
            text,
            images,
        } in appends
        {
            let open = &self.turn_mut()?.open;
            let index = open.iter().position(|call| call.id == call_id);
            let index = index
                .ok_or_else(|| Refused::NotNow("a result matches no open tool call".into()))?;
            let call = &open[index];
            if call.started || call.on_gateway && outcome == ToolOutcome::Ok {
                return Err(Refused::NotNow(
                    "only the Gateway reports on its own tools".into(),
                ));
            }
            self.close_call(index, outcome, text, images);
        }
        Ok(())
    }

    pub(super) fn close_first_call(&mut self, outcome: ToolOutcome, text: String) {
        self.close_call(0, outcome, text, Vec::new());
    }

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
        self.append(Body::ToolResult(ToolResult {
            call_id: call.id,
            tool: call.tool,
            outcome,
            text,
            images,
        }));
    }
}

pub(super) fn check_next(seq: u64, acked: u64) -> Result<(), Refused> {
    if seq == acked + 1 {
        return Ok(());
    }
    Err(Refused::NotNow(format!(
        "the next sequence number is {}, not {seq}",
        acked + 1
    )))
}
