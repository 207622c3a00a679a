//! Waiting out a database that cannot be written, such as one on a full disk.

use std::{convert::Infallible, time::Duration};

use gateway_domain::{Refused, session::Draft};
use gateway_events::Phase;
use outrigger_protocol::reconnect::{Backoff, retry_hint};
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::{Error, Session};

/// The waits between tries at a database that cannot be written.
fn store_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(50), Duration::from_secs(2))
}

impl Session {
    /// Like [`Self::change`], but tries again for as long as the database cannot be written. `edit`
    /// runs on the latest state each time.
    pub async fn commit_with_retry<T>(
        &self,
        name: &'static str,
        edit: impl Fn(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Error> {
        let pause = |wait, cause| self.log_and_pause(wait, cause);
        let Ok(result) = self.commit_with_pauses(name, edit, pause).await;
        result
    }

    /// Like [`Self::commit_with_retry`], but the caller does the waiting between tries.
    ///
    /// `pause` is given how long to wait and why. If it fails, the retries end with its error.
    pub async fn commit_with_pauses<T, E, P>(
        &self,
        name: &'static str,
        edit: impl Fn(&mut Draft) -> Result<T, Refused>,
        pause: impl Fn(Duration, String) -> P,
    ) -> Result<Result<T, Error>, E>
    where
        P: Future<Output = Result<(), E>>,
    {
        let mut backoff = store_backoff();
        loop {
            let cause = match self.change(name, &edit).await {
                Err(error @ Error::Store(_)) => gateway_text::chain(&error),
                result => return Ok(result),
            };
            pause(backoff.next_wait(), cause).await?;
        }
    }

    /// Repeats a local loop's request for as long as a worker would: while it is shed, or the
    /// database cannot be written.
    pub async fn request_with_retry<T, F>(&self, request: impl Fn() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut backoff = store_backoff();
        let mut has_waited = false;
        loop {
            match request().await {
                Err(status) if is_transient(&status) => {
                    self.feed.phase(Phase::Retrying, status.message());
                    sleep(retry_hint(&status).unwrap_or_else(|| backoff.next_wait())).await;
                    has_waited = true;
                }
                result => {
                    if has_waited {
                        self.feed.end_phase();
                    }
                    return result;
                }
            }
        }
    }

    async fn log_and_pause(&self, wait: Duration, cause: String) -> Result<(), Infallible> {
        tracing::error!(session = self.identity.name, "{cause}");
        self.feed.phase(Phase::Retrying, cause);
        sleep(wait).await;
        self.feed.end_phase_if(Phase::Retrying);
        Ok(())
    }
}

fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::ResourceExhausted)
}
