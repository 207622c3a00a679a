//! The chores that concern more than one box: the queue, the warm pools and the sweeps.

use std::{collections::HashSet, sync::Arc, time::Duration};

use gateway_domain::environment::{EnvironmentEvent, EnvironmentState};
use gateway_support::{clock::Deadline, task};
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use parking_lot::Mutex;

use super::{registry::BoxRegistry, snapshot_sweep::SnapshotSweep, warm_pool::WarmPools};
use crate::{
    Environment, Error,
    context::FleetContext,
    lease::provider_call,
    profiles::{look_up, new_record},
};

/// The waits after a chore has failed. A broken profile must not buy boxes in a tight loop.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// A recurring task, of which at most one runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    /// Gives free places to queued requests.
    Admit,
    /// Fills the named profile's warm pool.
    Warm(String),
    /// Destroys the named profile's stray leases, and finds its stray snapshots.
    Sweep(String),
    /// Removes the snapshots that are no longer wanted.
    Snapshots,
}

/// Runs the fleet's chores.
pub(super) struct Upkeep {
    context: Arc<FleetContext>,
    registry: Arc<BoxRegistry>,
    pub warm_pools: WarmPools,
    pub snapshot_sweep: SnapshotSweep,
    started: Mutex<HashSet<Chore>>,
}

impl Upkeep {
    pub fn new(context: Arc<FleetContext>, registry: Arc<BoxRegistry>) -> Self {
        Self {
            warm_pools: WarmPools::new(context.clone(), registry.clone()),
            snapshot_sweep: SnapshotSweep::new(context.clone(), registry.clone()),
            context,
            registry,
            started: Mutex::default(),
        }
    }

    /// Starts repeating a chore until the Gateway stops, unless it has been started already.
    pub fn start(self: &Arc<Self>, chore: Chore) {
        if !self.started.lock().insert(chore.clone()) {
            return;
        }
        let this = self.clone();
        self.context.spawn(async move {
            task::supervise("the upkeep of boxes", || this.repeat(&chore)).await;
        });
    }

    pub fn has_started(&self, chore: &Chore) -> bool {
        self.started.lock().contains(chore)
    }

    /// Starts the chores of every profile, and of each that a reload adds.
    pub fn follow_profiles(self: &Arc<Self>) {
        let this = self.clone();
        let mut configs = self.context.config.subscribe();
        self.context.spawn(async move {
            loop {
                let config = configs.borrow_and_update().clone();
                for profile in config.profiles.keys() {
                    this.start(Chore::Sweep(profile.clone()));
                    this.start(Chore::Warm(profile.clone()));
                }
                if configs.changed().await.is_err() {
                    return;
                }
            }
        });
    }

    /// A sweep is repeated on a timer. The other chores are repeated whenever a box, a snapshot or
    /// the configuration changes.
    async fn repeat(&self, chore: &Chore) {
        let mut changes = self.context.subscribe_to_changes();
        let mut configs = self.context.config.subscribe();
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        loop {
            let result = match chore {
                Chore::Admit => self.admit().await,
                Chore::Warm(profile) => self.warm_pools.fill(profile).await,
                Chore::Sweep(profile) => self.sweep(profile).await,
                Chore::Snapshots => self.snapshot_sweep.collect().await,
            };
            if let Err(error) = &result {
                tracing::warn!(?chore, "{}", gateway_text::chain(error));
            }

            if let Chore::Sweep(_) = chore {
                let interval = self.context.config.get().timing.sweep_interval;
                Deadline::after(interval).passed().await;
                // A snapshot may have expired meanwhile.
                self.context.announce_change();
                continue;
            }
            if result.is_ok() {
                backoff.reset();
            }
            tokio::select! {
                _ = changes.changed(), if result.is_ok() => {}
                () = backoff.wait(), if result.is_err() => {}
                // An edit may have mended what failed, so it is not kept waiting.
                _ = configs.changed() => backoff.reset(),
            }
        }
    }

    /// Gives free places to requests in the order in which they came, and makes room for the rest.
    async fn admit(&self) -> Result<(), Error> {
        let _allocation = self.registry.lock_allocation().await;
        let live = self.registry.live();

        // An embedded Gateway leases no box for a request that an earlier process left behind.
        let admits_all = self.context.keeps_free_boxes();
        let waiting: Vec<_> = in_state(&live, EnvironmentState::Requested)
            .filter(|environment| admits_all || environment.is_awaited())
            .collect();
        let limit = self.context.config.get().limits.max_workers;
        let in_use = self.registry.load().boxes;
        for environment in waiting.iter().take(limit.saturating_sub(in_use)) {
            let record = environment.record_handle();
            record
                .apply("environment.admit", EnvironmentEvent::Admitted)
                .await?;
        }

        let leaving = in_state(&live, EnvironmentState::Destroying)
            .filter(|environment| !is_held_for_trial(environment))
            .count();
        let shortfall = (in_use + waiting.len()).saturating_sub(limit + leaving);
        self.evict_free_boxes(&live, shortfall).await
    }

    /// Releases `count` free boxes, those idle for longest first.
    ///
    /// A box whose profile has been edited will never be claimed. Such boxes go before any other,
    /// and `serve` releases them all.
    async fn evict_free_boxes(&self, live: &[Arc<Environment>], count: usize) -> Result<(), Error> {
        let mut free: Vec<_> = in_state(live, EnvironmentState::Idle)
            .chain(in_state(live, EnvironmentState::Ready))
            .collect();
        free.sort_by_cached_key(|environment| {
            (environment.is_current(), environment.record().idle_since)
        });

        let evicts_outdated = self.context.keeps_free_boxes();
        for (index, environment) in free.into_iter().enumerate() {
            if index < count || (evicts_outdated && !environment.is_current()) {
                environment.release_unclaimed().await?;
            }
        }
        Ok(())
    }

    async fn sweep(&self, profile: &str) -> Result<(), Error> {
        // A reload may have removed the profile, and a later one may bring it back.
        if !self.context.config.get().profiles.contains_key(profile) {
            return Ok(());
        }
        self.sweep_leases(profile).await?;
        self.snapshot_sweep.find_strays(profile).await
    }

    /// Tears down the leases that carry this Gateway's id and belong to no live box.
    async fn sweep_leases(&self, profile: &str) -> Result<(), Error> {
        let provider = look_up(&self.context.config.get(), profile)?.provider;
        // The provider may list a lease whose box then ends before the list is read here. That
        // lease is no stray, so the boxes that are live beforehand are noted.
        let live_before: HashSet<_> = self
            .registry
            .live()
            .iter()
            .map(|environment| environment.id())
            .collect();
        let provider_context = self.context.provider_context();
        let listed = provider_call("list", provider.list(&provider_context)).await;

        for id in listed.map_err(Error::Provider)? {
            let _allocation = self.registry.lock_allocation().await;
            if !live_before.contains(&id) && self.registry.get(id).is_none() {
                self.condemn_stray(id, profile).await?;
            }
        }
        Ok(())
    }

    /// Gives a stray lease a condemned record, so that a reconciler tears it down like any other.
    async fn condemn_stray(&self, id: EnvironmentId, profile: &str) -> Result<(), Error> {
        let found = self.context.store.find_environments(&id.to_string()).await;
        let earlier = found.map_err(Error::Store)?.pop();
        let record = new_record(&self.context.config.get(), id, profile)?.into_stray(earlier);
        tracing::warn!(
            environment = %id,
            profile,
            "found a lease that no box owns, and destroying it"
        );

        let environment = Environment::new(self.context.clone(), record, None);
        self.registry.add("environment.stray", environment).await?;
        Ok(())
    }
}

fn in_state(
    boxes: &[Arc<Environment>],
    state: EnvironmentState,
) -> impl Iterator<Item = &Arc<Environment>> {
    let boxes = boxes.iter();
    boxes.filter(move |environment| environment.record().state == state)
}

/// Whether `doctor` is still trying the box, which therefore is not about to free its place.
fn is_held_for_trial(environment: &Environment) -> bool {
    let trial = environment.reconciler().trial();
    trial.is_some_and(|hold| !hold.is_lifted())
}
