//! What a command that hosts the Gateway owes when it ends: no box of its own stays behind.

use std::sync::Arc;

use futures_util::future::join_all;
use outrigger_protocol::ids::SessionId;

use super::Placements;
use gateway_domain::{environment::State, placement::MoveMode};
use gateway_session::Session;

impl Placements {
    /// Notes that a client has put this session to work, so that a hosting command winds it up.
    pub fn owe(&self, session: SessionId) {
        if self.parts.hosted {
            self.drivers.lock().owed.insert(session);
        }
    }

    /// Notes that no command is left that could resume a session.
    pub fn commands_are_gone(&self) {
        self.commands_gone.cancel();
    }

    /// Resolves if the session has work that this hosted Gateway will never do, because its command was killed.
    pub async fn abandoned(&self, session: &Session) {
        self.commands_gone.cancelled().await;
        let is_driven = self.drivers.lock().running.contains(&session.id());
        if is_driven || !session.state().needs_driver() {
            std::future::pending().await
        }
    }

    /// Cancels the turns that hosting commands started, collects their work and destroys their boxes. That includes
    /// what a killed one left. Gives a warning for each box that is still alive.
    pub async fn wind_up(self: &Arc<Self>) -> Vec<String> {
        let mut owed = self.drivers.lock().owed.clone();
        if !self.drivers.lock().acted {
            return Vec::new();
        }
        let environments = &self.parts.environments;
        for claim in environments
            .live()
            .iter()
            .filter_map(|environment| environment.record().claim)
        {
            let Ok(session) = self.parts.sessions.get(claim.session).await else {
                continue;
            };
            let state = session.state();
            if state.placement.has_only_hosted_boxes() {
                owed.insert(claim.session);
            } else if state.damaged.is_none() && state.placement.assignments().next().is_none() {
                // A crash may have come between a move and the release of its source. The turn is not ours to touch.
                let driver = self.driver_of(&session, &mut self.drivers.lock());
                driver.release_strays().await;
            }
        }
        let released = join_all(owed.into_iter().map(|id| async move {
            let session = self.parts.sessions.get(id).await.ok()?;
            let error = self.drive(&session).vacate(MoveMode::Orderly).await.err()?;
            Some(format!(
                "cannot release the box of {}: {}",
                session.identity.name,
                gateway_text::chain(&error)
            ))
        }));
        let mut warnings: Vec<_> = released.await.into_iter().flatten().collect();
        for environment in environments.live() {
            let mut record = environment.record();
            if matches!(record.state, State::Draining | State::Destroying) {
                record = environment.ended().await;
            }
            if !matches!(record.state, State::Destroyed | State::Failed) {
                let id = record.id;
                let state = record.state.word();
                warnings.push(format!(
                    "box {id} is still there ({state}); `gateway-svc serve` looks after it, \
                    and `gateway-svc env destroy {id}` ends it"
                ));
            }
        }
        warnings
    }
}
