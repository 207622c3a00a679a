//! What a loop sees of a model call: its text as it comes, and then its result.

use std::sync::Arc;

use bytes::Bytes;
use outrigger_protocol::worker::InferResult;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;

use super::spool::Spool;

type Outcome = Option<Result<InferResult, Status>>;

#[derive(Clone)]
pub struct Call {
    outcome: watch::Receiver<Outcome>,
    /// How many bytes the spool holds. Apart from the outcome, so that a token wakes nobody who waits for the result.
    length: watch::Receiver<u64>,
    spool: Arc<Mutex<Spool>>,
}

/// The running call's end of a [`Call`]. Writing never waits for a reader.
pub(super) struct Outlet {
    outcome: watch::Sender<Outcome>,
    length: watch::Sender<u64>,
    spool: Arc<Mutex<Spool>>,
}

pub(super) fn stopped() -> Status {
    Status::unavailable("the Gateway is stopping")
}

impl Call {
    pub(super) fn new() -> (Self, Outlet) {
        let outlet = Outlet {
            outcome: Default::default(),
            length: Default::default(),
            spool: Arc::default(),
        };
        let call = Self {
            outcome: outlet.outcome.subscribe(),
            length: outlet.length.subscribe(),
            spool: outlet.spool.clone(),
        };
        (call, outlet)
    }

    pub(super) fn finished(result: InferResult) -> Self {
        let (call, outlet) = Self::new();
        outlet.finish(Ok(result));
        call
    }

    /// Whether its task is still at work.
    pub(super) fn is_served(&self) -> bool {
        self.outcome.has_changed().is_ok()
    }

    /// The result, once it is stored.
    pub async fn result(&self) -> Result<InferResult, Status> {
        let mut outcome = self.outcome.clone();
        let ended = outcome
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone());
        ended.unwrap_or_else(|| Err(stopped()))
    }

    /// Waits for text past `offset`, and gives at most `max` bytes of it. `None` once the call has ended.
    pub async fn delta(&self, offset: u64, max: usize) -> Option<Bytes> {
        self.length
            .clone()
            .wait_for(|&length| length > offset)
            .await
            .ok()?;
        self.spool.lock().read(offset, max)
    }
}

impl Outlet {
    pub fn write(&self, text: &str) {
        if !text.is_empty() {
            let length = self.spool.lock().append(text.as_bytes());
            self.length.send_replace(length);
        }
    }

    pub fn finish(self, result: Result<InferResult, Status>) {
        self.outcome.send_replace(Some(result));
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        *self.spool.lock() = Spool::default();
    }
}
