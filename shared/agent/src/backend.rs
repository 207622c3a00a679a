//! The loop's only way to the session: in-process on the Gateway, gRPC on a box.

use async_trait::async_trait;
use outrigger_protocol::worker::{
    CallRequest, CallResponse, CommitTranscriptRequest, CommitTranscriptResponse, InferRequest,
    InferResult, LiveEvent, Scope, Span, ToolCall,
};
use tonic::Status;

/// Each method retries passing faults itself, with the same request, so an error is final; `ABORTED` means fenced.
/// Any of the futures may be dropped before it ends.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status>;

    /// Asks for the model call with this scope to end. A backend whose calls end with their turn need not act.
    async fn cancel_infer(&self, _scope: &Scope) {}

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status>;

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status>;

    /// Asked before a command starts or is given input. `summary` is the whole of what would be done.
    async fn approve(&self, run: &Scope, call: &ToolCall, summary: &str) -> Verdict;

    /// Never blocks. The backend numbers the events.
    fn publish(&self, run: &Scope, event: LiveEvent);

    /// Waits, for a bounded time, until published events are acknowledged.
    async fn flush_events(&self);

    /// Takes one span for each tool call of a traced turn.
    fn span(&self, span: Span);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Run,
    /// With what the model is told.
    Refuse(String),
}
