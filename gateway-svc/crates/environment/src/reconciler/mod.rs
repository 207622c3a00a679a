//! The reconciler of one box. It takes the step that the box's stored state calls for. Each step
//! reads only the stored record, and is safe to repeat.
//!
//! - `lease_watch` renews the lease, and asks the provider about a box that does not answer.
//! - `preparation` runs set-up, the seal and the second hygiene check, when a move asks for them.
//! - `snapshot` has the box start from a snapshot, or takes one after its set-up.

mod lease_watch;
mod preparation;
mod snapshot;

use std::{
    future::pending,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use gateway_domain::environment::{
    EnvironmentEvent, EnvironmentRecord, EnvironmentState, Preparation,
};
use gateway_support::{clock, failpoint, task};
use outrigger_protocol::reconnect::Backoff;
use tokio::time::{sleep, timeout};

pub use self::preparation::{PendingPreparation, PreparationEvent};
use self::{lease_watch::LeaseWatch, preparation::Preparer, snapshot::SnapshotSteps};
use crate::{
    Error,
    connection::{BoxConnection, WorkerCommand},
    context::FleetContext,
    hygiene::Hygiene,
    lease::{self, LeaseClient},
    origin::Origin,
    record::RecordHandle,
    trial_hold::TrialHold,
};

/// The waits between tries of a step that has failed.
const FIRST_STEP_WAIT: Duration = Duration::from_millis(200);
const LONGEST_STEP_WAIT: Duration = Duration::from_secs(5);
/// The waits between dials to a free box.
const FIRST_DIAL_WAIT: Duration = Duration::from_millis(100);
const LONGEST_DIAL_WAIT: Duration = Duration::from_secs(30);
/// The waits between tries of an orphan's teardown.
const FIRST_ORPHAN_WAIT: Duration = Duration::from_secs(1);
const LONGEST_ORPHAN_WAIT: Duration = Duration::from_mins(10);
/// How long a `provision` call may go on once the box is no longer wanted. Teardown is surer when
/// the call's answer is known.
const PROVISION_GRACE: Duration = Duration::from_secs(5);
/// How long a caller waits for the provider to say whether a box exists.
const INSPECT_TIME: Duration = Duration::from_secs(10);
/// A teardown that has been failing for this long is shown as orphaned, and retried as one.
const TEARDOWN_RETRY_TIME: Duration = Duration::from_secs(10);
/// When a forced teardown takes this long, the Gateway tries to log in to the box's host.
const SLOW_TEARDOWN: Duration = Duration::from_secs(2);
/// How long that host then has to answer.
const HOST_ANSWER_TIME: Duration = Duration::from_secs(8);

/// Brings one box to the state that its record asks for, from provisioning to proven teardown.
pub(crate) struct Reconciler {
    context: Arc<FleetContext>,
    origin: Arc<Origin>,
    record: Arc<RecordHandle>,
    connection: Arc<BoxConnection>,
    lease: LeaseClient,
    trial: Option<TrialHold>,
    /// Held during a preparation, so that a repeated request waits for the one before it to stop.
    preparing: tokio::sync::Mutex<()>,
    is_started: AtomicBool,
}

impl Reconciler {
    pub fn new(
        context: Arc<FleetContext>,
        origin: Arc<Origin>,
        record: Arc<RecordHandle>,
        connection: Arc<BoxConnection>,
        lease: LeaseClient,
        trial: Option<TrialHold>,
    ) -> Self {
        Self {
            context,
            origin,
            record,
            connection,
            lease,
            trial,
            preparing: tokio::sync::Mutex::new(()),
            is_started: AtomicBool::new(false),
        }
    }

    /// Starts the reconciler's task, unless it has been started already.
    pub fn start(self: &Arc<Self>) {
        if self.is_started.swap(true, Relaxed) {
            return;
        }
        let this = self.clone();
        self.context.spawn(async move {
            let name = format!("the reconciler of box {}", this.record.id());
            task::supervise(&name, || this.run()).await;
        });
    }

    /// Starts preparing the box, beside the reconciler's other work.
    pub fn prepare(self: &Arc<Self>, working_directory: &Path) -> PendingPreparation {
        self.start();
        let (pending, requester) = preparation::channel();
        let this = self.clone();
        let working_directory = working_directory.to_owned();
        self.context.spawn(async move {
            let _preparing = this.preparing.lock().await;
            let preparer = Preparer {
                record: &this.record,
                connection: &this.connection,
                lease: &this.lease,
                hygiene: this.hygiene(),
                snapshots: this.snapshot_steps(),
                set_up_command: this.due_set_up_command(),
                requester,
            };
            preparer.run(&working_directory).await;
        });
        pending
    }

    /// The profile's set-up command, if it has one that has not yet succeeded on this box.
    pub fn due_set_up_command(&self) -> Option<&str> {
        if self.record.get().preparation.has_set_up() {
            return None;
        }
        self.origin.profile().setup.as_deref()
    }

    pub fn lease(&self) -> &LeaseClient {
        &self.lease
    }

    /// `None` unless the box is one of `doctor`'s.
    pub fn trial(&self) -> Option<&TrialHold> {
        self.trial.as_ref()
    }

    /// Asks the provider now whether the box exists, and condemns it if it does not.
    pub async fn inspect_now(&self) {
        if let Ok(links) = self.connection.links() {
            let lease_watch = self.lease_watch();
            let inspect = lease_watch.inspect(links.lease());
            timeout(INSPECT_TIME, inspect).await.ok();
        }
    }

    /// Resolves, with the reason, if a teardown is slow and the box's host does not answer.
    ///
    /// It never resolves if the host answers, since removing a large box rightly takes long.
    pub async fn until_host_is_silent(&self) -> String {
        let Some(host) = self.origin.provider.host() else {
            return pending().await;
        };
        sleep(SLOW_TEARDOWN).await;

        let dial = self.context.access.dialer.connect(&host);
        if timeout(HOST_ANSWER_TIME, dial).await.is_ok() {
            return pending().await;
        }
        let seconds = HOST_ANSWER_TIME.as_secs();
        format!("its host has not answered for {seconds} s")
    }

    /// Stores that teardown has failed, so that the lease may still exist.
    pub async fn orphan(&self, why: String) -> Result<(), Error> {
        let error = format!("teardown is not proven, and is being retried: {why}");
        self.record
            .change("environment.orphaned", move |record, now| {
                if record.apply(EnvironmentEvent::TeardownFailed, now) {
                    record.error = Some(error);
                }
            })
            .await
    }

    async fn run(&self) {
        let lease_watch = self.lease_watch();
        tokio::join!(self.take_steps(), lease_watch.run());
    }

    /// Takes one step after another, until the box has ended.
    async fn take_steps(&self) {
        let mut step_backoff = Backoff::new(FIRST_STEP_WAIT, LONGEST_STEP_WAIT);
        let mut orphan_backoff = Backoff::new(FIRST_ORPHAN_WAIT, LONGEST_ORPHAN_WAIT);
        loop {
            let record = self.record.get();
            // A step's future is large, and most boxes are in none.
            let step = Box::pin(self.step(&record, &mut orphan_backoff));
            let result = tokio::select! {
                result = step => result,
                () = self.until_step_is_outdated(&record) => Ok(()),
            };
            match result {
                Ok(()) if record.state.has_ended() => return,
                Ok(()) => step_backoff.reset(),
                Err(error) => {
                    let error = gateway_text::chain(&error);
                    tracing::warn!(environment = %self.record.id(), "{error}");
                    step_backoff.wait().await;
                }
            }
        }
    }

    async fn step(
        &self,
        record: &EnvironmentRecord,
        orphan_backoff: &mut Backoff,
    ) -> Result<(), Error> {
        match record.state {
            // The fleet admits a requested box, and its session releases an attached one.
            EnvironmentState::Requested | EnvironmentState::Attached => pending().await,
            EnvironmentState::Provisioning => self.provision(record).await,
            EnvironmentState::Bootstrapping => self.bootstrap(record).await,
            EnvironmentState::Ready | EnvironmentState::Idle => self.stand_by(record).await,
            EnvironmentState::Draining => self.drain().await,
            EnvironmentState::Destroying => self.destroy(record, TEARDOWN_RETRY_TIME).await,
            // A box whose record is damaged may hold work, so only the user can have it destroyed.
            EnvironmentState::Orphaned if record.damaged => pending().await,
            EnvironmentState::Orphaned => {
                orphan_backoff.wait().await;
                self.destroy(record, Duration::ZERO).await
            }
            EnvironmentState::Destroyed | EnvironmentState::Failed => Ok(()),
        }
    }

    /// Resolves when the record no longer calls for the step that was begun from `began`.
    async fn until_step_is_outdated(&self, began: &EnvironmentRecord) {
        // A box that is taken and given back between two looks is idle again, since a later time.
        self.record
            .until(|now| now.state != began.state || now.idle_since != began.idle_since)
            .await;
        if began.state == EnvironmentState::Provisioning {
            sleep(PROVISION_GRACE).await;
        }
    }

    #[tracing::instrument(
        skip_all,
        fields(environment = %record.id, profile = record.profile_name, provider = record.provider),
    )]
    async fn provision(&self, record: &EnvironmentRecord) -> Result<(), Error> {
        let snapshots = self.snapshot_steps();
        snapshots.choose().await?;

        let is_wanted = || self.record.get().state == EnvironmentState::Provisioning;
        let mut lease = match self.lease.provision(is_wanted).await {
            Ok(lease) => lease,
            Err(error) => return self.fail_start(error.to_string()).await,
        };
        let inherited = snapshots.inherited_effect(&lease).await?;
        lease.from_snapshot = inherited.is_some();
        self.record
            .change("environment.leased", move |record, now| {
                match inherited {
                    Some(effect) => record.preparation = Preparation::SetUp(effect),
                    None => record.snapshot = None,
                }
                record.lease_id = Some(lease::printable_id(&lease));
                record.expires_at = lease.expires_at;
                record.lease = Some(lease);
                record.apply(EnvironmentEvent::Leased, now);
            })
            .await
    }

    /// Installs the worker's program, and makes the first hygiene check.
    #[tracing::instrument(
        skip_all,
        fields(environment = %record.id, profile = record.profile_name),
    )]
    async fn bootstrap(&self, record: &EnvironmentRecord) -> Result<(), Error> {
        let links = self.connection.links()?;
        let layout = links.bootstrap(|why| self.note_still_booting(why)).await;
        let checked =
            layout.and_then(|layout| self.hygiene().check_contents(&layout, links.lease()));

        let findings = match checked {
            Ok(findings) => findings,
            Err(error) => return self.fail_start(gateway_text::chain(&error)).await,
        };
        self.record.add_findings(findings).await?;
        self.record
            .apply("environment.ready", EnvironmentEvent::Bootstrapped)
            .await
    }

    /// Condemns a box that cannot start. Its snapshot may be the cause, so the next box gets none.
    async fn fail_start(&self, cause: String) -> Result<(), Error> {
        if !self.record.get().state.is_condemned() {
            self.snapshot_steps().drop_chosen(&cause).await?;
        }
        self.record.condemn(cause).await
    }

    /// Shows the user why a new box does not answer yet, and checks that it still exists.
    async fn note_still_booting(&self, why: String) {
        self.connection.request_inspection();
        let note = self.record.change("environment.booting", move |record, _| {
            if record.state == EnvironmentState::Bootstrapping {
                record.error = Some(format!("not answering yet: {why}"));
            }
        });
        // The note is only for show, and the next try stores it again.
        note.await.ok();
    }

    /// Keeps a free box connected until its time is up, and then releases it.
    async fn stand_by(&self, record: &EnvironmentRecord) -> Result<(), Error> {
        let profile = self.origin.profile();
        let too_old_at = record.too_old_at(clock::millis(profile.ttl));
        let idle_since = record.idle_since.unwrap_or_default();
        let idle_stop_at = idle_since.saturating_add(clock::millis(profile.idle_stop));
        let is_in_warm_pool = record.pooled && self.context.keeps_free_boxes();
        let release_at = if is_in_warm_pool {
            too_old_at
        } else {
            too_old_at.min(idle_stop_at)
        };

        tokio::select! {
            () = clock::sleep_until(release_at) => {}
            () = self.stay_connected() => {}
        }
        self.record.release_unclaimed().await
    }

    /// Redials after every break. A connected box is quick to take, and its death is noticed.
    async fn stay_connected(&self) {
        let mut backoff = Backoff::new(FIRST_DIAL_WAIT, LONGEST_DIAL_WAIT);
        loop {
            let connect = async { self.connection.links()?.connect_both().await };
            if let Ok(ssh) = self.connection.with_failure_handling(connect).await {
                ssh.closed().await;
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// Ends the last session's worker and processes. That session's work has been collected, so a
    /// box on which this fails can simply be destroyed.
    async fn drain(&self) -> Result<(), Error> {
        failpoint!("environment.stop_worker.before");
        let links = self.connection.links()?;
        let stopped = links.run_worker(WorkerCommand::Stop).await;
        failpoint!("environment.stop_worker.after");

        if let Err(error) = stopped {
            let cause = format!("cannot stop its worker: {}", gateway_text::chain(&error));
            return self.record.condemn(cause).await;
        }
        self.record
            .apply("environment.drained", EnvironmentEvent::Drained)
            .await
    }

    /// Tears the box down. Transient failures are retried for `retry_for`, and after that the box
    /// is an orphan.
    async fn destroy(&self, record: &EnvironmentRecord, retry_for: Duration) -> Result<(), Error> {
        if let Some(trial) = &self.trial {
            trial.wait_out().await;
        }

        let proof = if self.lease.no_lease_created() {
            EnvironmentEvent::NeverLeased
        } else {
            match self.lease.destroy(record.lease.as_ref(), retry_for).await {
                Ok(()) => EnvironmentEvent::TornDown,
                Err(error) => return self.orphan(error.to_string()).await,
            }
        };
        self.record.apply("environment.ended", proof).await
    }

    fn lease_watch(&self) -> LeaseWatch<'_> {
        LeaseWatch {
            record: &self.record,
            connection: &self.connection,
            client: &self.lease,
        }
    }

    fn snapshot_steps(&self) -> SnapshotSteps<'_> {
        SnapshotSteps {
            context: &self.context,
            origin: &self.origin,
            record: &self.record,
            connection: &self.connection,
            lease: &self.lease,
        }
    }

    fn hygiene(&self) -> Hygiene<'_> {
        Hygiene {
            profile: self.origin.profile(),
            provider: &*self.origin.provider,
        }
    }
}
