//! What an operator can ask of a driver. Each request is stored first, so hanging up does not undo it.

use std::sync::Arc;

use super::{Driver, Error};
use gateway_domain::{
    Refused,
    placement::{Destination, Event, MoveMode},
    session::SessionState,
};
use gateway_environment::Release;
use gateway_support::task;

impl Driver {
    /// Stops the turn and those of the children, and returns once it has ended.
    pub async fn cancel(&self) -> Result<(), Error> {
        let (children, through) = self
            .session
            .apply("turn.cancel", |draft| {
                (draft.cancel(), draft.state().messages.sent)
            })
            .await?;
        for child in children {
            // One that is still being created finds that nobody waits for it.
            if let Ok(child) = self.parts().sessions.get(child).await {
                child.apply("turn.cancel", |draft| draft.cancel()).await?;
            }
        }
        self.session
            .until(|state| (state.messages.answered >= through || !state.working()).then_some(()))
            .await;
        Ok(())
    }

    /// Moves the session, and returns once the new owner is active and the old box has been given back.
    pub async fn move_to(&self, to: Destination, mode: MoveMode) -> Result<(), Error> {
        let request = self.session.change("move.request", |draft| {
            draft.place(Event::Request {
                to: to.clone(),
                mode,
            })?;
            let placement = &draft.state().placement;
            match &placement.unreachable {
                Some(cause) if placement.moving.is_some() && mode != MoveMode::Forced => Err(
                    Refused::NotNow(Error::Unreachable(cause.clone()).to_string()),
                ),
                _ => Ok(placement.moving.is_some().then_some(placement.generation)),
            }
        });
        if let Some(generation) = request.await? {
            let ended = self.session.until(|state| {
                let placement = &state.placement;
                (placement.generation != generation || placement.moving.is_none())
                    .then(|| placement.clone())
            });
            let placement = ended.await;
            if placement.arrived < generation {
                let error = placement
                    .error
                    .unwrap_or_else(|| "another command replaced or cancelled the move".into());
                return Err(Error::Session(Refused::NotNow(error).into()));
            }
        }
        self.release_strays().await;
        Ok(())
    }

    /// Stops the session's work, stores it, and gives up any box.
    pub async fn vacate(&self, mode: MoveMode) -> Result<(), Error> {
        self.cancel().await?;
        self.move_to(Destination::Release, mode).await?;
        let settled = |state: &SessionState| {
            let stored = !state.checkpoint_due() || state.workspace.checkpoint_error.is_some();
            (stored && !state.owes_report || state.working()).then_some(())
        };
        self.session.until(settled).await;
        Ok(())
    }

    /// Deletes a session that has been vacated or is damaged, with its files and any box that it still claims.
    pub async fn delete(self: &Arc<Self>) -> Result<(), Error> {
        let this = self.clone();
        let delete = async move {
            let id = this.session.id();
            let _files = this.files.lock().await;
            this.parts().sessions.delete(&this.session).await?;
            for environment in this.parts().environments.held_by(id) {
                environment.release_for(id, Release::Destroy).await?;
            }
            this.placements.remove_files(id).await
        };
        // A client that hangs up must leave no files or box without a session.
        task::run_to_end(
            "deleting a session",
            self.placements.tasks.track_future(delete),
        )
        .await?
    }
}
