//! Calls to a provider, each between its two failpoints, and the rule for repeating them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use gateway_domain::environment::{EnvironmentState, Lease};
use gateway_provider::{Error, Operation, Presence, SnapshotOutcome};
use gateway_support::{clock::Millis, failpoint};
use outrigger_protocol::reconnect::Backoff;
use tokio::time::Instant;

use crate::{context::FleetContext, origin::Origin, record::RecordHandle};

/// Tries of a call that fails transiently, before its failure stands.
const MAX_TRIES: u32 = 5;
const FIRST_RETRY_WAIT: Duration = Duration::from_millis(200);
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(5);
/// How much of a lease's id is stored and shown. The id is the provider's text.
const MAX_LEASE_ID_CHARS: usize = 200;

/// One box's provider, with the arguments that each call about that box takes.
pub(crate) struct LeaseClient {
    origin: Arc<Origin>,
    context: Arc<FleetContext>,
    record: Arc<RecordHandle>,
    /// Whether it is certain that no call has made a lease, so that there is none to destroy.
    ///
    /// It is not stored: after a restart, only a box that was still queued can be sure of that.
    no_lease_created: AtomicBool,
}

impl LeaseClient {
    pub fn new(origin: Arc<Origin>, context: Arc<FleetContext>, record: Arc<RecordHandle>) -> Self {
        let is_queued = record.get().state == EnvironmentState::Requested;
        Self {
            origin,
            context,
            record,
            no_lease_created: AtomicBool::new(is_queued),
        }
    }

    /// The name by which the provider knows the box. It also names the box's folder.
    pub fn operation_id(&self) -> String {
        self.operation().to_string()
    }

    fn operation(&self) -> Operation {
        let record = self.record.get();
        let profile = self.origin.profile();
        let context = self.context.provider_context();
        Operation {
            gateway: context.gateway,
            environment: record.id,
            seed: record.seed.clone(),
            created_at: record.created_at,
            ttl: profile.ttl,
            loan: self.origin.customization().loan.clone(),
            snapshot: record.snapshot.map(|id| context.operation_id(id)),
        }
    }

    pub fn no_lease_created(&self) -> bool {
        self.no_lease_created.load(Relaxed)
    }

    /// Takes the caller's word that no lease exists.
    pub fn assume_no_lease(&self) {
        self.no_lease_created.store(true, Relaxed);
    }

    /// Leases the box, trying again after a transient failure for as long as it `is_wanted`.
    pub async fn provision(&self, is_wanted: impl Fn() -> bool) -> Result<Lease, Error> {
        retry_provider_call("provision", || async {
            if !is_wanted() {
                return Err(Error::Refused("it is no longer wanted".into()));
            }
            self.provision_once().await
        })
        .await
    }

    async fn provision_once(&self) -> Result<Lease, Error> {
        // The flag is cleared first, because a call that is dropped halfway may leave a lease.
        let had_no_lease = self.no_lease_created.swap(false, Relaxed);
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        let result = provider.provision(&context, &operation).await;

        let made_nothing = result.as_ref().is_err_and(Error::made_nothing);
        self.no_lease_created
            .store(had_no_lease && made_nothing, Relaxed);
        result
    }

    pub async fn inspect(&self, lease: &Lease) -> Result<Presence, Error> {
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        let inspect = provider.inspect(&context, &operation, lease);
        provider_call("inspect", inspect).await
    }

    /// Gives the lease's new hard expiry, if the provider names one.
    pub async fn renew(&self, lease: &Lease) -> Result<Option<Millis>, Error> {
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        let renew = provider.renew(&context, &operation, lease);
        provider_call("renew", renew).await
    }

    /// Seals the box, trying again after a transient failure.
    pub async fn seal(&self, lease: &Lease) -> Result<(), Error> {
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        retry_provider_call("seal", || provider.seal(&context, &operation, lease)).await
    }

    /// Has a snapshot taken of the box. It is tried only once, since a session is waiting.
    pub async fn snapshot(&self, lease: &Lease, max_bytes: u64) -> Result<SnapshotOutcome, Error> {
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        let snapshot = provider.snapshot(&context, &operation, lease, max_bytes);
        provider_call("snapshot", snapshot).await
    }

    /// Destroys the box, trying again after a transient failure that comes within `retry_for`.
    ///
    /// There is no `lease` if `provision` never answered.
    pub async fn destroy(&self, lease: Option<&Lease>, retry_for: Duration) -> Result<(), Error> {
        let provider = &self.origin.provider;
        let context = self.context.provider_context();
        let operation = self.operation();
        retry_within(retry_for, "destroy", || {
            provider.destroy(&context, &operation, lease)
        })
        .await
    }
}

/// A lease's id, made safe to store and show.
pub(crate) fn printable_id(lease: &Lease) -> String {
    gateway_text::one_line(&lease.id, MAX_LEASE_ID_CHARS)
}

/// Makes one provider call between its failpoints.
pub(crate) async fn provider_call<T>(name: &str, call: impl Future<Output = T>) -> T {
    failpoint!("provider.{name}.before");
    let result = call.await;
    failpoint!("provider.{name}.after");
    tracing::debug!("the provider answered {name}");
    result
}

/// Makes a provider call, and repeats it a few times while it fails transiently.
pub(crate) async fn retry_provider_call<T, F>(
    name: &str,
    attempt: impl FnMut() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    retry_within(Duration::MAX, name, attempt).await
}

/// Like [`retry_provider_call`], but a failure that comes after `time` stands.
async fn retry_within<T, F>(
    time: Duration,
    name: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let began = Instant::now();
    let mut backoff = Backoff::new(FIRST_RETRY_WAIT, LONGEST_RETRY_WAIT);
    for _ in 1..MAX_TRIES {
        match provider_call(name, attempt()).await {
            Err(error) if error.is_transient() && began.elapsed() < time => {
                tracing::warn!("{name} failed, and is tried again: {error}");
            }
            result => return result,
        }
        backoff.wait().await;
    }
    provider_call(name, attempt()).await
}
