//! Waiting for the operator to approve a tool call.

use gateway_domain::{
    placement::Caller,
    session::{ApprovalDecision, RunScope},
};

use crate::{Error, Session};

const DENIED: &str = "The user denied this, so it did not run. Do not try it another way.";
const WITHDRAWN: &str = "This did not run: the request for approval was withdrawn unanswered. \
    If it is still needed, make the call again.";

impl Session {
    /// Asks the operator about an open call, and waits for the answer. If the call may not run, the
    /// error is what to tell the model.
    pub async fn approve(
        &self,
        caller: Caller,
        scope: &RunScope,
        call_id: &str,
        summary: &str,
    ) -> Result<(), String> {
        let asked = self.change("approval.ask", |draft| {
            draft.ask(caller, scope, call_id, summary.into())
        });
        let decision = match asked.await {
            Ok(id) => self.until(|state| state.decision(id)).await,
            Err(Error::Refused(_)) => ApprovalDecision::Withdrawn,
            Err(error) => {
                return Err(format!(
                    "This did not run, because approval could not be asked: {error}"
                ));
            }
        };

        match decision {
            ApprovalDecision::Approved => Ok(()),
            ApprovalDecision::Denied => Err(DENIED.into()),
            ApprovalDecision::Withdrawn => Err(WITHDRAWN.into()),
        }
    }
}
