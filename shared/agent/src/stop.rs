//! How urgently a run has been told to stop. The level only rises.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// How long after a cancel the Backend is still waited for, in all. Results that exist nowhere else may depend on it.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    #[default]
    No,
    /// Finish the open calls and store their results.
    Drain,
    /// Cut the open calls short and store their results.
    Cancel,
    /// Cut them short and wait for no answer, because the Gateway has already ended the run.
    Abandon,
}

/// The level, and when it reached a cancel.
#[derive(Clone, Default)]
pub struct StopSignal(watch::Sender<(Stop, Option<Instant>)>);

impl StopSignal {
    pub fn level(&self) -> Stop {
        self.0.borrow().0
    }

    pub fn raise(&self, to: Stop) {
        self.0.send_modify(|(level, since)| {
            *level = to.max(*level);
            *since = since.or((to >= Stop::Cancel).then(Instant::now));
        });
    }

    pub fn is_cancelled(&self) -> bool {
        self.level() >= Stop::Cancel
    }

    pub async fn cancelled(&self) {
        self.reached(Stop::Cancel).await;
    }

    /// Waits for `work`, but only until `PATIENCE` after a cancel, and not at all once abandoned.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.reached(Stop::Abandon) => None,
            () = self.cancelled_for(PATIENCE) => None,
        }
    }

    /// Resolves `delay` after the cancel.
    pub async fn cancelled_for(&self, delay: Duration) {
        self.cancelled().await;
        let since = self.0.borrow().1;
        sleep_until(since.unwrap_or_else(Instant::now) + delay).await;
    }

    async fn reached(&self, wanted: Stop) {
        self.0
            .subscribe()
            .wait_for(|(level, _)| *level >= wanted)
            .await
            .ok();
    }
}
