//! Lets a Gateway tool ask for a checkpoint.
//!
//! Placements run the loops that call the tools, so the tools are built first and cannot hold
//! them. A tool holds one end of this channel instead, and placements answer at the other.

use std::sync::Arc;

use gateway_anchor::Anchor;
use gateway_session::Session;
use gateway_support::task;
use tokio::sync::{mpsc, oneshot};

use crate::Error;

/// Requests that wait to be picked up. Each is handed to a task at once, so a few are enough.
const QUEUE: usize = 16;

/// The end that asks.
#[derive(Clone)]
pub struct SaveClient(mpsc::Sender<SaveRequest>);

/// The end that [`Placements`](crate::Placements) answers.
pub struct SaveRequests(pub(crate) mpsc::Receiver<SaveRequest>);

pub(crate) struct SaveRequest {
    pub session: Arc<Session>,
    pub reply: oneshot::Sender<Result<Arc<Anchor>, Error>>,
}

/// Makes the two ends.
pub fn save_channel() -> (SaveClient, SaveRequests) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (SaveClient(sender), SaveRequests(receiver))
}

impl SaveClient {
    /// Checkpoints a session wherever it runs, so that it can be published, and gives its anchor.
    /// Dropping the future cancels the checkpoint.
    pub async fn save(&self, session: Arc<Session>) -> Result<Arc<Anchor>, Error> {
        let (reply, replied) = oneshot::channel();
        let request = SaveRequest { session, reply };
        // A request that cannot be sent is dropped with its `reply`, which the next line notices.
        self.0.send(request).await.ok();
        replied.await.map_err(|_| task::Error::Stopping)?
    }
}
