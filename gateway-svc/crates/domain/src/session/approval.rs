//! Asking the operator before a tool call acts.
//!
//! An approval covers one call. It ends with its run, or when a move stops admitting turns.

use super::{Approval, ApprovalDecision, Draft, RunScope, SessionState};
use crate::{Refused, placement::Caller};

impl SessionState {
    /// The approval that waits for the operator's answer, if one does.
    pub fn pending_approval(&self) -> Option<&Approval> {
        self.approval()
            .filter(|approval| self.decision(approval.id).is_none())
    }

    /// The answer to an approval, or `None` while it is awaited.
    pub fn decision(&self, id: u64) -> Option<ApprovalDecision> {
        match self.approval() {
            Some(approval) if approval.id == id && !self.placement.is_in_barrier() => {
                approval.decision
            }
            _ => Some(ApprovalDecision::Withdrawn),
        }
    }

    fn approval(&self) -> Option<&Approval> {
        self.turn.as_ref()?.approval.as_ref()
    }

    /// Whether this answer is for the pending approval, or repeats the one that was just given.
    fn accepts_decision(&self, id: Option<u64>, decision: ApprovalDecision) -> bool {
        let Some(approval) = self.approval() else {
            return false;
        };
        let is_pending = self.pending_approval().is_some();
        match id {
            None => is_pending,
            Some(id) => id == approval.id && (is_pending || approval.decision == Some(decision)),
        }
    }
}

impl Draft {
    /// Asks about an open call, and gives the approval's id.
    pub fn ask(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        call_id: &str,
        summary: String,
    ) -> Result<u64, Refused> {
        let turn = self.state.turn_of(caller, scope)?;
        if turn.is_cancelling() {
            return Err(Refused::Fenced);
        }
        let call = turn.open.iter().find(|call| call.id == call_id);
        let tool = call.ok_or(Refused::Fenced)?.tool.clone();

        // The id is the version that this change will have, which no other change has.
        let id = self.state.version + 1;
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

    /// Answers the pending approval, which must be `id` if that is given. With an `id` it is safe to
    /// repeat.
    pub fn decide(
        &mut self,
        id: Option<u64>,
        decision: ApprovalDecision,
    ) -> Result<Approval, Refused> {
        if !self.state.accepts_decision(id, decision) {
            return Err(not_pending(id));
        }

        let turn = self.turn_mut()?;
        let approval = turn.approval.as_mut().ok_or_else(|| not_pending(id))?;
        approval.decision = Some(decision);
        let approval = approval.clone();
        if decision == ApprovalDecision::Approved {
            turn.unapproved.retain(|asked| *asked != approval.call_id);
        }

        self.state.active_at = self.now;
        Ok(approval)
    }
}

fn not_pending(id: Option<u64>) -> Refused {
    let message = match id {
        Some(_) => "that approval is no longer pending in this session",
        None => "no approval is pending in this session",
    };
    Refused::NotNow(message.into())
}
