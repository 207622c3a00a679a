//! Who may use an anchor when.
//!
//! One operation at a time holds the [`OpenAnchor`]. A transfer lets go of it whenever it waits for
//! its box, so that `diff`, `apply` and `publish` never wait for a box. Operations that change the
//! baseline also exclude each other from start to end, so a transfer finds the baseline as it left
//! it.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bytes::Bytes;
use outrigger_workspace::{ChunkId, ChunkSource, Error::Stopped};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore, SemaphorePermit};

use crate::{
    ProgressCallback, Result,
    checkpoint::Adopter,
    job::AnchorJob,
    open::OpenAnchor,
    store::{AnchorHome, record::AnchorSpec},
};

/// Bounds the operations that work at once, over all sessions, since each has up to eight threads
/// and its git processes.
static WORKING: Semaphore = Semaphore::const_new(64);

/// A session's locks, which all its handles share.
#[derive(Default)]
pub struct AnchorLocks {
    /// `None` until an operation has loaded the anchor.
    slot: Arc<Mutex<Option<OpenAnchor>>>,
    /// Held from start to end by each operation that may change the baseline.
    changing_baseline: Arc<Mutex<()>>,
}

/// What it takes to lock an anchor, load it and run an operation on it.
#[derive(Clone)]
pub struct AnchorAccess {
    pub home: Arc<AnchorHome>,
    pub spec: Arc<AnchorSpec>,
    pub locks: Arc<AnchorLocks>,
}

/// The place of a session's [`OpenAnchor`], held to create or delete the anchor.
pub struct SlotGuard {
    slot: OwnedMutexGuard<Option<OpenAnchor>>,
    /// A session's locks last only while something refers to them. Without this, a copy whose
    /// caller has gone would go on under a forgotten lock, beside the next copy under a new one.
    _locks: Arc<AnchorLocks>,
}

/// An [`OpenAnchor`], held by one operation.
pub struct AnchorGuard {
    access: AnchorAccess,
    /// `None` only inside [`Self::while_unlocked`].
    held: Option<HeldSlot>,
}

struct HeldSlot {
    slot: OwnedMutexGuard<Option<OpenAnchor>>,
    _permit: SemaphorePermit<'static>,
}

/// The anchor's chunks, for a transfer that has let go of the lock. Each read takes the lock for a
/// moment.
pub struct UnlockedSource(Arc<AnchorLocks>);

impl AnchorAccess {
    /// Runs an operation that leaves the baseline as it is. Any adoption that a crash interrupted
    /// is finished first.
    pub async fn run<T: Send + 'static>(
        &self,
        progress: Option<ProgressCallback>,
        operation: impl FnOnce(&mut AnchorGuard, &AnchorJob) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let held = self.locks.hold().await;
        let mut anchor = AnchorGuard {
            access: self.clone(),
            held: Some(held),
        };

        AnchorJob::run(progress, move |job| {
            anchor.ensure_loaded(job)?;
            anchor.wake()?;
            Adopter::new(&mut anchor, job).recover()?;
            operation(&mut anchor, job)
        })
        .await
    }

    /// Runs an operation that may change the baseline.
    pub async fn change_baseline<T: Send + 'static>(
        &self,
        progress: Option<ProgressCallback>,
        operation: impl FnOnce(&mut AnchorGuard, &AnchorJob) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let changing = self.locks.changing_baseline.clone().lock_owned().await;
        self.run(progress, move |anchor, job| {
            // The thread holds the lock, since it may go on after this future has been dropped.
            let _changing = changing;
            operation(anchor, job)
        })
        .await
    }
}

impl AnchorLocks {
    /// Locks the anchor without loading it, to create or delete it.
    pub async fn lock_slot(self: &Arc<Self>) -> SlotGuard {
        SlotGuard {
            slot: self.slot.clone().lock_owned().await,
            _locks: self.clone(),
        }
    }

    async fn hold(&self) -> HeldSlot {
        let slot = self.slot.clone().lock_owned().await;
        let permit = WORKING
            .acquire()
            .await
            .expect("the semaphore is never closed");
        HeldSlot {
            slot,
            _permit: permit,
        }
    }
}

impl SlotGuard {
    /// `None` until the anchor has been loaded.
    pub fn anchor(&mut self) -> &mut Option<OpenAnchor> {
        &mut self.slot
    }
}

impl AnchorGuard {
    /// Waits for the box while others may use the anchor.
    pub fn while_unlocked<T>(
        &mut self,
        job: &AnchorJob,
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.held = None;
        let result = wait();
        self.held = Some(job.block_on(self.access.locks.hold()));
        self.ensure_loaded(job)?;
        result
    }

    pub fn unlocked_source(&self) -> UnlockedSource {
        UnlockedSource(self.access.locks.clone())
    }

    fn ensure_loaded(&mut self, job: &AnchorJob) -> Result<()> {
        if let Some(held) = &mut self.held
            && held.slot.is_none()
        {
            let AnchorAccess { home, spec, .. } = &self.access;
            *held.slot = Some(OpenAnchor::load(home.clone(), spec.clone(), job)?);
        }
        Ok(())
    }
}

impl Deref for AnchorGuard {
    type Target = OpenAnchor;

    fn deref(&self) -> &OpenAnchor {
        self.held
            .as_ref()
            .and_then(|held| held.slot.as_ref())
            .expect("the anchor is loaded whenever the lock is taken")
    }
}

impl DerefMut for AnchorGuard {
    fn deref_mut(&mut self) -> &mut OpenAnchor {
        self.held
            .as_mut()
            .and_then(|held| held.slot.as_mut())
            .expect("the anchor is loaded whenever the lock is taken")
    }
}

impl Drop for AnchorGuard {
    fn drop(&mut self) {
        let Some(held) = &mut self.held else { return };
        if std::thread::panicking() {
            // What is in memory may be half changed, so the next operation loads it again. That
            // must not open the content file a second time while a waiting transfer still appends
            // to it.
            held.slot
                .take_if(|anchor| Arc::strong_count(anchor.store.content()) == 1);
        } else if let Some(anchor) = held.slot.as_mut() {
            anchor.rest();
        }
    }
}

impl ChunkSource for UnlockedSource {
    fn read(&self, chunk: &ChunkId) -> outrigger_workspace::Result<Option<Bytes>> {
        let slot = self.0.slot.blocking_lock();
        slot.as_ref().ok_or(Stopped)?.store.read(chunk)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use gateway_support::weak_map::WeakMap;

    use super::*;

    #[test]
    fn a_slot_stays_locked_when_only_its_guard_is_left() {
        let mut by_session = WeakMap::default();
        let mut try_lock = || {
            by_session
                .get_or_insert_with(1, AnchorLocks::default)
                .lock_slot()
                .now_or_never()
        };

        let first = try_lock();
        assert!(first.is_some() && try_lock().is_none());
        drop(first);
        assert!(try_lock().is_some());
    }
}
