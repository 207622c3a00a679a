//! A Gateway that plays scripted replies and holds the loop to the worker protocol.

use std::{collections::VecDeque, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::worker::{infer_result::Next, *};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use crate::{Backend, Verdict};

pub const FOREVER: Duration = Duration::from_hours(1000);
/// The text of a result that the Gateway stored itself.
pub const FROM_GATEWAY: &str = "from the Gateway";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rpc {
    Infer,
    Commit,
    GatewayTool,
    Approve,
}

/// How long a request takes to arrive, and its answer to come back.
pub type Delays = Box<dyn FnMut(Rpc) -> (Duration, Duration) + Send>;

#[derive(Default)]
pub struct Fake {
    pub state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub struct State {
    /// Each is the calls of one reply. When none is left, the Gateway answers `last`.
    pub replies: VecDeque<Vec<ToolCall>>,
    pub last: Next,
    pub delays: Option<Delays>,
    pub refusal: Option<String>,
    pub message_limit: Option<usize>,
    pub fenced: bool,
    pub broken: Option<Rpc>,

    pub leaf: u64,
    pub open: VecDeque<ToolCall>,
    pub results: Vec<ToolResult>,
    /// Each request as it set out, with how many results it carried.
    pub sent: Vec<(Rpc, usize)>,
    /// Writes that the protocol forbids.
    pub refused: Vec<String>,
    pub asked: Vec<String>,
    pub events: Vec<live_event::Event>,
    /// How many events had been published at the last flush.
    pub flushed: usize,
    pub spans: Vec<Span>,
    pub largest_batch: usize,
    pub cancelled_inferences: Vec<u64>,
    /// The last sequence number of each stream, for the run named.
    pub run: String,
    pub cursors: [u64; 5],
}

impl State {
    fn admit(&mut self, rpc: Rpc, scope: Option<&Scope>, kind: StreamKind) -> Result<(), Status> {
        let scope = scope.unwrap();
        assert_eq!(scope.stream_kind(), kind);
        if self.fenced || scope.run_id != self.run {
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
            self.refused.push(problem.clone());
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
        let images = results
            .iter()
            .flat_map(|result| &result.images)
            .map(|image| image.data.len());
        let size = images
            .chain(results.iter().map(|result| result.text.len()))
            .sum();
        if self.message_limit.is_some_and(|limit| size > limit) {
            return Err(Status::out_of_range("too large"));
        }
        self.largest_batch = self.largest_batch.max(size);
        // Not a fault: it is how the loop finds out that a batch has landed.
        if base_leaf != self.leaf {
            return Err(Status::failed_precondition("stale leaf"));
        }
        results
            .into_iter()
            .try_for_each(|result| self.close(result))
    }

    fn close(&mut self, result: ToolResult) -> Result<(), Status> {
        let first = self
            .open
            .front()
            .is_some_and(|call| call.id == result.call_id);
        self.require(
            first,
            format!("{} is not the first open call", result.call_id),
        )?;
        assert_ne!(result.outcome(), ToolOutcome::Unspecified);
        self.open.pop_front();
        self.results.push(result);
        self.leaf += 1;
        Ok(())
    }
}

impl Fake {
    /// Waits, with no timer of its own, until the condition holds.
    pub async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.changed
            .subscribe()
            .wait_for(|()| holds(&self.state.lock()))
            .await
            .unwrap();
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let value = change(&mut self.state.lock());
        self.changed.send_replace(());
        value
    }

    async fn serve<T>(&self, rpc: Rpc, results: usize, handle: impl FnOnce(&mut State) -> T) -> T {
        let (there, back) = self.change(|state| {
            state.sent.push((rpc, results));
            state
                .delays
                .as_mut()
                .map(|delays| delays(rpc))
                .unwrap_or_default()
        });
        pause(there).await;
        let answer = self.change(handle);
        pause(back).await;
        answer
    }
}

async fn pause(time: Duration) {
    if time.is_zero() {
        tokio::task::yield_now().await
    } else {
        sleep(time).await
    }
}

#[async_trait]
impl Backend for Fake {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        self.serve(Rpc::Infer, request.appends.len(), |state| {
            assert_eq!(request.model, "lab/coder");
            state.admit(Rpc::Infer, request.scope.as_ref(), StreamKind::Inference)?;
            state.append(request.base_leaf, request.appends)?;
            state.require(state.open.is_empty(), "Infer left a call open".into())?;
            state.cursors[StreamKind::Inference as usize] += 1;
            state.leaf += 1;
            let (next, calls) = state
                .replies
                .pop_front()
                .map_or((state.last, Vec::new()), |calls| (Next::Step, calls));
            state.open = calls.clone().into();
            Ok(InferResult {
                next: next.into(),
                leaf: state.leaf,
                calls,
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
        self.serve(Rpc::Commit, request.appends.len(), |state| {
            state.admit(Rpc::Commit, request.scope.as_ref(), StreamKind::Transcript)?;
            state.append(request.base_leaf, request.appends)?;
            state.cursors[StreamKind::Transcript as usize] += 1;
            Ok(CommitTranscriptResponse { leaf: state.leaf })
        })
        .await
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        self.serve(Rpc::GatewayTool, 0, |state| {
            state.admit(
                Rpc::GatewayTool,
                request.scope.as_ref(),
                StreamKind::GatewayTool,
            )?;
            let call_id = request.call_id;
            let text = FROM_GATEWAY.into();
            state.close(ToolResult {
                call_id,
                outcome: ToolOutcome::Ok.into(),
                text,
                images: Vec::new(),
            })?;
            state.cursors[StreamKind::GatewayTool as usize] += 1;
            Ok(CallResponse { leaf: state.leaf })
        })
        .await
    }

    async fn approve(&self, _: &Scope, _: &ToolCall, summary: &str) -> Verdict {
        self.change(|state| state.asked.push(summary.into()));
        self.serve(Rpc::Approve, 0, |state| {
            state.refusal.clone().map_or(Verdict::Run, Verdict::Refuse)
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
