//! A Gateway that plays scripted replies and holds the loop to the worker protocol.

use std::{collections::VecDeque, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::worker::{infer_result::Next, *};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use crate::{ApprovalVerdict, Backend};

pub const FOREVER: Duration = Duration::from_hours(1000);
/// The text of a result that the Gateway stored itself.
pub const FROM_GATEWAY: &str = "from the Gateway";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BackendCall {
    Infer,
    Commit,
    GatewayTool,
    Approve,
}

/// How long a request takes to arrive, and how long its answer takes to come back.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip {
    pub request: Duration,
    pub answer: Duration,
}

impl RoundTrip {
    pub fn slow_request(request: Duration) -> Self {
        Self {
            request,
            ..Self::default()
        }
    }

    pub fn slow_answer(answer: Duration) -> Self {
        Self {
            answer,
            ..Self::default()
        }
    }
}

/// Chooses the delays of each request.
pub type DelayPlan = Box<dyn FnMut(BackendCall) -> RoundTrip + Send>;

#[derive(Default)]
pub struct FakeGateway {
    pub state: Mutex<FakeGatewayState>,
    changed: watch::Sender<()>,
}

/// A test sets the first group of fields, and reads what happened from the second.
#[derive(Default)]
pub struct FakeGatewayState {
    /// Each is the calls of one reply. When none is left, the Gateway answers `final_answer`.
    pub replies: VecDeque<Vec<ToolCall>>,
    pub final_answer: Next,
    pub delays: Option<DelayPlan>,
    /// With this set, every approval is refused with this text.
    pub refusal: Option<String>,
    pub message_limit: Option<usize>,
    pub is_fenced: bool,
    /// This kind of request fails.
    pub broken: Option<BackendCall>,

    pub leaf: u64,
    /// The calls that have no result yet.
    pub open: VecDeque<ToolCall>,
    pub results: Vec<ToolResult>,
    /// Each request as it set out, with how many results it carried.
    pub sent: Vec<(BackendCall, usize)>,
    /// Writes that the protocol forbids.
    pub violations: Vec<String>,
    /// The summary of each.
    pub approval_requests: Vec<String>,
    pub events: Vec<live_event::Event>,
    /// How many events had been published at the last flush.
    pub flushed: usize,
    pub spans: Vec<Span>,
    pub largest_batch: usize,
    pub cancelled_inferences: Vec<u64>,
    /// The id of the only run that is not fenced.
    pub run: String,
    /// The last sequence number of each of that run's streams, by `StreamKind`.
    pub cursors: [u64; 5],
}

impl FakeGatewayState {
    fn admit(
        &mut self,
        rpc: BackendCall,
        scope: Option<&Scope>,
        kind: StreamKind,
    ) -> Result<(), Status> {
        let scope = scope.unwrap();
        assert_eq!(scope.stream_kind(), kind);
        if self.is_fenced || scope.run_id != self.run {
            return Err(Status::aborted("fenced"));
        }
        if self.broken == Some(rpc) {
            return Err(Status::internal("broken"));
        }
        let next = self.cursors[kind as usize] + 1;
        self.require(
            scope.seq == next,
            format!("{rpc:?} has seq {}, not {next}", scope.seq),
        )
    }

    fn require(&mut self, holds: bool, problem: String) -> Result<(), Status> {
        if !holds {
            self.violations.push(problem.clone());
            return Err(Status::failed_precondition(problem));
        }
        Ok(())
    }

    fn append(&mut self, base_leaf: u64, appends: Vec<Append>) -> Result<(), Status> {
        let results = appends.into_iter().map(|append| match append.append {
            Some(append::Append::ToolResult(result)) => result,
            other => panic!("{other:?} is not a result"),
        });
        let results: Vec<_> = results.collect();
        let size = results.iter().map(content_bytes).sum();
        if self.message_limit.is_some_and(|limit| size > limit) {
            return Err(Status::out_of_range("too large"));
        }
        self.largest_batch = self.largest_batch.max(size);
        // A stale leaf is no violation: it is how the loop finds out that a batch has landed.
        if base_leaf != self.leaf {
            return Err(Status::failed_precondition("stale leaf"));
        }
        results
            .into_iter()
            .try_for_each(|result| self.close(result))
    }

    fn close(&mut self, result: ToolResult) -> Result<(), Status> {
        let is_first = self
            .open
            .front()
            .is_some_and(|call| call.id == result.call_id);
        self.require(
            is_first,
            format!("{} is not the first open call", result.call_id),
        )?;
        assert_ne!(result.outcome(), ToolOutcome::Unspecified);
        self.open.pop_front();
        self.results.push(result);
        self.leaf += 1;
        Ok(())
    }
}

impl FakeGateway {
    /// Waits, with no timer of its own, until the condition holds.
    pub async fn until(&self, holds: impl Fn(&FakeGatewayState) -> bool) {
        self.changed
            .subscribe()
            .wait_for(|()| holds(&self.state.lock()))
            .await
            .unwrap();
    }

    fn change<T>(&self, change: impl FnOnce(&mut FakeGatewayState) -> T) -> T {
        let value = change(&mut self.state.lock());
        self.changed.send_replace(());
        value
    }

    async fn serve<T>(
        &self,
        rpc: BackendCall,
        results: usize,
        handle: impl FnOnce(&mut FakeGatewayState) -> T,
    ) -> T {
        let trip = self.change(|state| {
            state.sent.push((rpc, results));
            state
                .delays
                .as_mut()
                .map(|delays| delays(rpc))
                .unwrap_or_default()
        });
        pause(trip.request).await;
        let answer = self.change(handle);
        pause(trip.answer).await;
        answer
    }
}

fn content_bytes(result: &ToolResult) -> usize {
    let image_bytes: usize = result.images.iter().map(|image| image.data.len()).sum();
    result.text.len() + image_bytes
}

async fn pause(time: Duration) {
    if time.is_zero() {
        tokio::task::yield_now().await
    } else {
        sleep(time).await
    }
}

#[async_trait]
impl Backend for FakeGateway {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        self.serve(BackendCall::Infer, request.appends.len(), |state| {
            assert_eq!(request.model, "lab/coder");
            state.admit(
                BackendCall::Infer,
                request.scope.as_ref(),
                StreamKind::Inference,
            )?;
            state.append(request.base_leaf, request.appends)?;
            state.require(state.open.is_empty(), "Infer left a call open".into())?;
            state.cursors[StreamKind::Inference as usize] += 1;
            state.leaf += 1;
            let (next, calls) = match state.replies.pop_front() {
                Some(calls) => (Next::Step, calls),
                None => (state.final_answer, Vec::new()),
            };
            state.open = calls.clone().into();
            Ok(InferResult {
                next: next.into(),
                leaf: state.leaf,
                calls,
                ..InferResult::default()
            })
        })
        .await
    }

    async fn cancel_infer(&self, scope: &Scope) {
        self.change(|state| state.cancelled_inferences.push(scope.seq));
    }

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status> {
        self.serve(BackendCall::Commit, request.appends.len(), |state| {
            state.admit(
                BackendCall::Commit,
                request.scope.as_ref(),
                StreamKind::Transcript,
            )?;
            state.append(request.base_leaf, request.appends)?;
            state.cursors[StreamKind::Transcript as usize] += 1;
            Ok(CommitTranscriptResponse { leaf: state.leaf })
        })
        .await
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        self.serve(BackendCall::GatewayTool, 0, |state| {
            state.admit(
                BackendCall::GatewayTool,
                request.scope.as_ref(),
                StreamKind::GatewayTool,
            )?;
            let call_id = request.call_id;
            let text = FROM_GATEWAY.into();
            state.close(ToolResult {
                call_id,
                outcome: ToolOutcome::Ok.into(),
                text,
                ..ToolResult::default()
            })?;
            state.cursors[StreamKind::GatewayTool as usize] += 1;
            Ok(CallResponse {
                leaf: state.leaf,
                starts_helper: false,
            })
        })
        .await
    }

    async fn approve(&self, _: &Scope, _: &ToolCall, summary: &str) -> ApprovalVerdict {
        self.change(|state| state.approval_requests.push(summary.into()));
        self.serve(BackendCall::Approve, 0, |state| {
            state
                .refusal
                .clone()
                .map_or(ApprovalVerdict::Run, ApprovalVerdict::Refuse)
        })
        .await
    }

    fn publish(&self, _: &Scope, event: LiveEvent) {
        self.change(|state| state.events.extend(event.event));
    }

    async fn flush_events(&self) {
        self.change(|state| state.flushed = state.events.len());
    }

    fn span(&self, span: Span) {
        self.change(|state| state.spans.push(span));
    }
}
