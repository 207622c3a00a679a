//! Destroying a box, after its session has given it up.

use std::sync::Arc;

use gateway_domain::{
    advice::{Problem, Remedy},
    environment::Claim,
    placement::{MoveMode, PlacementEvent},
};
use gateway_environment::{Environment, ReleaseMode};
use outrigger_protocol::control::{self, DestroyEnvironmentRequest};

use crate::{Error, Ops, request::move_mode};

impl Ops {
    /// Collects a box's work, and returns when its teardown is proven or it is orphaned.
    pub async fn destroy_environment(
        &self,
        request: DestroyEnvironmentRequest,
    ) -> Result<control::Environment, Error> {
        let _reserve = self.store.draw_on_reserve();
        let record = self.find_environment(&request.environment).await?;
        let Some(environment) = self.environments.get(record.id) else {
            return self.describe_ended_environment(record.id).await;
        };
        if environment.record().damaged && !request.force {
            let cause = environment.damage().unwrap_or_default();
            return Err(Error::NotNow(Problem::new(
                cause,
                Remedy::ForceDestroyBox.on(record.id),
            )));
        }

        self.placements.start_reconcilers();
        // This loops because a released box can be claimed again before it is condemned.
        while !environment.release_unclaimed().await? {
            if let Some(claim) = environment.record().claim {
                self.end_claim(&environment, claim, move_mode(request.force))
                    .await?;
            }
        }

        let ended = if request.force {
            environment.ended_or_silent().await?
        } else {
            environment.ended().await
        };
        self.describe_environment(&ended).await
    }

    /// Takes a box from the session that claims it. That goes through the session's driver, which
    /// collects the work first.
    async fn end_claim(
        &self,
        environment: &Arc<Environment>,
        claim: Claim,
        mode: MoveMode,
    ) -> Result<(), Error> {
        let session = match self.sessions.get(claim.session).await {
            Ok(session) => session,
            Err(gateway_session::Error::NotFound(_)) => {
                return Ok(environment
                    .release_for(claim.session, ReleaseMode::Destroy)
                    .await?);
            }
            Err(error) => return Err(error.into()),
        };
        // A damaged session cannot be moved, so its box can only be taken from it.
        if mode == MoveMode::Forced && session.check_readable().is_err() {
            return Ok(environment
                .release_for(claim.session, ReleaseMode::Destroy)
                .await?);
        }

        let driver = self.placements.drive(&session);
        let is_on_the_box = session
            .state()
            .placement
            .assignment()
            .is_some_and(|assignment| assignment.environment == environment.id());
        if is_on_the_box {
            return Ok(driver.vacate(mode).await?);
        }

        // The session claimed the box for a move that has not arrived, or that has already ended.
        let abort = PlacementEvent::Abort {
            generation: claim.generation,
            error: Some("its new box was destroyed".into()),
        };
        session
            .change("move.abort", |draft| Ok(draft.place(abort).is_ok()))
            .await?;
        if !driver.release_strays().await {
            return Err(Error::Unavailable(
                "the box could not be released; repeat the command".into(),
            ));
        }
        Ok(())
    }
}
