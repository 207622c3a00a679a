//! The chores that concern more than one box: the queue, the warm pools and the sweep.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use gateway_domain::environment::{EnvironmentEvent, EnvironmentState};
use gateway_support::{clock::Deadline, task};
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use parking_lot::Mutex;

use super::registry::{BoxRegistry, Recipient};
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
    /// Destroys the named profile's stray leases.
    Sweep(String),
}

/// Runs the fleet's chores.
pub(super) struct Upkeep {
    context: Arc<FleetContext>,
    registry: Arc<BoxRegistry>,
    started: Mutex<HashSet<Chore>>,
}

impl Upkeep {
    pub fn new(context: Arc<FleetContext>, registry: Arc<BoxRegistry>) -> Self {
        Self {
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

    /// A sweep is repeated on a timer, and the other chores whenever any box changes.
    async fn repeat(&self, chore: &Chore) {
        let mut changes = self.context.subscribe_to_changes();
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        loop {
            let result = match chore {
                Chore::Admit => self.admit().await,
                Chore::Warm(profile) => self.fill_warm_pool(profile).await,
                Chore::Sweep(profile) => self.sweep(profile).await,
            };
            if let Err(error) = &result {
                tracing::warn!(?chore, "{}", gateway_text::chain(error));
            }

            if let Chore::Sweep(_) = chore {
                let interval = self.context.config.get().timing.sweep_interval;
                Deadline::after(interval).passed().await;
            } else if result.is_err() {
                backoff.wait().await;
            } else {
                backoff.reset();
                changes.changed().await.ok();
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

    /// Keeps the profile's `warm` number of unused boxes, out of the places that nobody waits for.
    async fn fill_warm_pool(&self, profile: &str) -> Result<(), Error> {
        let config = self.context.config.get();
        let configured = config.profiles.get(profile);
        let wanted = configured.map_or(0, |profile| profile.warm);
        if wanted == 0 {
            return Ok(());
        }

        let allocation = self.registry.lock_allocation().await;
        let missing = wanted.saturating_sub(self.warm_pool_size(profile));
        let mut requested = Vec::new();
        for _ in 0..missing.min(self.unwanted_places()) {
            let request = self
                .registry
                .request(&allocation, profile, Recipient::WarmPool);
            requested.push(request.await?);
        }
        drop(allocation);

        let results = join_all(requested.iter().map(|environment| environment.ready())).await;
        results.into_iter().collect()
    }

    /// A box whose teardown is unproven still counts, so that a broken provider is not asked for
    /// more and more.
    fn warm_pool_size(&self, profile: &str) -> usize {
        let mut pool = self.registry.live();
        pool.retain(|environment| {
            let record = environment.record();
            record.pooled && record.profile_name == profile && environment.is_current()
        });
        pool.len()
    }

    /// The places under `limits.max_workers` that are free and that no request is waiting for.
    fn unwanted_places(&self) -> usize {
        let load = self.registry.load();
        if load.queued > 0 {
            return 0;
        }
        let limit = self.context.config.get().limits.max_workers;
        limit.saturating_sub(load.boxes)
    }

    /// Tears down the leases that carry this Gateway's id and belong to no live box.
    async fn sweep(&self, profile: &str) -> Result<(), Error> {
        let provider = look_up(&self.context.config.get(), profile)?.provider;
        // The provider may list a lease whose box then ends before the list is read here. That
        // lease is no stray, so the boxes that are live beforehand are noted.
        let live_before: HashSet<_> = self
            .registry
            .live()
            .iter()
            .map(|environment| environment.id())
            .collect();
        let listed = provider_call("list", provider.list(&self.context.provider_context)).await;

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
