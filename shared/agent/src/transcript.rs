//! A run's durable writes: its leaf, its sequence numbers, and the results that are not stored yet.
//!
//! A sequence number advances only when the Gateway has answered. A result whose write may have
//! landed is only ever offered again at the same base leaf, so the Gateway's compare-and-swap
//! stores it at most once.

use std::time::Duration;

use outrigger_protocol::worker::{
    Append, CallRequest, CommitTranscriptRequest, InferRequest, InferResult, McpListing,
    McpListings, Scope, StreamKind, ToolOutcome, ToolResult, append, infer_result::Next,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use crate::{run_context::RunContext, run_end::RunEnd};

/// How long the answer to a model call is still awaited after a cancel. Giving up is safe, because
/// the Gateway can close tool calls that the loop never heard of.
const ANSWER_WAIT: Duration = Duration::from_secs(1);
/// A cancelled model call that is silent for this long may be waiting for admission. The results
/// that it carries are then not stored, so they are sent again on their own.
const RESEND_DELAY: Duration = Duration::from_millis(100);
/// A batch is stored once it is this large. One result is under 4 MB, so no batch passes 8 MB.
const FULL_BATCH_BYTES: usize = 4_000_000;
/// More bytes than the framing of one result takes on the wire.
const RESULT_OVERHEAD: usize = 64;

/// What a loop does once a call has been dealt with.
#[derive(PartialEq)]
pub enum AfterCall {
    NextCall,
    /// Ask the model, for the helper. The reply's other calls come again when that has reported.
    HelperStarts,
}

/// Makes every request of a run that adds to the transcript.
pub struct TranscriptWriter<'a> {
    context: RunContext<'a>,
    /// The transcript's last entry, by the Gateway's latest answer.
    leaf: u64,
    answered_commits: u64,
    answered_inferences: u64,
    answered_gateway_calls: u64,
    /// Results that wait for the next write, in the order of their calls.
    unstored: Vec<ToolResult>,
    /// When the first of `unstored` was added. It has no meaning while `unstored` is empty.
    oldest_unstored_at: Instant,
    /// The tools of the MCP servers, until a model call has taken them.
    listings: Option<McpListings>,
}

impl<'a> TranscriptWriter<'a> {
    pub fn new(context: RunContext<'a>, leaf: u64) -> Self {
        Self {
            context,
            leaf,
            answered_commits: 0,
            answered_inferences: 0,
            answered_gateway_calls: 0,
            unstored: Vec::new(),
            oldest_unstored_at: Instant::now(),
            listings: None,
        }
    }

    /// Keeps a result for the next write, which is made now if the batch is full.
    pub async fn add(&mut self, result: ToolResult) -> Result<(), RunEnd> {
        if self.unstored.is_empty() {
            self.oldest_unstored_at = Instant::now();
        }
        self.unstored.push(result);

        let batch_bytes: usize = self.unstored.iter().map(wire_size).sum();
        if batch_bytes >= FULL_BATCH_BYTES {
            self.commit().await?;
        }
        Ok(())
    }

    /// Keeps the MCP servers' tools for the next model call.
    pub fn add_listings(&mut self, servers: Vec<McpListing>) {
        self.listings.get_or_insert_default().servers = servers;
    }

    /// Since when a result has been waiting to be stored. `None` if all are stored.
    pub fn unstored_since(&self) -> Option<Instant> {
        if self.unstored.is_empty() {
            None
        } else {
            Some(self.oldest_unstored_at)
        }
    }

    /// Stores the waiting results.
    ///
    /// If the Gateway finds the batch too large, they go one at a time. A result that is too large
    /// on its own goes without its image.
    pub async fn commit(&mut self) -> Result<(), RunEnd> {
        let mut batch_len = self.unstored.len();
        while let Some(first) = self.unstored.first() {
            let has_image = !first.images.is_empty();
            match self.commit_first(batch_len).await {
                Err(end) if end.is_too_large() && batch_len > 1 => batch_len = 1,
                Err(end) if end.is_too_large() && has_image => drop_images(&mut self.unstored[0]),
                other => other?,
            }
        }
        Ok(())
    }

    /// Calls the model. The waiting results are stored by the same request.
    pub async fn infer(&mut self, model: &str) -> Result<InferResult, RunEnd> {
        loop {
            match self.infer_once(model).await {
                Err(end @ RunEnd::Failed { .. }) if !self.unstored.is_empty() => {
                    // The tools did run, so their results are worth storing even if the turn fails.
                    // A request that was only too large can then be made again without them.
                    let committed = self.commit().await;
                    if committed.is_err() || !end.is_too_large() {
                        return Err(end);
                    }
                }
                other => return other,
            }
        }
    }

    /// Has the Gateway run the first open call and store its result.
    pub async fn call_gateway_tool(&mut self, call_id: &str) -> Result<AfterCall, RunEnd> {
        let request = CallRequest {
            scope: Some(self.next_scope(StreamKind::GatewayTool, self.answered_gateway_calls)),
            call_id: call_id.into(),
        };
        let answer = self.context.backend.call_gateway_tool(request);
        let response = self
            .await_answer("run a tool on the Gateway", answer)
            .await?;

        self.leaf = response.leaf;
        self.answered_gateway_calls += 1;
        if response.starts_helper {
            Ok(AfterCall::HelperStarts)
        } else {
            Ok(AfterCall::NextCall)
        }
    }

    /// Leaves no result or live event in flight, so that another loop can take over.
    pub async fn flush(&mut self) -> Result<(), RunEnd> {
        self.commit().await?;
        let flushed = self.context.backend.flush_events();
        self.context.signal.within_grace(flushed).await;
        Ok(())
    }

    /// Stores the first `count` of the waiting results in one request.
    async fn commit_first(&mut self, count: usize) -> Result<(), RunEnd> {
        let request = CommitTranscriptRequest {
            scope: Some(self.next_scope(StreamKind::Transcript, self.answered_commits)),
            base_leaf: self.leaf,
            appends: to_appends(&self.unstored[..count]),
        };
        let answer = self.context.backend.commit(request);
        let response = self.await_answer("store tool results", answer).await?;

        self.leaf = response.leaf;
        self.answered_commits += 1;
        self.unstored.drain(..count);
        Ok(())
    }

    async fn infer_once(&mut self, model: &str) -> Result<InferResult, RunEnd> {
        let backend = self.context.backend;
        let scope = self.next_scope(StreamKind::Inference, self.answered_inferences);
        let answer = backend.infer(InferRequest {
            scope: Some(scope.clone()),
            base_leaf: self.leaf,
            appends: to_appends(&self.unstored),
            model: model.into(),
            mcp_listings: self.listings.clone(),
            ..InferRequest::default()
        });

        // The answer is awaited for a while even after a cancel, because the reply may already be
        // stored, with tool calls that need results.
        let answer = tokio::select! {
            biased;
            answer = answer => answer,
            () = self.give_up_after_cancel(&scope) => return Err(RunEnd::Cancelled),
        };
        let result = answer.map_err(|status| RunEnd::refused("call the model", status))?;

        if result.next() == Next::ListTools {
            self.listings = Some(McpListings {
                servers: Vec::new(),
                is_answer: true,
            });
            return Ok(result);
        }
        self.listings = None;
        self.leaf = result.leaf;
        self.answered_inferences += 1;
        self.unstored.clear();
        Ok(result)
    }

    /// Waits for a cancel and passes it on to the model call. Resolves when that call's answer is
    /// no longer worth waiting for.
    async fn give_up_after_cancel(&mut self, inference: &Scope) {
        let RunContext {
            backend, signal, ..
        } = self.context;
        signal.cancelled().await;

        let cancel = timeout(ANSWER_WAIT, backend.cancel_infer(inference));
        let cancel_and_wait =
            signal.within_grace(async { tokio::join!(cancel, sleep(ANSWER_WAIT)) });
        let resend_results = async {
            if signal.within_grace(sleep(RESEND_DELAY)).await.is_some() {
                self.commit().await.ok();
            }
        };
        tokio::join!(cancel_and_wait, resend_results);
    }

    /// Waits for the answer to a request that does `action`. The lack of one ends the run, as does
    /// a refusal.
    async fn await_answer<T>(
        &self,
        action: &'static str,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, RunEnd> {
        match self.context.signal.within_grace(answer).await {
            Some(Ok(response)) => Ok(response),
            Some(Err(status)) => Err(RunEnd::refused(action, status)),
            None => Err(RunEnd::Cancelled),
        }
    }

    /// The scope of the next request of a kind, of which `answered` have been answered.
    fn next_scope(&self, kind: StreamKind, answered: u64) -> Scope {
        Scope {
            stream_kind: kind.into(),
            seq: answered + 1,
            ..self.context.scope.clone()
        }
    }
}

fn to_appends(results: &[ToolResult]) -> Vec<Append> {
    results
        .iter()
        .map(|result| Append {
            append: Some(append::Append::ToolResult(result.clone())),
        })
        .collect()
}

/// An upper bound on the bytes that a result takes in a request.
fn wire_size(result: &ToolResult) -> usize {
    let image_bytes: usize = result.images.iter().map(|image| image.data.len()).sum();
    let instruction_bytes: usize = result
        .instructions
        .iter()
        .map(|found| found.text.len())
        .sum();
    RESULT_OVERHEAD + instruction_bytes + result.call_id.len() + result.text.len() + image_bytes
}

/// Turns a result whose image cannot be sent into an error that says so.
fn drop_images(result: &mut ToolResult) {
    result.images.clear();
    result.set_outcome(ToolOutcome::Error);
    result.text =
        "The image is over the Gateway's `max_message_bytes`. Save a smaller copy and read that."
            .into();
}
