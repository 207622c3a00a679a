//! Leaving a box when its profile's policy, or its provider's expiry, says so.

use std::{convert::Infallible, future::pending};

use outrigger_protocol::ids::EnvironmentId;

use super::Driver;
use gateway_domain::{
    lifetime::{self, Facts, Verdict},
    placement::{Destination, Event, Move, MoveMode, Step},
    session::SessionState,
};
use gateway_support::clock::{self, Millis};

impl Driver {
    pub(super) async fn watch_lifetime(&self) -> Infallible {
        self.follow(
            |state| Some(state.placement.assignment()?.environment),
            |id| self.leave_when_due(id),
        )
        .await
    }

    async fn leave_when_due(&self, id: EnvironmentId) {
        let Some(environment) = self.parts().environments.get(id) else {
            return pending().await;
        };
        let mut states = self.session.subscribe();
        let mut records = environment.watch();
        let policy = environment.profile();
        let mut tries: Option<(Millis, u32)> = None;
        loop {
            let record = records.borrow_and_update().clone();
            let decide = |state: &SessionState, now| {
                // A silent box may hold the only copy, so it is kept; a move settles the matter itself, unless it
                // is our own and has no new box in time.
                let placement = &state.placement;
                let last_call = lifetime::last_call(record.created_at, record.expires_at);
                let settles = |moving: &Move| {
                    moving.mode != MoveMode::Expiring || moving.step >= Step::StopAdmission
                };
                if placement.unreachable.is_some() || placement.moving.as_ref().is_some_and(settles)
                {
                    return Verdict::Keep { until: Millis::MAX };
                } else if placement.moving.is_some() && now < last_call {
                    return Verdict::Keep { until: last_call };
                }
                let facts = Facts {
                    idle_stop: clock::millis(policy.idle_stop),
                    ttl: clock::millis(policy.ttl),
                    leased_at: record.created_at,
                    expires_at: record.expires_at,
                    active_at: state.active_at,
                    keepalive_until: state.keepalive_until,
                    working: state.working(),
                    tries,
                };
                lifetime::decide(facts, now)
            };
            let state = states.borrow_and_update().clone();
            if let Verdict::Keep { until } = decide(&state, clock::now()) {
                tokio::select! {
                    () = clock::sleep_until(until) => {}
                    Ok(()) = states.changed() => {}
                    Ok(()) = records.changed() => {}
                }
                continue;
            }
            // Decided again inside the change, so that a message which has just arrived wins.
            self.insist("lifetime.leave", |draft| {
                let to = match decide(draft.state(), draft.now) {
                    Verdict::Keep { .. } => return Ok(()),
                    Verdict::Reclaim => Destination::Release,
                    Verdict::Replace => Destination::Profile(record.profile_name.clone()),
                };
                draft.place(Event::Request {
                    to,
                    mode: MoveMode::Expiring,
                })
            })
            .await;
            tries = Some((clock::now(), tries.map_or(0, |(_, count)| count + 1)));
        }
    }
}
