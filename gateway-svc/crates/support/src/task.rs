//! Running tasks so that a panic is logged, is reported as a panic, and is never permanent.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use outrigger_protocol::reconnect::Backoff;
use tokio::time::Instant;

const FIRST_RESTART_WAIT: Duration = Duration::from_millis(50);
/// The wait between restarts grows to this, so that a task that always panics cannot fill the log.
/// After a task has run for this long, its waits start again from the first.
const LONGEST_RESTART_WAIT: Duration = Duration::from_secs(30);
/// A panic's message is cut to this length, because it can quote a box's data and it ends up in
/// banners and transcripts.
const MAX_MESSAGE_CHARS: usize = 300;

/// Why a task gave no result. It may have done part of its work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The task panicked, and the panic has been logged.
    #[error(
        "the Gateway panicked in {task} ({message}); this is a bug, so report it with the \
         Gateway's log"
    )]
    Panicked {
        /// What the task was doing, such as "a checkpoint".
        task: String,
        /// The start of the panic's message, on one line.
        message: String,
    },
    /// The runtime shut down before the task ended.
    #[error("the Gateway is stopping")]
    Stopping,
}

/// Runs `work` on a task of its own, so that a caller who hangs up cannot stop it half way.
///
/// For shutdown to wait for it, pass `tracker.track_future(work)`.
pub async fn run_to_end<T: Send + 'static>(
    name: &'static str,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    // Nothing aborts the task, so joining fails only when the runtime shuts down.
    tokio::spawn(catch_panic(name, work))
        .await
        .unwrap_or(Err(Error::Stopping))
}

/// Awaits `work`. If it panics, the panic is logged and becomes the error.
///
/// `name` completes "the Gateway panicked in", as "a checkpoint" does.
pub fn catch_panic<T>(
    name: &str,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Error>> {
    // Unwinding is safe because state is stored before it is acted on: the code that carries on
    // after a panic finds only what a crash would have left.
    AssertUnwindSafe(work).catch_unwind().map(move |result| {
        result.map_err(|payload| {
            let error = Error::Panicked {
                task: name.into(),
                message: panic_message(&*payload),
            };
            tracing::error!("{error}");
            error
        })
    })
}

/// Awaits the future that `start` makes, and after each panic waits and makes another.
///
/// It is for long-lived tasks that reread stored state when they start.
pub async fn supervise<T, F: Future<Output = T>>(name: &str, mut start: impl FnMut() -> F) -> T {
    let mut backoff = Backoff::new(FIRST_RESTART_WAIT, LONGEST_RESTART_WAIT);
    loop {
        let started_at = Instant::now();
        if let Ok(output) = catch_panic(name, start()).await {
            return output;
        }
        if started_at.elapsed() >= LONGEST_RESTART_WAIT {
            backoff.reset();
        }
        backoff.wait().await;
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    let message = formatted.or(literal).unwrap_or("no message");
    message
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_reported_as_one_on_one_line() {
        let result: Result<(), _> = run_to_end("a test", async { panic!("bad\nrow {}", 7) }).await;
        assert_eq!(
            result,
            Err(Error::Panicked {
                task: "a test".into(),
                message: "bad row 7".into()
            })
        );
    }

    #[tokio::test]
    async fn work_outlives_a_caller_who_hangs_up() {
        let (go_on, told_to_go_on) = oneshot::channel();
        let (finish, finished) = oneshot::channel();
        let caller = run_to_end("a test", async move { finish.send(told_to_go_on.await) });
        assert!(caller.now_or_never().is_none());
        go_on.send(1).unwrap();
        assert_eq!(finished.await, Ok(Ok(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_supervised_task_restarts_after_waits_that_grow() {
        let mut starts = Vec::new();
        let output = supervise("a test", || {
            starts.push(Instant::now());
            let count = starts.len();
            async move {
                assert!(count > 6, "not yet");
                count
            }
        });
        assert_eq!(output.await, 7);
        assert!(starts[6] - starts[5] > 4 * (starts[1] - starts[0]));
    }
}
