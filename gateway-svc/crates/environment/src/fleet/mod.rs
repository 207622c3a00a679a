//! All of this Gateway's boxes, and the handing out of them.
//!
//! - `registry` lists the boxes, and adds new ones within the limits.
//! - `upkeep` admits queued requests, fills the warm pools, and sweeps up stray leases.

mod registry;
mod upkeep;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use gateway_config::{Config, LiveConfig, home::Home};
use gateway_domain::environment::{Claim, EnvironmentState};
use gateway_store::Store;
use gateway_support::{clock, task};
use outrigger_protocol::ids::{EnvironmentId, SessionId};
use parking_lot::Mutex;
use tokio::time::timeout;

pub use self::registry::FleetLoad;
use self::{
    registry::{BoxRegistry, Recipient},
    upkeep::{Chore, Upkeep},
};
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
    /// The profiles that have passed [`Self::preflight`].
    checked_profiles: Mutex<HashSet<String>>,
}

impl Environments {
    /// Reads the stored records, and starts nothing.
    pub async fn open(config: LiveConfig, home: Home, store: Store) -> Result<Arc<Self>, Error> {
        let context = Arc::new(FleetContext::new(config, home, store));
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
        if pool == FreeBoxPolicy::Keep {
            for profile in self.context.config.get().profiles.keys() {
                self.upkeep.start(Chore::Sweep(profile.clone()));
                self.upkeep.start(Chore::Warm(profile.clone()));
            }
        }
    }

    /// Finds what would make a box of this profile fail, before anything is leased. A profile that
    /// has passed is not checked again.
    pub async fn preflight(&self, profile: &str) -> Result<(), Error> {
        if self.checked_profiles.lock().contains(profile) {
            return Ok(());
        }
        let provider = look_up(&self.context.config.get(), profile)?.provider;
        let (bundles, checked) = tokio::join!(
            self.context.access.bundles.all(),
            provider.preflight(&self.context.provider_context)
        );
        bundles?;
        checked.map_err(Error::Provider)?;

        self.checked_profiles.lock().insert(profile.into());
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
        let registry = self.registry.clone();

        self.run_request(async move {
            let _guard = guard;
            claim_a_box(&registry, claim, request).await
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
        let config = Config::load(&self.context.provider_context.home.config_file)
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

async fn claim_a_box(
    registry: &BoxRegistry,
    claim: Claim,
    request: BoxRequest,
) -> Result<Arc<Environment>, Error> {
    let allocation = registry.lock_allocation().await;
    let mut boxes = registry.live();
    if let Some(claimed) = boxes
        .iter()
        .find(|environment| environment.record().claim == Some(claim))
    {
        return Ok(claimed.clone());
    }

    boxes.retain(|environment| is_available(environment, &request));
    // A box that the project has used has most of its files already. After those come the boxes
    // that are ready. `take` refuses the boxes of other projects.
    boxes.sort_by_cached_key(|environment| {
        let record = environment.record();
        (record.project.is_none(), !record.was_ready)
    });
    for environment in boxes {
        let project = request.project.clone();
        let is_taken = environment
            .record_handle()
            .change("environment.claim", move |record, now| {
                record.take(claim, &project, now)
            })
            .await?;
        if is_taken {
            return Ok(environment);
        }
    }

    let recipient = Recipient::Session {
        claim,
        request: &request,
    };
    registry
        .request(&allocation, &request.profile, recipient)
        .await
}

/// Whether a box is free, was made from the profile as it is now, and is not too old.
fn is_available(environment: &Environment, request: &BoxRequest) -> bool {
    let record = environment.record();
    let too_old_at = record.too_old_at(clock::millis(environment.made_from().ttl));
    record.profile_name == request.profile
        && *environment.customization() == request.customization
        && record.is_free()
        && clock::now() < too_old_at
        && environment.is_current()
}
