//! The memory that the large requests of all boxes share.
//!
//! A request reserves its whole length before its body is read, so half-read requests cannot wait for each other.
//! Requests that do not fit wait in order, and none is refused. A box has one large request in memory at a time, and
//! the budget holds at least two, so one box cannot block the others.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use super::peer::Peer;
use gateway_config::gateway::Limits;

/// A request up to this size never waits. It would save nothing, since HTTP/2's window buffers more than this.
const SMALL_REQUEST: usize = 256 << 10;

#[derive(Clone)]
pub struct MemoryBudget(Arc<Semaphore>);

/// A request's part of the budget, which is given back with the last clone.
///
/// It travels in the request's extensions, so a service keeps those until it is done with the message.
#[derive(Clone, Default)]
pub struct Reservation(Arc<OnceLock<Reserved>>);

struct Reserved {
    _turn: OwnedMutexGuard<()>,
    _bytes: OwnedSemaphorePermit,
}

impl MemoryBudget {
    pub fn new(limits: &Limits) -> Self {
        let bytes = limits
            .max_incoming_bytes
            .max(limits.max_message_bytes.saturating_mul(2));
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    /// Waits for room for a request of this length, which must be within `limits.max_message_bytes`.
    pub async fn reserve(&self, peer: &Peer, length: u32, reservation: &Reservation) {
        if length as usize <= SMALL_REQUEST {
            return;
        }
        let turn = peer.large_request.clone().lock_owned().await;
        let bytes = self
            .0
            .clone()
            .acquire_many_owned(length)
            .await
            .expect("the semaphore is never closed");
        reservation.0.get_or_init(|| Reserved {
            _turn: turn,
            _bytes: bytes,
        });
    }
}
