//! The Gateway's one count of running model calls, which `limits.max_model_calls` bounds.

use std::sync::Arc;

use gateway_domain::Refused;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Counts every call, local or from a box, until its result is stored, even if its loop hung up.
pub struct CallLimit {
    capacity: usize,
    permits: Arc<Semaphore>,
}

impl CallLimit {
    pub fn new(max_model_calls: usize) -> Self {
        let capacity = max_model_calls.min(Semaphore::MAX_PERMITS);
        Self {
            capacity,
            permits: Arc::new(Semaphore::new(capacity)),
        }
    }

    /// Takes a place for one call, without waiting for one.
    pub fn try_acquire(&self) -> Result<OwnedSemaphorePermit, Refused> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            Refused::Limit("the Gateway is at its limit of model calls (max_model_calls)".into())
        })
    }

    pub fn in_use(&self) -> usize {
        self.capacity - self.permits.available_permits()
    }

    pub fn is_reached(&self) -> bool {
        self.permits.available_permits() == 0
    }
}
