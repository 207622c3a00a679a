//! All of this Gateway's boxes, and the handing out of them.
//!
//! - `registry` lists the boxes, and adds new ones within the limits.
//! - `claiming` chooses a box for a session.
//! - `upkeep` admits queued requests and sweeps up stray leases. It also runs `warm_pool`, which
//!   keeps unused boxes ready, and `snapshot_sweep`, which removes snapshots.

mod claiming;
mod registry;
mod snapshot_sweep;
mod upkeep;
mod warm_pool;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use gateway_config::{Config, LiveConfig, home::Home, profile::Profile};
use gateway_domain::environment::{Claim, EnvironmentState, SnapshotRecord};
use gateway_store::Store;
use gateway_support::task;
use outrigger_protocol::ids::{EnvironmentId, SessionId};
use parking_lot::Mutex;
use tokio::time::timeout;

use self::{
    claiming::BoxChoice,
    registry::{BoxRegistry, Recipient},
    upkeep::{Chore, Upkeep},
};
pub use self::{registry::FleetLoad, snapshot_sweep::SnapshotFate};
use crate::{
    BoxRequest, Environment, Error,
    context::FleetContext,
    profiles::{look_up, new_record},
    trial_hold::TrialHold,
};

/// How long stopping waits for teardowns that are under way. The next start finishes the rest.
const TEARDOWN_GRACE: Duration = Duration::from_secs(5);
/// How a panic's message names the task.
const REQUEST_TASK: &str = "a request for a box";

/// Whether the Gateway keeps boxes that no session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeBoxPolicy {
    /// It stays running, so it keeps warm pools and boxes that sessions give back.
    Keep,
    /// It ends with its command, so it keeps none.
    None,
}

/// The fleet: every box of this Gateway that has not ended.
pub struct Environments {
    context: Arc<FleetContext>,
    registry: Arc<BoxRegistry>,
    upkeep: Arc<Upkeep>,
    /// By name, each profile as it was when it last passed [`Self::preflight`].
    checked_profiles: Mutex<HashMap<String, Profile>>,
}

impl Environments {
    /// Reads the stored records, and starts nothing.
    pub async fn open(config: LiveConfig, home: Home, store: Store) -> Result<Arc<Self>, Error> {
        let context = Arc::new(FleetContext::open(config, home, store).await?);
        let registry = Arc::new(BoxRegistry::open(context.clone()).await?);
        let upkeep = Arc::new(Upkeep::new(context.clone(), registry.clone()));
        Ok(Arc::new(Self {
            context,
            registry,
            upkeep,
            checked_profiles: Mutex::default(),
        }))
    }

    /// Starts the reconcilers, and with [`FreeBoxPolicy::Keep`] the sweeps and warm pools of all profiles.
    pub fn resume(&self, pool: FreeBoxPolicy) {
        if pool == FreeBoxPolicy::Keep {
            self.context.start_keeping_free_boxes();
        }
        for environment in self.live() {
            environment.reconciler().start();
        }

        self.upkeep.start(Chore::Admit);
        self.upkeep.start(Chore::Snapshots);
        if pool == FreeBoxPolicy::Keep {
            self.upkeep.follow_profiles();
        }
    }

    /// Finds what would make a box of this profile fail, before anything is leased. A profile that
    /// has passed is not checked again until it is edited.
    pub async fn preflight(&self, name: &str) -> Result<(), Error> {
        let config = self.context.config.get();
        let configured = look_up(&config, name)?;
        if self.checked_profiles.lock().get(name) == Some(configured.profile) {
            return Ok(());
        }
        let provider_context = self.context.provider_context();
        let (bundles, checked) = tokio::join!(
            self.context.access.bundles.all(),
            configured.provider.preflight(&provider_context)
        );
        bundles?;
        checked.map_err(Error::Provider)?;

        let profile = configured.profile.clone();
        self.checked_profiles.lock().insert(name.into(), profile);
        Ok(())
    }

    /// Gives the claim a box: the one that it has already, a free one that fits, or a new one,
    /// which may have to wait in the queue.
    ///
    /// `guard` is held until the claim is stored, even if the caller gives up.
    pub async fn acquire(
        &self,
        claim: Claim,
        request: BoxRequest,
        guard: impl Send + 'static,
    ) -> Result<Arc<Environment>, Error> {
        let context = self.context.clone();
        let registry = self.registry.clone();
        let upkeep = self.upkeep.clone();
        self.run_request(async move {
            let _guard = guard;
            let choice = BoxChoice {
                context: &context,
                registry: &registry,
                request: &request,
            };
            let environment = choice.claim(claim).await?;
            upkeep.warm_pools.note_use(&environment.record());
            Ok(environment)
        })
        .await
    }

    /// Requests a box for no session yet. It stops after the profile's `idle_stop`, unless a
    /// session takes it.
    pub async fn create(&self, profile: &str) -> Result<Arc<Environment>, Error> {
        let registry = self.registry.clone();
        let profile = profile.to_owned();
        self.run_request(async move {
            let allocation = registry.lock_allocation().await;
            registry
                .request(&allocation, &profile, Recipient::Anyone)
                .await
        })
        .await
    }

    /// Stores a record for a box that `doctor` is about to lease. The record is condemned from the
    /// start, so that any restart tears the box down.
    pub async fn begin_trial(&self, profile: &str) -> Result<Arc<Environment>, Error> {
        // `doctor` tries the file as it is now, which may differ from what this Gateway read.
        let config = Config::load(&self.context.home.config_file)
            .map_err(|error| Error::Profile(gateway_text::chain(&error)))?;
        let mut record = new_record(&config, EnvironmentId::random(), profile)?;
        record.state = EnvironmentState::Destroying;
        record.error = Some("doctor is trying it".into());

        let hold = TrialHold::default();
        let environment = Environment::new(self.context.clone(), record, Some(hold));
        let registry = self.registry.clone();
        let add = async move { registry.add("environment.trial", environment).await };
        task::run_to_end(REQUEST_TASK, self.context.tasks.track_future(add)).await?
    }

    /// The box with this id, or `None` once it is destroyed or has failed.
    pub fn get(&self, id: EnvironmentId) -> Option<Arc<Environment>> {
        self.registry.get(id)
    }

    /// Every box that has not ended, oldest first.
    pub fn live(&self) -> Vec<Arc<Environment>> {
        self.registry.live()
    }

    /// The boxes that a session has claimed and not released.
    pub fn held_by(&self, session: SessionId) -> Vec<Arc<Environment>> {
        self.registry.held_by(session)
    }

    /// Counts the boxes and the queued requests.
    pub fn load(&self) -> FleetLoad {
        self.registry.load()
    }

    /// The record of every set-up snapshot, newest first.
    pub fn snapshots(&self) -> Vec<SnapshotRecord> {
        self.context.snapshots.list()
    }

    /// Gives a snapshot to no further box, releases the free boxes that hold its files, and removes
    /// it as soon as no box uses it. One that does not exist counts as removed.
    pub async fn drop_snapshot(&self, id: EnvironmentId) -> Result<SnapshotFate, Error> {
        let upkeep = self.upkeep.clone();
        let drop = async move { upkeep.snapshot_sweep.drop_now(id).await };
        task::run_to_end("dropping a snapshot", self.context.tasks.track_future(drop)).await?
    }

    /// Stops every task and connection. The boxes live on.
    pub async fn shutdown(&self) {
        // With no task running, no teardown is under way either.
        if !self.context.tasks.is_empty() {
            timeout(TEARDOWN_GRACE, self.finish_teardowns()).await.ok();
        }
        self.context.stop_tasks().await;
        for environment in self.live() {
            environment.disconnect();
        }
    }

    async fn finish_teardowns(&self) {
        let live = self.live();
        let teardowns = live.iter().map(|environment| {
            let record = environment.record_handle();
            record.until(|record| record.state != EnvironmentState::Destroying)
        });
        join_all(teardowns).await;

        // The last box of a dropped snapshot may only just have ended.
        if self.upkeep.has_started(&Chore::Snapshots) {
            self.upkeep.snapshot_sweep.collect().await.ok();
        }
    }

    /// Runs a request on a task of its own. Otherwise a caller who gives up just after the record
    /// is stored would leave a box with no reconciler.
    async fn run_request(
        &self,
        request: impl Future<Output = Result<Arc<Environment>, Error>> + Send + 'static,
    ) -> Result<Arc<Environment>, Error> {
        if self.context.is_stopping() {
            return Err(task::Error::Stopping.into());
        }
        let request = self.context.tasks.track_future(request);
        let environment = task::run_to_end(REQUEST_TASK, request).await??;

        let profile = environment.record().profile_name.clone();
        environment.reconciler().start();
        self.upkeep.start(Chore::Admit);
        self.upkeep.start(Chore::Sweep(profile));
        Ok(environment)
    }
}
