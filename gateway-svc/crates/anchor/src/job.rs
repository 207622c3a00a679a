//! One operation on a blocking thread: how it waits, reports progress and learns that its caller
//! has gone.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use outrigger_workspace::Error::Stopped;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Error, ProgressCallback, Result};

/// Longer than a box takes to read the largest workspace. SSH finds a dead connection much sooner.
const MAX_BOX_SILENCE: Duration = Duration::from_mins(30);
/// Progress is reported in steps of this many bytes.
const PROGRESS_STEP: u64 = 1 << 20;

/// What a running operation knows of its caller.
pub struct AnchorJob {
    runtime: Handle,
    /// Cancelled when the caller drops the operation's future.
    caller_gone: CancellationToken,
    progress: Option<ProgressCallback>,
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
    wire_bytes: AtomicU64,
}

impl AnchorJob {
    /// Runs `work` on a blocking thread. A panic there is raised again here.
    pub async fn run<T: Send + 'static>(
        progress: Option<ProgressCallback>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let job = Self {
            runtime: Handle::current(),
            caller_gone: CancellationToken::new(),
            progress,
            done_bytes: AtomicU64::default(),
            total_bytes: AtomicU64::default(),
            wire_bytes: AtomicU64::default(),
        };
        let _cancel_on_drop = job.caller_gone.clone().drop_guard();

        match tokio::task::spawn_blocking(move || work(&job)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Stopped.into()),
        }
    }

    /// Waits for the box, unless the caller goes first.
    pub fn wait_for_box<T, E: Into<Error>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let future = self.caller_gone.run_until_cancelled(future);
        match self.block_on(async { tokio::time::timeout(MAX_BOX_SILENCE, future).await }) {
            Ok(Some(result)) => result.map_err(Into::into),
            Ok(None) => Err(Stopped.into()),
            Err(_) => Err(Error::Connection("the box stopped answering".into())),
        }
    }

    /// Waits whether or not the caller is still there.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Starts a call to the box that goes on while this thread works. Dropping the future that it
    /// gives aborts the call.
    pub fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let task = AbortOnDropHandle::new(self.runtime.spawn(future));
        async { task.await.unwrap_or(Err(Stopped.into())) }
    }

    /// Starts counting progress towards a new total.
    pub fn start_progress(&self, total_bytes: u64) {
        self.done_bytes.store(0, Relaxed);
        self.total_bytes.store(total_bytes, Relaxed);
    }

    /// Counts bytes as done, and fails if the caller has gone.
    pub fn advance(&self, bytes: u64) -> outrigger_workspace::Result<()> {
        let before = self.done_bytes.fetch_add(bytes, Relaxed);
        let total = self.total_bytes.load(Relaxed);
        let done = (before + bytes).min(total);

        let is_new_step = done == total || done / PROGRESS_STEP > before / PROGRESS_STEP;
        if let Some(progress) = &self.progress
            && before < total
            && is_new_step
        {
            progress(done, total);
        }
        self.check_cancelled()
    }

    /// Fails if the caller has gone.
    pub fn check_cancelled(&self) -> outrigger_workspace::Result<()> {
        if self.caller_gone.is_cancelled() {
            Err(Stopped)
        } else {
            Ok(())
        }
    }

    pub fn count_wire_bytes(&self, bytes: usize) {
        self.wire_bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// The bytes that have gone to the box and come from it so far.
    pub fn wire_bytes(&self) -> u64 {
        self.wire_bytes.load(Relaxed)
    }
}
