//! The unused boxes that `serve` keeps ready for each profile.
//!
//! A loan and a snapshot have to be there from a box's start. So where the project that last used
//! the profile has either, the pool's boxes are made for that project. Otherwise they suit any.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use gateway_config::profile::Profile;
use gateway_domain::environment::EnvironmentRecord;
use parking_lot::Mutex;

use super::registry::{BoxRegistry, Recipient};
use crate::{BoxRequest, Customization, Environment, Error, context::FleetContext};

/// Fills the warm pools.
pub(super) struct WarmPools {
    context: Arc<FleetContext>,
    registry: Arc<BoxRegistry>,
    /// By the profile's name. `None` once the store is known to have no use of that profile.
    last_uses: Mutex<HashMap<String, Option<LastUse>>>,
}

/// A session's request, with the profile that it was worked out from.
#[derive(Clone)]
struct LastUse {
    profile: Profile,
    request: BoxRequest,
}

impl WarmPools {
    pub fn new(context: Arc<FleetContext>, registry: Arc<BoxRegistry>) -> Self {
        Self {
            context,
            registry,
            last_uses: Mutex::default(),
        }
    }

    /// Notes the box that a session has just claimed, whose project the pool now follows.
    pub fn note_use(&self, record: &EnvironmentRecord) {
        let name = record.profile_name.clone();
        self.last_uses.lock().insert(name, LastUse::of(record));
        self.context.announce_change();
    }

    /// Keeps the profile's `warm` number of unused boxes, out of the places that nobody waits for.
    pub async fn fill(&self, name: &str) -> Result<(), Error> {
        let config = self.context.config.get();
        let Some(profile) = config.profiles.get(name).filter(|it| it.warm > 0) else {
            return Ok(());
        };
        self.recall_last_use(name).await?;

        let allocation = self.registry.lock_allocation().await;
        let project = self.project_to_follow(name, profile);
        let pool = self.boxes_of(name);
        for environment in &pool {
            if environment.record().is_free() && !self.suits(environment, project.as_ref()) {
                environment.release_unclaimed().await?;
            }
        }

        let missing = profile.warm.saturating_sub(pool.len());
        let mut requested = Vec::new();
        for _ in 0..missing.min(self.unwanted_places()) {
            let recipient = Recipient::WarmPool(project.as_ref());
            requested.push(self.registry.request(&allocation, name, recipient).await?);
        }
        drop(allocation);

        let results = join_all(requested.iter().map(|environment| environment.ready())).await;
        results.into_iter().collect()
    }

    /// Finds the profile's last use in the store, if this process has seen none.
    async fn recall_last_use(&self, name: &str) -> Result<(), Error> {
        if self.last_uses.lock().contains_key(name) {
            return Ok(());
        }
        let stored = self.context.store.environments(true).await;
        let newest_first = stored.map_err(Error::Store)?;
        let mut of_profile = newest_first.iter().filter(|it| it.profile_name == name);
        let last_use = of_profile.find_map(LastUse::of);
        self.last_uses.lock().entry(name.into()).or_insert(last_use);
        Ok(())
    }

    /// The request that the pool's boxes are made for, or `None` if they are to suit any project.
    fn project_to_follow(&self, name: &str, profile: &Profile) -> Option<BoxRequest> {
        let last_use = self.last_uses.lock().get(name)?.clone()?;
        // An edit of the profile may have changed what the project gets, and what may be lent.
        if last_use.profile != *profile {
            return None;
        }
        let request = last_use.request;
        let has_snapshot = self.context.ready_snapshot(&request).is_some();
        if request.customization.loan.is_none() && !has_snapshot {
            return None;
        }
        Some(request)
    }

    /// Whether a box of the pool is what would be made now.
    fn suits(&self, environment: &Environment, project: Option<&BoxRequest>) -> bool {
        let record = environment.record();
        let Some(request) = project else {
            return record.project.is_none();
        };
        let has_yet_to_choose = record.lease.is_none();
        record.project.as_ref() == Some(&request.project)
            && *environment.customization() == request.customization
            && (has_yet_to_choose || record.snapshot == self.context.ready_snapshot(request))
    }

    /// A box whose teardown is unproven still counts, so that a broken provider is not asked for
    /// more and more.
    fn boxes_of(&self, name: &str) -> Vec<Arc<Environment>> {
        let mut pool = self.registry.live();
        pool.retain(|environment| {
            let record = environment.record();
            record.pooled && record.profile_name == name && environment.is_current()
        });
        pool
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
}

impl LastUse {
    /// `None` for a box that was made for no project, or whose record cannot be used.
    fn of(record: &EnvironmentRecord) -> Option<Self> {
        let request = BoxRequest {
            profile: record.profile_name.clone(),
            project: record.project.clone()?,
            left_box: None,
            customization: Customization::from_stored(record.customization.as_deref()).ok()?,
        };
        let profile = serde_json::from_str(&record.profile).ok()?;
        Some(Self { profile, request })
    }
}
