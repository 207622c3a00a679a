//! How urgently a run has been told to stop. The level only rises.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// For how long after a cancel a run still waits for its backend, over all requests. The wait lets
/// it store tool results that exist nowhere else.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// What a run should do with the tool calls that are open, from the mildest to the most urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopLevel {
    #[default]
    KeepGoing,
    /// Finish the open calls and store their results.
    Drain,
    /// Cut the open calls short and store their results.
    Cancel,
    /// Cut the open calls short and wait for no answer, because the Gateway has ended the run.
    Abandon,
}

#[derive(Clone, Copy, Default)]
struct StopState {
    level: StopLevel,
    /// When the level first reached [`StopLevel::Cancel`] or more.
    cancelled_at: Option<Instant>,
}

/// A run's stop level. Clones share it.
#[derive(Clone, Default)]
pub struct StopSignal(watch::Sender<StopState>);

impl StopSignal {
    pub fn level(&self) -> StopLevel {
        self.0.borrow().level
    }

    /// Does nothing if the level is already as high.
    pub fn raise(&self, level: StopLevel) {
        self.0.send_modify(|state| {
            state.level = state.level.max(level);
            if level >= StopLevel::Cancel {
                state.cancelled_at.get_or_insert_with(Instant::now);
            }
        });
    }

    /// Whether the run is cancelled or abandoned.
    pub fn is_cancelled(&self) -> bool {
        self.level() >= StopLevel::Cancel
    }

    /// Resolves once the run is cancelled or abandoned.
    pub async fn cancelled(&self) {
        self.reached(StopLevel::Cancel).await;
    }

    /// Resolves once the run has been cancelled for this long.
    pub async fn cancelled_for(&self, delay: Duration) {
        self.cancelled().await;
        let cancelled_at = self.0.borrow().cancelled_at;
        sleep_until(cancelled_at.unwrap_or_else(Instant::now) + delay).await;
    }

    /// Waits for `work`. Gives up, with `None`, once the run is abandoned or has been cancelled for
    /// [`CANCEL_GRACE`].
    pub async fn within_grace<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.reached(StopLevel::Abandon) => None,
            () = self.cancelled_for(CANCEL_GRACE) => None,
        }
    }

    async fn reached(&self, level: StopLevel) {
        let mut changes = self.0.subscribe();
        changes.wait_for(|state| state.level >= level).await.ok();
    }
}
