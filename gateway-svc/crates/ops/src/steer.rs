//! Acting on a session while it works: cancelling, approving, moving and keeping alive.

use std::sync::Arc;

use gateway_domain::{placement::Destination, session::ApprovalDecision};
use gateway_events::view;
use gateway_session::Session;
use gateway_support::clock::Millis;
use outrigger_protocol::control::{
    self, Approval, DecideRequest, KeepAliveRequest, MoveRequest, SessionRef,
};

use crate::{
    Error, Ops,
    request::{move_mode, non_empty},
};

/// A keep-alive that is forgotten must still end.
const MAX_KEEPALIVE_DAYS: u64 = 365;
const MILLIS_PER_DAY: u64 = 86_400_000;

impl Ops {
    /// Stops the turn and those of the session's children, and returns once it has ended.
    pub async fn cancel(&self, request: SessionRef) -> Result<control::Session, Error> {
        let _reserve = self.store.draw_on_reserve();
        let session = self.sessions.find(&request.session).await?;
        self.placements.drive(&session).cancel().await?;
        Ok(session.view())
    }

    /// Answers an approval: the one that the request names, or else whichever is pending.
    pub async fn decide(&self, request: DecideRequest) -> Result<Approval, Error> {
        let session = self.sessions.find(&request.session).await?;
        let id = non_empty(request.approval_id)
            .map(|id| id.parse())
            .transpose()
            .map_err(|_| Error::invalid("that is not an approval's id"))?;
        let decision = if request.approve {
            ApprovalDecision::Approved
        } else {
            ApprovalDecision::Denied
        };

        let approval = session
            .change("approval.decide", |draft| draft.decide(id, decision))
            .await?;
        Ok(view::approval(&approval))
    }

    /// Moves the session, and returns once it is active in its new place.
    pub async fn move_session(&self, request: MoveRequest) -> Result<control::Session, Error> {
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;

        let config = self.config.get();
        let profile = config.placement(&request.to).map_err(Error::invalid)?;
        let destination = if profile.is_some() {
            self.check_can_move_to_box(&session, &request).await?;
            Destination::Profile(request.to)
        } else {
            Destination::Gateway
        };

        self.placements.release_on_exit(session.id());
        let driver = self.placements.drive(&session);
        driver
            .move_to(destination, move_mode(request.force))
            .await?;
        Ok(session.view())
    }

    async fn check_can_move_to_box(
        &self,
        session: &Arc<Session>,
        request: &MoveRequest,
    ) -> Result<(), Error> {
        let is_already_there = session
            .state()
            .placement
            .assignment()
            .is_some_and(|assignment| assignment.profile == request.to);
        // A forced move takes a new box even on the same profile.
        if request.force || !is_already_there {
            gateway_placement::check_sync_rules(&self.config.get(), session, &request.to).await?;
        }
        Ok(self.environments.preflight(&request.to).await?)
    }

    /// Holds off idle stop and TTL for a while. A duration of 0 ends the hold.
    pub async fn keep_alive(&self, request: KeepAliveRequest) -> Result<control::Session, Error> {
        if request.duration_ms > MAX_KEEPALIVE_DAYS * MILLIS_PER_DAY {
            return Err(Error::invalid(format!(
                "a keep-alive lasts at most {MAX_KEEPALIVE_DAYS} days; give a shorter one"
            )));
        }
        let session = self.sessions.find(&request.session).await?;
        let duration = request.duration_ms as Millis;
        let storing = session.change("session.keepalive", |draft| {
            draft.keep_alive_for(duration);
            Ok(())
        });
        storing.await?;
        Ok(session.view())
    }
}
