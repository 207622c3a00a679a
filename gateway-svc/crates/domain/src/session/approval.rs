//! Asking the operator before a call acts. An approval covers one call, and ends with its run, or with a move.

use serde::{Deserialize, Serialize};

use super::{Draft, Scope, SessionState};
use crate::{Refused, placement::Caller};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// Never used twice in a session, so an answer cannot land on a later question.
    pub id: u64,
    pub call_id: String,
    pub tool: String,
    pub summary: String,
    pub decision: Option<Decision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approved,
    Denied,
    /// The turn was cancelled or moved first.
    Withdrawn,
}

impl SessionState {
    pub fn pending_approval(&self) -> Option<&Approval> {
        let approval = self.turn.as_ref()?.approval.as_ref()?;
        self.decision(approval.id).is_none().then_some(approval)
    }

    /// The answer to an approval, or `None` while it is awaited.
    pub fn decision(&self, id: u64) -> Option<Decision> {
        let approval = self
            .turn
            .as_ref()
            .and_then(|turn| turn.approval.as_ref())
            .filter(|approval| approval.id == id);
        match approval {
            Some(approval) if !self.placement.in_barrier() => approval.decision,
            _ => Some(Decision::Withdrawn),
        }
    }
}

impl Draft {
    /// Asks about an open call, and gives the approval's id.
    pub fn ask(
        &mut self,
        caller: Caller,
        scope: &Scope,
        call_id: &str,
        summary: String,
    ) -> Result<u64, Refused> {
        let id = self.state.version + 1;
        let turn = self.state.turn_of(caller, scope)?;
        let call = turn
            .open
            .iter()
            .find(|call| call.id == call_id && turn.cancel_through.is_none());
        let tool = call.ok_or(Refused::Fenced)?.tool.clone();
        let turn = self.turn_mut()?;
        turn.approval = Some(Approval {
            id,
            call_id: call_id.into(),
            tool,
            summary,
            decision: None,
        });
        turn.unapproved.retain(|asked| asked != call_id);
        turn.unapproved.push(call_id.into());
        Ok(id)
    }

    /// Answers the pending approval, which must be `id` if that is given.
    pub fn decide(&mut self, id: Option<u64>, decision: Decision) -> Result<Approval, Refused> {
        let pending = self.state.pending_approval().map(|approval| approval.id);
        let approval = self
            .state
            .turn
            .as_mut()
            .and_then(|turn| turn.approval.as_mut())
            .filter(|approval| {
                let repeat = id == Some(approval.id) && approval.decision == Some(decision);
                repeat || pending.is_some() && id.is_none_or(|id| id == approval.id)
            });
        let which = if id.is_some() {
            "that approval is no longer"
        } else {
            "no approval is"
        };
        let approval =
            approval.ok_or_else(|| Refused::NotNow(format!("{which} pending in this session")))?;
        approval.decision = Some(decision);
        let approval = approval.clone();
        if decision == Decision::Approved {
            self.turn_mut()?
                .unapproved
                .retain(|asked| *asked != approval.call_id);
        }
        self.state.active_at = self.now;
        Ok(approval)
    }
}
