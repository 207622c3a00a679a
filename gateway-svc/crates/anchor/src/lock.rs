//! Who may use an anchor when.
//!
//! One operation at a time holds the anchor's [`Work`]. A transfer lets go of it whenever it waits for its box, so that
//! `diff`, `apply` and `publish` never wait for a box. Operations that change the baseline also exclude each other
//! from start to end, so a transfer finds the baseline as it left it.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bytes::Bytes;
use outrigger_workspace::{Error::Stopped, Piece, Source};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore, SemaphorePermit};

use super::{
    Anchor, Progress, Result,
    job::Job,
    record::Setup,
    work::{Place, Work},
};

/// Bounds the operations that work at once, since each has up to eight threads and its git processes.
static WORKING: Semaphore = Semaphore::const_new(64);

/// A session's locks, and what is in memory for it while it is in use.
#[derive(Default)]
pub(super) struct Slot {
    pub work: Arc<Mutex<Option<Work>>>,
    changing: Arc<Mutex<()>>,
}

/// An anchor's [`Work`], held by one operation.
pub(super) struct Locked {
    slot: Arc<Slot>,
    place: Arc<Place>,
    setup: Arc<Setup>,
    /// `None` only inside [`Self::while_unlocked`].
    held: Option<Held>,
}

struct Held {
    work: OwnedMutexGuard<Option<Work>>,
    _permit: SemaphorePermit<'static>,
}

/// The anchor's pieces, for a transfer that has let go of the lock. Each read takes it for a moment.
pub(super) struct UnlockedSource(Arc<Slot>);

impl Anchor {
    /// Runs an operation that leaves the baseline as it is.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        progress: Option<Progress>,
        operation: impl FnOnce(&mut Work, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_locked(progress, |locked, job| operation(locked, job))
            .await
    }

    /// Runs an operation that may change the baseline.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        progress: Option<Progress>,
        operation: impl FnOnce(&mut Locked, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let changing = self.slot.changing.clone().lock_owned().await;
        self.run_locked(progress, move |locked, job| {
            let _changing = changing;
            operation(locked, job)
        })
        .await
    }

    /// Like [`Self::run`], for an operation that waits for a box.
    pub(super) async fn run_locked<T: Send + 'static>(
        &self,
        progress: Option<Progress>,
        operation: impl FnOnce(&mut Locked, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let held = Some(self.slot.hold().await);
        let locked = Locked {
            slot: self.slot.clone(),
            place: self.place.clone(),
            setup: self.setup.clone(),
            held,
        };
        Job::run(progress, move |job| {
            let mut locked = locked;
            locked.load(job)?;
            locked.wake()?;
            locked.finish_adoption(job)?;
            operation(&mut locked, job)
        })
        .await
    }
}

impl Slot {
    async fn hold(&self) -> Held {
        let work = self.work.clone().lock_owned().await;
        Held {
            work,
            _permit: WORKING
                .acquire()
                .await
                .expect("the semaphore is never closed"),
        }
    }
}

impl Locked {
    /// Waits for the box while others may use the anchor.
    pub fn while_unlocked<T>(&mut self, job: &Job, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        self.held = None;
        let result = wait();
        self.held = Some(job.finish(self.slot.hold()));
        self.load(job)?;
        result
    }

    pub fn unlocked_source(&self) -> UnlockedSource {
        UnlockedSource(self.slot.clone())
    }

    fn load(&mut self, job: &Job) -> Result<()> {
        if let Some(held) = &mut self.held
            && held.work.is_none()
        {
            *held.work = Some(Work::load(self.place.clone(), self.setup.clone(), job)?);
        }
        Ok(())
    }
}

impl Deref for Locked {
    type Target = Work;

    fn deref(&self) -> &Work {
        self.held
            .as_ref()
            .and_then(|held| held.work.as_ref())
            .expect("the work is loaded whenever the lock is taken")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Work {
        self.held
            .as_mut()
            .and_then(|held| held.work.as_mut())
            .expect("the work is loaded whenever the lock is taken")
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let Some(held) = &mut self.held else { return };
        if std::thread::panicking() {
            // What is in memory may be half changed, so the next operation loads it again. That must not open the
            // content file a second time while a waiting transfer still appends to it.
            held.work
                .take_if(|work| Arc::strong_count(&work.content) == 1);
        } else if let Some(work) = held.work.as_mut() {
            work.rest();
        }
    }
}

impl Source for UnlockedSource {
    fn read(&self, piece: &Piece) -> outrigger_workspace::Result<Option<Bytes>> {
        self.0
            .work
            .blocking_lock()
            .as_ref()
            .ok_or(Stopped)?
            .read(piece)
    }
}
