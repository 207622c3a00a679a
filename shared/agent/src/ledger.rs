//! A run's durable writes: the leaf, the sequence numbers, and the results that are not stored yet.
//!
//! A sequence number advances only on an answer. A result whose write may have landed is only ever offered again at the
//! same base leaf, so the Gateway's compare-and-swap stores it at most once.

use std::time::Duration;

use outrigger_protocol::worker::{
    Append, CallRequest, CommitTranscriptRequest, InferRequest, InferResult, Scope, StreamKind,
    Terminal, ToolOutcome, ToolResult, append, report::Report, terminal::Reason,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use crate::{Backend, stop::StopSignal};

/// After a cancel, how long an Infer's answer is awaited. The Gateway can close calls that the loop never heard of.
const ANSWER_WAIT: Duration = Duration::from_secs(1);
/// A cancelled Infer that is silent for this long may be waiting for admission, with its results unstored.
const RESCUE_DELAY: Duration = Duration::from_millis(100);
/// One more result is under 4 MB, so no batch passes 8 MB.
const FULL_BATCH_BYTES: usize = 4_000_000;
/// More than the framing of one result.
const RESULT_OVERHEAD: usize = 64;

/// Why a run stopped.
#[derive(Debug)]
pub enum End {
    ByGateway,
    Cancelled,
    Drained,
    Failed {
        action: &'static str,
        status: Box<Status>,
    },
}

impl End {
    fn refused(action: &'static str, status: Status) -> Self {
        if status.code() == Code::Aborted {
            Self::ByGateway
        } else {
            Self::Failed {
                action,
                status: status.into(),
            }
        }
    }

    fn is_too_large(&self) -> bool {
        matches!(self, Self::Failed { status, .. } if status.code() == Code::OutOfRange)
    }

    pub fn terminal(self, scope: Scope) -> Report {
        let (reason, error) = match self {
            Self::ByGateway => (Reason::Ended, String::new()),
            Self::Cancelled => (Reason::Cancelled, String::new()),
            Self::Drained => (Reason::Drained, String::new()),
            Self::Failed { action, status } => (
                Reason::Failed,
                format!("cannot {action}: {}", status.message()),
            ),
        };
        Report::Terminal(Terminal {
            scope: Some(scope),
            reason: reason.into(),
            error,
        })
    }
}

pub struct Ledger<'a> {
    backend: &'a dyn Backend,
    run: &'a Scope,
    signal: &'a StopSignal,
    leaf: u64,
    commits: u64,
    inferences: u64,
    gateway_calls: u64,
    unstored: Vec<ToolResult>,
    oldest_unstored: Instant,
}

impl<'a> Ledger<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        run: &'a Scope,
        signal: &'a StopSignal,
        leaf: u64,
    ) -> Self {
        let unstored = Vec::new();
        let oldest_unstored = Instant::now();
        Self {
            backend,
            run,
            signal,
            leaf,
            commits: 0,
            inferences: 0,
            gateway_calls: 0,
            unstored,
            oldest_unstored,
        }
    }

    /// Keeps a result for the next write, which is made now if the batch is full.
    pub async fn add(&mut self, result: ToolResult) -> Result<(), End> {
        if self.unstored.is_empty() {
            self.oldest_unstored = Instant::now();
        }
        self.unstored.push(result);
        if self.unstored.iter().map(size).sum::<usize>() < FULL_BATCH_BYTES {
            Ok(())
        } else {
            self.commit().await
        }
    }

    pub fn unstored_since(&self) -> Option<Instant> {
        (!self.unstored.is_empty()).then_some(self.oldest_unstored)
    }

    /// Stores the kept results. Under a low message limit they go one at a time, and without an image that cannot fit.
    pub async fn commit(&mut self) -> Result<(), End> {
        let mut count = self.unstored.len();
        while let Some(first) = self.unstored.first() {
            let has_image = !first.images.is_empty();
            match self.commit_first(count).await {
                Err(end) if end.is_too_large() && count > 1 => count = 1,
                Err(end) if end.is_too_large() && has_image => drop_images(&mut self.unstored[0]),
                other => other?,
            }
        }
        Ok(())
    }

    /// Calls the model, with the kept results riding on the request.
    pub async fn infer(&mut self, model: &str) -> Result<InferResult, End> {
        loop {
            match self.infer_once(model).await {
                Err(end @ End::Failed { .. }) if !self.unstored.is_empty() => {
                    // The tools did run, so their results are worth storing even if the turn fails.
                    if self.commit().await.is_err() || !end.is_too_large() {
                        return Err(end);
                    }
                }
                other => return other,
            }
        }
    }

    /// Has the Gateway run the first open call and store its result.
    pub async fn call_gateway_tool(&mut self, call_id: &str) -> Result<(), End> {
        let scope = self.scope(StreamKind::GatewayTool, self.gateway_calls);
        let answer = self.backend.call_gateway_tool(CallRequest {
            scope: Some(scope),
            call_id: call_id.into(),
        });
        let answer = self.signal.bound(answer).await.ok_or(End::Cancelled)?;
        self.leaf = answer
            .map_err(|status| End::refused("run a tool on the Gateway", status))?
            .leaf;
        self.gateway_calls += 1;
        Ok(())
    }

    /// Leaves nothing in flight, so that another owner can take over.
    pub async fn settle(&mut self) -> Result<(), End> {
        self.commit().await?;
        self.signal.bound(self.backend.flush_events()).await;
        Ok(())
    }

    async fn commit_first(&mut self, count: usize) -> Result<(), End> {
        let answer = self.backend.commit(CommitTranscriptRequest {
            scope: Some(self.scope(StreamKind::Transcript, self.commits)),
            base_leaf: self.leaf,
            appends: appends(&self.unstored[..count]),
        });
        let answer = self.signal.bound(answer).await.ok_or(End::Cancelled)?;
        self.leaf = answer
            .map_err(|status| End::refused("store tool results", status))?
            .leaf;
        self.commits += 1;
        self.unstored.drain(..count);
        Ok(())
    }

    async fn infer_once(&mut self, model: &str) -> Result<InferResult, End> {
        let backend = self.backend;
        let signal = self.signal;
        let scope = self.scope(StreamKind::Inference, self.inferences);
        let answer = backend.infer(InferRequest {
            scope: Some(scope.clone()),
            base_leaf: self.leaf,
            appends: appends(&self.unstored),
            model: model.into(),
            ..InferRequest::default()
        });
        // The answer is awaited even after a cancel, because it may already have opened calls that need results.
        let answer = tokio::select! {
            biased;
            answer = answer => answer,
            () = async {
                signal.cancelled().await;
                let cancel = timeout(ANSWER_WAIT, backend.cancel_infer(&scope));
                let wait = signal.bound(async { tokio::join!(cancel, sleep(ANSWER_WAIT)) });
                let rescue = async {
                    if signal.bound(sleep(RESCUE_DELAY)).await.is_some() {
                        self.commit().await.ok();
                    }
                };
                tokio::join!(wait, rescue);
            } => return Err(End::Cancelled),
        };
        let result = answer.map_err(|status| End::refused("call the model", status))?;
        self.leaf = result.leaf;
        self.inferences += 1;
        self.unstored.clear();
        Ok(result)
    }

    fn scope(&self, kind: StreamKind, answered: u64) -> Scope {
        Scope {
            stream_kind: kind.into(),
            seq: answered + 1,
            ..self.run.clone()
        }
    }
}

fn appends(results: &[ToolResult]) -> Vec<Append> {
    results
        .iter()
        .map(|result| Append {
            append: Some(append::Append::ToolResult(result.clone())),
        })
        .collect()
}

fn size(result: &ToolResult) -> usize {
    let images: usize = result.images.iter().map(|image| image.data.len()).sum();
    RESULT_OVERHEAD + result.call_id.len() + result.text.len() + images
}

fn drop_images(result: &mut ToolResult) {
    result.images.clear();
    result.set_outcome(ToolOutcome::Error);
    result.text =
        "The image is over the Gateway's `max_message_bytes`. Save a smaller copy and read that."
            .into();
}
