//! What a loop sees of a model call: its text as it comes, and then its result.

use std::sync::Arc;

use bytes::Bytes;
use gateway_domain::session::RunScope;
use outrigger_protocol::worker::InferResult;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;

use crate::spool::ReplySpool;

/// A view of a model call. Dropping it, or reading it slowly, does not affect the call.
#[derive(Clone)]
pub struct ModelCall {
    /// `None` until the call has ended.
    result: watch::Receiver<Option<Result<InferResult, Status>>>,
    /// How many bytes the spool holds. It has a channel of its own, so that a token wakes nobody
    /// who waits only for the result.
    text_len: watch::Receiver<u64>,
    spool: Arc<Mutex<ReplySpool>>,
}

/// The end of a [`ModelCall`] that its task writes to. Writing never waits for a reader.
pub(crate) struct CallWriter {
    result: watch::Sender<Option<Result<InferResult, Status>>>,
    text_len: watch::Sender<u64>,
    spool: Arc<Mutex<ReplySpool>>,
}

/// The last call that a session started, kept so that a repeat of its request can join it.
#[derive(Default)]
pub(crate) struct LatestCall(Option<(RunScope, ModelCall)>);

/// The result of a call whose task ended before it had one.
pub(crate) fn gateway_stopping() -> Status {
    Status::unavailable("the Gateway is stopping")
}

impl ModelCall {
    pub(crate) fn new() -> (Self, CallWriter) {
        let writer = CallWriter {
            result: watch::Sender::new(None),
            text_len: watch::Sender::new(0),
            spool: Arc::default(),
        };
        let call = Self {
            result: writer.result.subscribe(),
            text_len: writer.text_len.subscribe(),
            spool: writer.spool.clone(),
        };
        (call, writer)
    }

    pub(crate) fn finished(result: InferResult) -> Self {
        let (call, writer) = Self::new();
        writer.finish(Ok(result));
        call
    }

    /// Waits for the result, which is stored before it is given here.
    pub async fn result(&self) -> Result<InferResult, Status> {
        let mut receiver = self.result.clone();
        let result = match receiver.wait_for(Option::is_some).await {
            Ok(result) => result.clone(),
            Err(_writer_dropped) => None,
        };
        result.unwrap_or_else(|| Err(gateway_stopping()))
    }

    /// Waits for text past the byte `offset`, and gives at most `max` bytes of it. `None` once the
    /// call has ended.
    pub async fn delta(&self, offset: u64, max: usize) -> Option<Bytes> {
        let mut text_len = self.text_len.clone();
        text_len.wait_for(|&len| len > offset).await.ok()?;
        self.spool.lock().read(offset, max)
    }

    fn has_writer(&self) -> bool {
        // This fails once the sender is dropped.
        self.result.has_changed().is_ok()
    }
}

impl CallWriter {
    pub fn write(&self, text: &str) {
        if !text.is_empty() {
            let len = self.spool.lock().append(text.as_bytes());
            self.text_len.send_replace(len);
        }
    }

    pub fn finish(self, result: Result<InferResult, Status>) {
        self.result.send_replace(Some(result));
    }
}

impl Drop for CallWriter {
    /// Frees the spool now, since a slow reader may hold its [`ModelCall`] for much longer.
    fn drop(&mut self) {
        *self.spool.lock() = ReplySpool::default();
    }
}

impl LatestCall {
    pub fn set(&mut self, scope: RunScope, call: ModelCall) {
        self.0 = Some((scope, call));
    }

    /// The call with this scope, if its task is still at work.
    pub fn running(&self, scope: &RunScope) -> Option<ModelCall> {
        match &self.0 {
            Some((latest, call)) if latest == scope && call.has_writer() => Some(call.clone()),
            _ => None,
        }
    }
}
