//! How urgently a run has been told to stop. The level only rises.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};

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

#[derive(Clone, Default)]
pub struct StopSignal(watch::Sender<Stop>);

impl StopSignal {
    pub fn level(&self) -> Stop {
        *self.0.borrow()
    }

    pub fn raise(&self, to: Stop) {
        self.0.send_modify(|level| *level = to.max(*level));
    }

    pub fn is_cancelled(&self) -> bool {
        self.level() >= Stop::Cancel
    }

    pub async fn cancelled(&self) {
        self.reached(Stop::Cancel).await;
    }

    /// Waits for `work`, but no longer than `patience` once the run is cancelled, and not at all once abandoned.
    pub async fn bound<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.reached(Stop::Abandon) => None,
            () = self.cancelled_for(patience) => None,
        }
    }

    /// Resolves `delay` after it sees the run cancelled.
    pub async fn cancelled_for(&self, delay: Duration) {
        self.cancelled().await;
        sleep(delay).await;
    }

    async fn reached(&self, wanted: Stop) {
        self.0.subscribe().wait_for(|level| *level >= wanted).await.ok();
    }
}
