//! One call of a Gateway tool, as the tool sees it.

use std::sync::Arc;

use gateway_domain::{
    Refused,
    entry::{Image, ToolCall, ToolOutcome},
    session::{Draft, RunScope},
};
use gateway_session::{Caller, Session};
use serde::de::DeserializeOwned;

use crate::mcp::McpHubs;

/// A call that is open in its session's transcript.
pub struct GatewayInvocation {
    pub session: Arc<Session>,
    /// The loop that asked for the call.
    pub caller: Caller,
    pub scope: RunScope,
    /// As the model wrote it.
    pub call: ToolCall,
    pub approval: GatewayApproval,
    /// The MCP servers that the Gateway calls.
    pub mcp: Arc<McpHubs>,
}

/// Whether the user must approve each call of a tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GatewayApproval {
    NotNeeded,
    Required,
}

/// What came of a call that succeeded.
pub enum ToolOutput {
    /// The call's result, for the model.
    Result { text: String, images: Vec<Image> },
    /// The prompt of a helper, whose report will be the result.
    Helper(String),
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Self::Result {
            text,
            images: Vec::new(),
        }
    }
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
            self.ask(summary).await?;
        }

        let starting = self.session.change("tool.start", |draft| {
            draft.start_gateway_call(self.caller, &self.scope, &self.call.id)?;
            change(draft)
        });
        starting.await.map_err(ToolFailure::error)
    }

    /// Gets the user's approval of `summary`, whatever the tool's policy.
    pub async fn ask(&self, summary: &str) -> Result<(), ToolFailure> {
        let asking = self
            .session
            .approve(self.caller, &self.scope, &self.call.id, summary);
        asking.await.map_err(ToolFailure::denied)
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
