//! One operation on a blocking thread: how it waits, reports progress and learns that its caller has gone.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use outrigger_workspace::Error::Stopped;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Error, Progress, Result};

/// Longer than a box takes to read the largest workspace. Dead connections are found much sooner, by SSH.
const SILENCE: Duration = Duration::from_mins(30);
/// Progress is reported in steps of this many bytes.
const STEP: u64 = 1 << 20;

pub(super) struct Job {
    runtime: Handle,
    stop: CancellationToken,
    progress: Option<Progress>,
    done: AtomicU64,
    total: AtomicU64,
    /// Bytes on the wire.
    pub moved: AtomicU64,
}

impl Job {
    pub async fn run<T: Send + 'static>(
        progress: Option<Progress>,
        work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, total, moved) = Default::default();
        let job = Job {
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            progress,
            done,
            total,
            moved,
        };
        let _stop = job.stop.clone().drop_guard();
        match tokio::task::spawn_blocking(move || work(&job)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Stopped.into()),
        }
    }

    /// Waits for the box, unless the caller goes first.
    pub fn wait<T, E: Into<Error>>(&self, future: impl Future<Output = Result<T, E>>) -> Result<T> {
        match self.finish(async {
            tokio::time::timeout(SILENCE, self.stop.run_until_cancelled(future)).await
        }) {
            Ok(Some(result)) => result.map_err(Into::into),
            Ok(None) => Err(Stopped.into()),
            Err(_) => Err(Error::Connection("the box stopped answering".into())),
        }
    }

    /// Waits whether or not the caller is still there.
    pub fn finish<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Starts a call to the box that goes on while this thread works, and gives a future for its result.
    pub fn start<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let task = AbortOnDropHandle::new(self.runtime.spawn(future));
        async { task.await.unwrap_or(Err(Stopped.into())) }
    }

    /// Starts counting towards a new total.
    pub fn expect(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// Counts bytes as done, and fails if the caller has gone.
    pub fn tick(&self, bytes: u64) -> outrigger_workspace::Result<()> {
        let before = self.done.fetch_add(bytes, Relaxed);
        let total = self.total.load(Relaxed);
        let done = (before + bytes).min(total);
        if let Some(progress) = self
            .progress
            .as_ref()
            .filter(|_| before < total && (done == total || done / STEP > before / STEP))
        {
            progress(done, total);
        }
        self.check()
    }

    pub fn check(&self) -> outrigger_workspace::Result<()> {
        if self.stop.is_cancelled() {
            Err(Stopped)
        } else {
            Ok(())
        }
    }
}
