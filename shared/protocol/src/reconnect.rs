//! The one retry policy. `backoff` is unmaintained, so no other module names it.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};
use tonic::Status;

/// The metadata key in which a status carries a wait, in milliseconds.
const RETRY_AFTER: &str = "retry-after-ms";

/// Refuses a call that stored nothing, and says when to repeat it.
pub fn retry_later(message: impl Into<String>, wait: Duration) -> Status {
    let milliseconds = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
    let mut status = Status::resource_exhausted(message);
    status
        .metadata_mut()
        .insert(RETRY_AFTER, milliseconds.into());
    status
}

/// The wait that [`retry_later`] asked for. `None` for any other status.
pub fn retry_hint(status: &Status) -> Option<Duration> {
    let value = status.metadata().get(RETRY_AFTER)?;
    let milliseconds = value.to_str().ok()?.parse().ok()?;
    Some(Duration::from_millis(milliseconds))
}

/// Waits that double, with jitter so that many boxes do not come back in step. It never gives up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// The waits start at `first` and grow to `longest`. Jitter moves each by up to a half.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(first)
            .with_multiplier(2.0)
            .with_max_interval(longest)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    /// Gives the next wait without sleeping, and lengthens the one after it.
    pub fn next_wait(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    /// Sleeps for [`Self::next_wait`].
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_wait()).await;
    }

    /// Goes back to the first wait, as after a success.
    pub fn reset(&mut self) {
        self.0.reset();
    }
}
