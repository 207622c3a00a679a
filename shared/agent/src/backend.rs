//! The loop's only way to its session: in-process on the Gateway, and gRPC on a box.

use async_trait::async_trait;
use outrigger_protocol::worker::{
    CallRequest, CallResponse, CommitTranscriptRequest, CommitTranscriptResponse, InferRequest,
    InferResult, LiveEvent, Scope, Span, ToolCall,
};
use tonic::Status;

/// What the loop asks of the Gateway.
///
/// Each method retries transient faults itself, with the same request, so an error is final.
/// `ABORTED` means that the run is fenced: the Gateway has ended it, or given the session to
/// another loop. The loop may drop any of the futures before it ends.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Stores the request's tool results, calls the model, and gives the tool calls of its reply.
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status>;

    /// Asks for the model call with this scope to end. A backend whose calls end with their turn
    /// need not act.
    async fn cancel_infer(&self, _scope: &Scope) {}

    /// Stores tool results without calling the model.
    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status>;

    /// Has the Gateway run a call of one of its own tools, and store the result.
    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status>;

    /// Decides whether a command may start, or be given input. `summary` is the whole of what would
    /// be done.
    async fn approve(&self, run: &Scope, call: &ToolCall, summary: &str) -> ApprovalVerdict;

    /// Sends a live event to the session's watchers, without blocking. The backend numbers events.
    fn publish(&self, run: &Scope, event: LiveEvent);

    /// Waits, for a bounded time, until the published events are acknowledged.
    async fn flush_events(&self);

    /// Records the span of one tool call. It is called only in a turn that is traced.
    fn span(&self, span: Span);
}

/// The answer to [`Backend::approve`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApprovalVerdict {
    /// The call may go ahead.
    Run,
    /// The call may not. The text becomes its result, for the model to read.
    Refuse(String),
}
