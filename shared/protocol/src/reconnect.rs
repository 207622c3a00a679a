//! The one retry policy. `backoff` is unmaintained, so no other module names it.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};
use tonic::Status;

const RETRY_AFTER: &str = "retry-after-ms";

/// Refuses a call that stored nothing, and says when to repeat it.
pub fn retry_later(message: impl Into<String>, wait: Duration) -> Status {
    let mut status = Status::resource_exhausted(message);
    status.metadata_mut().insert(
        RETRY_AFTER,
        u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).into(),
    );
    status
}

/// The wait that [`retry_later`] asked for.
pub fn retry_hint(status: &Status) -> Option<Duration> {
    status
        .metadata()
        .get(RETRY_AFTER)?
        .to_str()
        .ok()?
        .parse()
        .ok()
        .map(Duration::from_millis)
}

/// Waits that double, with jitter so that many boxes do not come back in step. It never gives up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first)
                .with_multiplier(2.0)
                .with_max_interval(longest)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub fn next_wait(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_wait()).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
