//! The end of an embedded Gateway. Nothing would look after its boxes once its command has ended,
//! so it collects their work and destroys them first.

use std::{collections::HashSet, future::pending, sync::Arc};

use futures_util::future::join_all;
use gateway_domain::{
    advice::{Problem, Remedy},
    environment::EnvironmentState,
    placement::MoveMode,
};
use gateway_environment::Environment;
use gateway_session::Session;
use outrigger_protocol::ids::SessionId;

use crate::placements::Placements;

impl Placements {
    /// Notes that a client has put this session to work, so that an embedded Gateway stops it and
    /// releases its box on exit.
    pub fn release_on_exit(&self, session: SessionId) {
        if self.deps.is_embedded {
            self.to_release_on_exit.lock().insert(session);
        }
    }

    /// Notes that no command is left that could resume a session.
    pub fn commands_are_gone(&self) {
        self.commands_gone.cancel();
    }

    /// Resolves if the session has work that this embedded Gateway will never do, because the
    /// command that started the work was killed.
    pub async fn abandoned(self: &Arc<Self>, session: &Session) {
        self.commands_gone.cancelled().await;
        self.start_queued_drivers();
        if self.is_driven(session.id()) || !session.state().needs_driver() {
            pending().await
        }
    }

    /// Cancels the turns that embedded Gateways started, collects their work and destroys their
    /// boxes. That includes what a killed one left. Gives a warning for each box that stays alive.
    pub async fn release_all(self: &Arc<Self>) -> Vec<Problem> {
        self.start_queued_drivers();
        if !self.has_started_reconcilers() {
            return Vec::new();
        }

        let mut sessions = self.to_release_on_exit.lock().clone();
        sessions.extend(self.sessions_on_embedded_boxes().await);
        let failures = join_all(sessions.into_iter().map(|id| self.vacate(id))).await;

        let mut warnings: Vec<_> = failures.into_iter().flatten().collect();
        for environment in self.deps.environments.live() {
            warnings.extend(warn_if_it_stays(&environment).await);
        }
        warnings
    }

    /// The sessions whose boxes were all taken by embedded Gateways. Boxes that sessions claim but
    /// no longer use are given back on the way.
    async fn sessions_on_embedded_boxes(&self) -> HashSet<SessionId> {
        let mut sessions = HashSet::new();
        for environment in self.deps.environments.live() {
            let Some(claim) = environment.record().claim else {
                continue;
            };
            let Ok(session) = self.deps.sessions.get(claim.session).await else {
                continue;
            };

            let state = session.state();
            if state.placement.has_only_embedded_boxes() {
                sessions.insert(claim.session);
            } else if state.damaged.is_none() && state.placement.assignments().next().is_none() {
                // `serve` may have crashed between a move and the release of its source. The
                // session's turn is for `serve` to resume, so no driver is started.
                self.resources_of(&session).claims.release_strays().await;
            }
        }
        sessions
    }

    /// Gives a warning if the session's box could not be released.
    async fn vacate(self: &Arc<Self>, id: SessionId) -> Option<Problem> {
        let session = self.deps.sessions.get(id).await.ok()?;
        let error = self.drive(&session).vacate(MoveMode::Orderly).await.err()?;
        let error = Problem::of(&error);
        let name = &session.identity.name;
        Some(error.with_cause(format!("cannot release the box of {name}: {error}")))
    }
}

/// Waits for a box that is on its way out, and gives a warning for one that is not gone after that.
async fn warn_if_it_stays(environment: &Environment) -> Option<Problem> {
    let mut record = environment.record();
    if let EnvironmentState::Draining | EnvironmentState::Destroying = record.state {
        record = environment.ended().await;
    }
    if record.state.has_ended() {
        return None;
    }

    let id = record.id;
    let state = record.state.word();
    let cause = format!("box {id} is still there ({state})");
    Some(Problem::new(cause, Remedy::ServeOrDestroyBox.on(id)))
}
