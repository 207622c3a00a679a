//! One call of a tool: its arguments, and its approval.

use std::time::Duration;

use outrigger_protocol::worker::ToolCall;
use serde::de::DeserializeOwned;

use super::{answer::ToolError, arguments, entry::AgentTool};
use crate::{backend::ApprovalVerdict, run_context::RunContext};

/// The longest time that an argument may ask for.
const MAX_DURATION: Duration = Duration::from_hours(24);

/// Whether a tool needs approval before it acts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApprovalPolicy {
    /// The tool acts at once.
    Allow,
    /// The backend decides, and may ask the user.
    Ask,
}

/// A tool call that is being run.
pub struct ToolInvocation<'a> {
    pub request: &'a ToolCall,
    pub run: RunContext<'a>,
    pub tool: &'static AgentTool,
}

impl ToolInvocation<'_> {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        arguments::parse(self.tool, &self.request.arguments)
    }

    /// Waits until the call may do what `summary` describes.
    ///
    /// A tool calls this just before it acts, so that nobody is asked about a call that would have
    /// been refused anyway.
    pub async fn await_approval(&self, summary: &str) -> Result<(), ToolError> {
        if self.tool.approval == ApprovalPolicy::Allow {
            return Ok(());
        }

        let run = self.run;
        let decision = tokio::select! {
            biased;
            () = run.signal.cancelled() => return Err(ToolError::not_run()),
            decision = run.backend.approve(run.scope, self.request, summary) => decision,
        };
        match decision {
            ApprovalVerdict::Run => Ok(()),
            ApprovalVerdict::Refuse(text) => Err(ToolError::denied(text)),
        }
    }
}

/// Checks the argument called `name`, which is a number of seconds.
pub fn duration_argument(name: &str, seconds: u64) -> Result<Duration, ToolError> {
    let duration = Duration::from_secs(seconds);
    if duration > MAX_DURATION {
        return Err(ToolError::new(format!(
            "`{name}` is in seconds, and at most {}.",
            MAX_DURATION.as_secs()
        )));
    }
    Ok(duration)
}
