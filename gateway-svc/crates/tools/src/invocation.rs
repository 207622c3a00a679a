//! One call of a Gateway tool, as the tool sees it.

use std::sync::Arc;

use gateway_domain::{
    Refused,
    entry::{ToolCall, ToolOutcome},
    session::{Draft, RunScope},
};
use gateway_session::{Caller, Session};
use serde::de::DeserializeOwned;

/// A call that is open in its session's transcript.
pub struct GatewayInvocation {
    pub session: Arc<Session>,
    /// The loop that asked for the call.
    pub caller: Caller,
    pub scope: RunScope,
    /// As the model wrote it.
    pub call: ToolCall,
    pub approval: GatewayApproval,
}

/// Whether the user must approve each call of a tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GatewayApproval {
    NotNeeded,
    Required,
}

/// Why a call did not succeed, as the model is told.
pub struct ToolFailure {
    pub outcome: ToolOutcome,
    pub text: String,
}

impl GatewayInvocation {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T, ToolFailure> {
        serde_json::from_str(&self.call.arguments)
            .map_err(|error| ToolFailure::message(format!("The arguments are wrong: {error}")))
    }

    /// Gets the user's approval of `summary` if the tool's policy requires it, and then stores that
    /// the call is about to act. It fails for a call that has begun before.
    pub async fn begin(&self, summary: &str) -> Result<(), ToolFailure> {
        self.begin_with(summary, |_| Ok(())).await
    }

    /// Like [`Self::begin`], with a change of the tool's own in the same commit.
    pub async fn begin_with(
        &self,
        summary: &str,
        change: impl FnOnce(&mut Draft) -> Result<(), Refused>,
    ) -> Result<(), ToolFailure> {
        if self.approval == GatewayApproval::Required {
            self.session
                .approve(self.caller, &self.scope, &self.call.id, summary)
                .await
                .map_err(ToolFailure::denied)?;
        }

        let starting = self.session.change("tool.start", |draft| {
            draft.start_gateway_call(self.caller, &self.scope, &self.call.id)?;
            change(draft)
        });
        starting.await.map_err(ToolFailure::error)
    }

    /// Waits for work that is safe to abandon, and abandons it if the turn is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, ToolFailure> {
        let stopped = self
            .session
            .until(|state| match state.running(&self.scope) {
                Some(turn) if !turn.is_stopping() => None,
                _ => Some(()),
            });
        tokio::select! {
            output = work => Ok(output),
            () = stopped => Err(ToolFailure::cancelled("The call was cut short.")),
        }
    }
}

impl ToolFailure {
    /// An error, with its causes.
    pub fn error(error: impl std::error::Error + 'static) -> Self {
        Self::message(gateway_text::chain(&error))
    }

    /// An error that is already put into words.
    pub fn message(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Error, text)
    }

    pub fn denied(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Denied, text)
    }

    pub fn cancelled(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Cancelled, text)
    }

    pub fn new(outcome: ToolOutcome, text: impl Into<String>) -> Self {
        Self {
            outcome,
            text: text.into(),
        }
    }
}
