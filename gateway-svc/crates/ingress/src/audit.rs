//! Audit rows from the ingress. No call waits for the disk on their account, and no flood can fill it.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use tokio::sync::{
    Semaphore,
    mpsc::{self, OwnedPermit},
};
use tokio_stream::wrappers::ReceiverStream;

use super::peer::Peer;
use gateway_domain::audit::{Audit, Kind};
use gateway_store::Store;

/// Rows on their way. The queue also has a place for each egress connection that may be open.
const QUEUE: usize = 2048;
/// Rows in the store's queue at once, which share a transaction.
const WRITES: usize = 32;

#[derive(Clone)]
pub struct Auditor(mpsc::Sender<Audit>);

impl Auditor {
    /// Its task ends with the last clone, once the queue is empty.
    pub fn start(store: Store, egress_connections: usize) -> Self {
        let (auditor, rows) = Self::new(egress_connections);
        tokio::spawn(async move {
            let write = |row| async {
                if let Err(error) = store.audit(row).await {
                    tracing::warn!("an audit row was lost: {}", gateway_text::chain(&error));
                }
            };
            ReceiverStream::new(rows)
                .for_each_concurrent(WRITES, write)
                .await;
        });
        auditor
    }

    pub fn new(egress_connections: usize) -> (Self, mpsc::Receiver<Audit>) {
        let (sender, rows) = mpsc::channel(
            QUEUE
                .saturating_add(egress_connections)
                .min(Semaphore::MAX_PERMITS),
        );
        (Self(sender), rows)
    }

    /// Waits for a place for a row that must not be dropped.
    pub async fn reserve(&self) -> Option<OwnedPermit<Audit>> {
        self.0.clone().reserve_owned().await.ok()
    }

    /// Records a refusal, or counts it if the box is over its allowance.
    pub fn refusal(&self, peer: &Peer, row: Audit) {
        gateway_support::metrics::REFUSED.add(1);
        if peer.refusals.try_take().is_err()
            || self
                .0
                .try_send(Audit {
                    environment: Some(peer.environment),
                    ..row
                })
                .is_err()
        {
            peer.unrecorded_refusals.fetch_add(1, Relaxed);
        } else {
            self.record_count(peer);
        }
    }

    /// Records how many refusals went without a row, when a connection ends.
    pub fn record_summary(&self, peer: &Peer) {
        if peer.unrecorded_refusals.load(Relaxed) > 0 && peer.summaries.try_take().is_ok() {
            self.record_count(peer);
        }
    }

    fn record_count(&self, peer: &Peer) {
        if let Ok(place) = self.0.try_reserve()
            && let count @ 1.. = peer.unrecorded_refusals.swap(0, Relaxed)
        {
            let row = Audit::new(
                Kind::Refusal,
                "flood",
                format!("{count} more refusals have no rows of their own"),
            );
            place.send(Audit {
                environment: Some(peer.environment),
                ..row
            });
        }
    }
}
