//! How long an operation waits for a box that does not answer.

use std::time::{Duration, Instant};

use gateway_config::Config;
use outrigger_protocol::reconnect::Backoff;

use crate::Error;

const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// The waits between attempts across a cut connection.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Attempts that a transfer gets however long it has run, since each goes on from the last.
const MIN_ATTEMPTS: u32 = 4;

/// Time enough to notice a hung worker and replace it.
#[derive(Clone, Copy)]
pub(crate) struct Patience(Duration);

impl Patience {
    pub fn new(config: &Config) -> Self {
        Self((config.timing.heartbeat_deadline * 3).max(LEAST_PATIENCE))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    /// Repeats an attempt across cuts in the connection, until the first cut is too long ago.
    pub async fn retry_on_disconnect<T, F>(self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        let mut first_cut = None;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match attempt().await {
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            let since_first_cut = first_cut.get_or_insert_with(Instant::now).elapsed();
            if since_first_cut > self.0 && attempts >= MIN_ATTEMPTS {
                return Err(error);
            }
            backoff.wait().await;
        }
    }
}
