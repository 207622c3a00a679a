//! Writes the audit rows of the ingress. No call waits for its row to reach the disk, and a box
//! that floods the Gateway with bad calls cannot fill the disk with rows.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use gateway_domain::audit::{Audit, AuditKind};
use gateway_store::Store;
use gateway_support::metrics::METRICS;
use tokio::sync::{
    Semaphore,
    mpsc::{self, OwnedPermit},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::peer::Peer;

/// The rows that may wait to be written. The queue also has room for one row from each egress
/// connection that may be open.
const QUEUE_ROWS: usize = 2048;
/// The rows handed to the store at once, so that they can share a transaction.
const CONCURRENT_WRITES: usize = 32;

/// The sending end of the queue of audit rows.
#[derive(Clone)]
pub struct Auditor(mpsc::Sender<Audit>);

impl Auditor {
    /// An auditor whose rows go to `store`. Its task ends once every clone has been dropped and the
    /// queue is empty.
    pub fn start(store: Store, egress_connections: usize) -> Self {
        let (auditor, rows) = Self::new(egress_connections);
        tokio::spawn(async move {
            ReceiverStream::new(rows)
                .for_each_concurrent(CONCURRENT_WRITES, |row| write_row(&store, row))
                .await;
        });
        auditor
    }

    /// An auditor, and the receiving end of its queue.
    pub fn new(egress_connections: usize) -> (Self, mpsc::Receiver<Audit>) {
        let capacity = QUEUE_ROWS.saturating_add(egress_connections);
        let (sender, rows) = mpsc::channel(capacity.min(Semaphore::MAX_PERMITS));
        (Self(sender), rows)
    }

    /// Waits for room for a row that must not be dropped. Gives `None` if the writer has stopped.
    pub async fn reserve(&self) -> Option<OwnedPermit<Audit>> {
        self.0.clone().reserve_owned().await.ok()
    }

    /// Records a refusal. If the box is over its allowance or the queue is full, the refusal is
    /// only counted, for a later summary.
    pub fn record_refusal(&self, peer: &Peer, row: Audit) {
        METRICS.refusals.inc();

        let row = Audit {
            environment: Some(peer.environment),
            ..row
        };
        let is_queued = peer.refusals.try_take().is_ok() && self.0.try_send(row).is_ok();
        if is_queued {
            self.record_count(peer);
        } else {
            peer.unrecorded_refusals.fetch_add(1, Relaxed);
        }
    }

    /// Records how many refusals went without a row. Call it when one of the box's connections
    /// ends.
    pub fn record_summary(&self, peer: &Peer) {
        if peer.unrecorded_refusals.load(Relaxed) > 0 && peer.summaries.try_take().is_ok() {
            self.record_count(peer);
        }
    }

    fn record_count(&self, peer: &Peer) {
        // Room in the queue comes first, so that a count is never taken and then lost.
        let Ok(permit) = self.0.try_reserve() else {
            return;
        };
        let count = peer.unrecorded_refusals.swap(0, Relaxed);
        if count == 0 {
            return;
        }

        let outcome = format!("{count} more refusals have no rows of their own");
        permit.send(Audit {
            environment: Some(peer.environment),
            ..Audit::new(AuditKind::Refusal, "flood", outcome)
        });
    }
}

async fn write_row(store: &Store, row: Audit) {
    if let Err(error) = store.audit(row).await {
        tracing::warn!("an audit row was lost: {}", gateway_text::chain(&error));
    }
}
