//! Leaving a box when its profile's limits, or its provider's expiry, say so.

use std::{convert::Infallible, future::pending, sync::Arc};

use gateway_config::{LiveConfig, profile::Profile};
use gateway_domain::{
    environment::EnvironmentRecord,
    lifetime::{self, LeaveTry, LifetimeDecision, LifetimeFacts},
    placement::{Destination, MoveMode, MoveStep, PlacementEvent},
    session::SessionState,
};
use gateway_environment::Environments;
use gateway_session::Session;
use gateway_support::clock::{self, Millis};
use outrigger_protocol::ids::EnvironmentId;

use crate::{
    claims::owner_id,
    follow::{commit_unless_stale, follow},
};

const KEEP_FOR_EVER: LifetimeDecision = LifetimeDecision::Keep { until: Millis::MAX };

/// Requests the move that takes a session off a box that is idle, too old, or about to expire.
pub(crate) struct IdleReaper {
    pub session: Arc<Session>,
    pub environments: Arc<Environments>,
    pub config: LiveConfig,
}

/// What is known of the owning box, apart from its session's state.
struct Tenure<'a> {
    profile: &'a Profile,
    record: Arc<EnvironmentRecord>,
    last_try: Option<LeaveTry>,
}

impl IdleReaper {
    pub async fn run(&self) -> Infallible {
        follow(
            &self.session,
            |state| owner_id(&state.placement),
            |id| self.leave_when_due(id),
        )
        .await
    }

    /// Tries to leave whenever that is due, until the session is off the box.
    async fn leave_when_due(&self, id: EnvironmentId) {
        let Some(environment) = self.environments.get(id) else {
            return pending().await;
        };
        let mut states = self.session.subscribe();
        let mut records = environment.watch();
        let mut configs = self.config.subscribe();
        let mut last_try = None;
        loop {
            let profile = environment.profile();
            let tenure = Tenure {
                profile: &profile,
                record: records.borrow_and_update().clone(),
                last_try,
            };
            let state = states.borrow_and_update().clone();

            if let LifetimeDecision::Keep { until } = tenure.decide(&state, clock::now()) {
                tokio::select! {
                    () = clock::sleep_until(until) => {}
                    Ok(()) = states.changed() => {}
                    Ok(()) = records.changed() => {}
                    Ok(()) = configs.changed() => {}
                }
            } else {
                self.request_move(&tenure).await;
                last_try = Some(LeaveTry {
                    at: clock::now(),
                    earlier_tries: last_try.map_or(0, |last| last.earlier_tries + 1),
                });
            }
        }
    }

    async fn request_move(&self, tenure: &Tenure<'_>) {
        commit_unless_stale(&self.session, "lifetime.leave", |draft| {
            // A message may have arrived since the decision, so it is made again inside the change.
            let to = match tenure.decide(draft.state(), draft.now) {
                LifetimeDecision::Keep { .. } => return Ok(()),
                LifetimeDecision::Reclaim => Destination::Release,
                LifetimeDecision::Replace => {
                    Destination::Profile(tenure.record.profile_name.clone())
                }
            };
            let mode = MoveMode::Expiring;
            draft.place(PlacementEvent::Request { to, mode })
        })
        .await;
    }
}

impl Tenure<'_> {
    fn decide(&self, state: &SessionState, now: Millis) -> LifetimeDecision {
        let record = &self.record;
        // A box that does not answer may hold the only copy of some work.
        if state.placement.unreachable.is_some() {
            return KEEP_FOR_EVER;
        }

        // A move takes the session off the box anyway. But the reaper's own move may still be
        // waiting for a new box at the last call, and is then replaced by a plain release.
        if let Some(moving) = &state.placement.moving {
            let awaits_successor =
                moving.mode == MoveMode::Expiring && moving.step < MoveStep::StopAdmission;
            if !awaits_successor {
                return KEEP_FOR_EVER;
            }
            let last_call = lifetime::last_call(record.created_at, record.expires_at);
            if now < last_call {
                return LifetimeDecision::Keep { until: last_call };
            }
        }

        let facts = LifetimeFacts {
            idle_stop: clock::millis(self.profile.idle_stop),
            ttl: clock::millis(self.profile.ttl),
            leased_at: record.created_at,
            expires_at: record.expires_at,
            active_at: state.active_at,
            keepalive_until: state.keepalive_until,
            is_working: state.is_working(),
            last_try: self.last_try,
        };
        lifetime::decide(facts, now)
    }
}
