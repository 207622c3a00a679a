//! The boxes that a Gateway has, in the order in which they were requested.

use std::{collections::HashMap, sync::Arc};

use gateway_domain::environment::{Claim, EnvironmentEvent, EnvironmentState};
use gateway_support::clock;
use outrigger_protocol::ids::{EnvironmentId, SessionId};
use parking_lot::Mutex;

use crate::{
    BoxRequest, Environment, Error,
    context::FleetContext,
    profiles::{look_up, new_record},
    secrets::require_sources,
};

/// How full the fleet is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FleetLoad {
    /// Boxes that count against `limits.max_workers`.
    pub boxes: usize,
    /// Requests that wait for a place under that limit.
    pub queued: usize,
}

/// Who a new box is for.
pub(super) enum Recipient<'a> {
    /// A session, which holds it from the start.
    Session {
        claim: Claim,
        request: &'a BoxRequest,
    },
    /// Its profile's warm pool, for the project of this request or else for any.
    WarmPool(Option<&'a BoxRequest>),
    /// Whichever session comes before its `idle_stop`.
    Anyone,
}

/// Every box that has not ended.
pub(super) struct BoxRegistry {
    context: Arc<FleetContext>,
    boxes: Mutex<NumberedBoxes>,
    allocating: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct NumberedBoxes {
    by_id: HashMap<EnvironmentId, NumberedBox>,
    next_number: u64,
}

struct NumberedBox {
    /// The box's place in the order of requests.
    number: u64,
    environment: Arc<Environment>,
}

/// Held while boxes are counted and then added, admitted or claimed. Without it, two requests could
/// both count one free place, and both take it.
pub(super) struct AllocationGuard<'a> {
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

impl BoxRegistry {
    /// Reads the stored records, and starts nothing.
    pub async fn open(context: Arc<FleetContext>) -> Result<Self, Error> {
        let stored = context.store.environments(false).await;
        let newest_first = stored.map_err(Error::Store)?;
        let this = Self {
            context,
            boxes: Mutex::default(),
            allocating: tokio::sync::Mutex::new(()),
        };

        for record in newest_first.into_iter().rev() {
            let environment = Environment::new(this.context.clone(), record, None);
            if let Some(damage) = environment.damage() {
                tracing::error!(environment = %environment.id(), "{damage}");
            }
            this.insert(environment);
        }
        Ok(this)
    }

    pub async fn lock_allocation(&self) -> AllocationGuard<'_> {
        AllocationGuard {
            _guard: self.allocating.lock().await,
        }
    }

    pub fn get(&self, id: EnvironmentId) -> Option<Arc<Environment>> {
        let environment = self.boxes.lock().by_id.get(&id)?.environment.clone();
        if environment.record().state.has_ended() {
            return None;
        }
        Some(environment)
    }

    /// Oldest first. Boxes that have ended are forgotten here.
    pub fn live(&self) -> Vec<Arc<Environment>> {
        let by_id = &mut self.boxes.lock().by_id;
        by_id.retain(|_, entry| !entry.environment.record().state.has_ended());

        let mut live: Vec<_> = by_id.values().collect();
        live.sort_unstable_by_key(|entry| entry.number);
        live.iter().map(|entry| entry.environment.clone()).collect()
    }

    pub fn held_by(&self, session: SessionId) -> Vec<Arc<Environment>> {
        let mut live = self.live();
        live.retain(|environment| environment.record().is_held_by(session));
        live
    }

    pub fn load(&self) -> FleetLoad {
        let mut load = FleetLoad::default();
        for entry in self.boxes.lock().by_id.values() {
            let state = entry.environment.record().state;
            if state.takes_a_place() {
                load.boxes += 1;
            } else if state == EnvironmentState::Requested {
                load.queued += 1;
            }
        }
        load
    }

    /// Stores the intent to lease a box. It is admitted at once if there is room, or else queued.
    pub async fn request(
        &self,
        _allocation: &AllocationGuard<'_>,
        profile: &str,
        recipient: Recipient<'_>,
    ) -> Result<Arc<Environment>, Error> {
        let config = &self.context.config.get();
        let mut record = new_record(config, EnvironmentId::random(), profile)?;
        let made_for = match recipient {
            Recipient::Session { claim, request } => {
                let base = look_up(config, profile)?.profile;
                require_sources(config, &base.with_project(&request.customization.settings))?;
                record.claim = Some(claim);
                Some(request)
            }
            Recipient::WarmPool(request) => {
                record.pooled = true;
                request
            }
            Recipient::Anyone => None,
        };
        if let Some(request) = made_for {
            record.project = Some(request.project.clone());
            record.customization = request.customization.to_stored()?;
        }

        let load = self.load();
        let has_room = load.queued == 0 && load.boxes < config.limits.max_workers;
        // A session that moves between boxes frees its old one only once it has the new one. At the
        // limit, its request would wait for ever.
        let replaces_a_box = record
            .claim
            .is_some_and(|claim| !self.held_by(claim.session).is_empty());
        if has_room || replaces_a_box {
            record.apply(EnvironmentEvent::Admitted, clock::now());
        } else if load.queued >= config.limits.max_queued {
            return Err(Error::QueueFull(load.queued));
        }

        let environment = Environment::new(self.context.clone(), record, None);
        environment.reconciler().lease().assume_no_lease();
        environment.mark_awaited();
        self.add("environment.request", environment).await
    }

    /// Stores a new box's record, and starts its reconciler. `name` gives the failpoints.
    pub async fn add(
        &self,
        name: &'static str,
        environment: Arc<Environment>,
    ) -> Result<Arc<Environment>, Error> {
        let record = environment.record();
        let stored = self.context.store.put_environment(name, &record).await;
        stored.map_err(Error::Store)?;

        self.insert(environment.clone());
        environment.reconciler().start();
        self.context.announce_change();
        Ok(environment)
    }

    fn insert(&self, environment: Arc<Environment>) {
        let mut boxes = self.boxes.lock();
        let number = boxes.next_number;
        boxes.next_number += 1;
        let entry = NumberedBox {
            number,
            environment,
        };
        boxes.by_id.insert(entry.environment.id(), entry);
    }
}
