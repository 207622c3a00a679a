//! The memory that the large requests of all boxes share.
//!
//! A request reserves its whole length before its body is read, so two half-read requests can never
//! wait for each other. Requests that do not fit wait in order, and none is refused. A box has only
//! one large request in memory at a time, and the budget holds at least two, so one box cannot
//! block the others.

use std::sync::{Arc, OnceLock};

use gateway_config::gateway::Limits;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::peer::Peer;

/// A request up to this size never waits. Making it wait would save nothing, since HTTP/2's window
/// buffers more than this.
const SMALL_REQUEST_BYTES: usize = 256 << 10;

/// A semaphore with a permit for each byte of `limits.max_incoming_bytes`.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Semaphore>);

/// A request's part of the budget. It starts empty, and is given back when the last clone is
/// dropped.
///
/// It travels in the request's extensions, so a service must keep those until it is done with the
/// message.
#[derive(Clone, Default)]
pub struct Reservation(Arc<OnceLock<ReservedMemory>>);

struct ReservedMemory {
    _box_lock: OwnedMutexGuard<()>,
    _bytes: OwnedSemaphorePermit,
}

impl MemoryBudget {
    pub fn new(limits: &Limits) -> Self {
        let bytes = limits
            .max_incoming_bytes
            .max(limits.max_message_bytes.saturating_mul(2));
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    /// Waits for room for a request of `length` bytes, and puts that room in `reservation`. The
    /// length must be within `limits.max_message_bytes`, or the wait may never end.
    pub async fn reserve(&self, peer: &Peer, length: u32, reservation: &Reservation) {
        if length as usize <= SMALL_REQUEST_BYTES {
            return;
        }

        let box_lock = peer.large_request.clone().lock_owned().await;
        let bytes = self
            .0
            .clone()
            .acquire_many_owned(length)
            .await
            .expect("the semaphore is never closed");
        reservation.0.get_or_init(|| ReservedMemory {
            _box_lock: box_lock,
            _bytes: bytes,
        });
    }
}
