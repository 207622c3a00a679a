//! Keeping a box's lease alive, and finding out when it is gone.

use std::{sync::Arc, time::Duration};

use gateway_domain::environment::Lease;
use gateway_provider::{Error as ProviderError, Presence};
use gateway_support::clock::{Deadline, Millis};
use outrigger_protocol::reconnect::Backoff;
use tokio::time::{Instant, timeout};

use crate::{connection::BoxConnection, lease::LeaseClient, record::RecordHandle};

/// A renewal may take two of its periods, or this long if that is more.
const LEAST_RENEWAL_TIME: Duration = Duration::from_secs(5);
/// The waits between inspections of a box that keeps failing.
const FIRST_INSPECT_WAIT: Duration = Duration::from_millis(100);
const LONGEST_INSPECT_WAIT: Duration = Duration::from_secs(30);

/// The reconciler's calls to the provider while a box is in use.
pub(super) struct LeaseWatch<'a> {
    pub record: &'a Arc<RecordHandle>,
    pub connection: &'a BoxConnection,
    pub client: &'a LeaseClient,
}

impl LeaseWatch<'_> {
    /// Runs from when the box is leased until it is condemned.
    pub async fn run(&self) {
        self.record
            .until(|record| record.lease.is_some() || record.state.is_condemned())
            .await;
        let Ok(links) = self.connection.links() else {
            return;
        };

        let lease = links.lease();
        let watch = async { tokio::join!(self.keep_renewing(lease), self.keep_inspecting(lease)) };
        tokio::select! {
            () = self.record.until_condemned() => {}
            _ = watch => {}
        }
    }

    /// Renews a lease that asks for it, whether or not the box can be reached.
    async fn keep_renewing(&self, lease: &Lease) {
        let Some(period) = lease.renew_every else {
            return;
        };
        let mut backoff = Backoff::new(period / 8, period);
        loop {
            let period_end = Deadline::after(period);
            let renewed = self.renew_in_time(lease, period).await;
            let next_renewal = match &renewed {
                Ok(_) => {
                    backoff.reset();
                    period_end
                }
                Err(error) => {
                    let id = self.record.id();
                    tracing::warn!(environment = %id, "cannot renew the lease: {error}");
                    self.connection.request_inspection();
                    Deadline::after(backoff.next_wait().min(period))
                }
            };
            self.store_renewal(renewed).await;
            next_renewal.passed().await;
        }
    }

    async fn renew_in_time(
        &self,
        lease: &Lease,
        period: Duration,
    ) -> Result<Option<Millis>, ProviderError> {
        let limit = period.saturating_mul(2).max(LEAST_RENEWAL_TIME);
        match timeout(limit, self.client.renew(lease)).await {
            Ok(renewed) => renewed,
            Err(_) => Err(ProviderError::Unknown(
                "the provider did not answer in time".into(),
            )),
        }
    }

    /// Stores a renewal's failure, or the new hard expiry if it gave one.
    async fn store_renewal(&self, renewed: Result<Option<Millis>, ProviderError>) {
        let stored = self
            .record
            .change("environment.renewed", move |record, _| match renewed {
                Ok(expires_at) => {
                    record.renewal_error = None;
                    record.expires_at = expires_at.or(record.expires_at);
                }
                Err(error) => record.renewal_error = Some(error.to_string()),
            });
        // A full disk must not hold up the next renewal, which stores the same things again.
        stored.await.ok();
    }

    /// Asks the provider whether the box exists, each time that a failed call gives reason to.
    async fn keep_inspecting(&self, lease: &Lease) {
        let mut backoff = Backoff::new(FIRST_INSPECT_WAIT, LONGEST_INSPECT_WAIT);
        loop {
            let calm_since = Instant::now();
            self.connection.inspection_requested().await;
            if calm_since.elapsed() > LONGEST_INSPECT_WAIT {
                backoff.reset();
            }
            self.inspect(lease).await;
            backoff.wait().await;
        }
    }

    /// Asks the provider once, and condemns the box if it is gone.
    pub async fn inspect(&self, lease: &Lease) {
        match self.client.inspect(lease).await {
            Ok(Presence::Alive) => {}
            Ok(Presence::Gone) => {
                let cause = "its provider says that it is gone".into();
                if self.record.condemn(cause).await.is_err() {
                    // The answer could not be stored, so the question is asked again.
                    self.connection.request_inspection();
                }
            }
            Err(error) => {
                let id = self.record.id();
                tracing::debug!(environment = %id, "cannot inspect the lease: {error}");
            }
        }
    }
}
