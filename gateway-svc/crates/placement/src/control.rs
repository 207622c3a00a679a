//! What an operator can ask of one session's placement.
//!
//! A cancel or a move is stored first and then carried out by the session's driver, so a client
//! that hangs up does not undo it.

use std::{sync::Arc, time::Duration};

use gateway_anchor::{Anchor, CheckpointOutcome, CheckpointReason, CheckpointStamp};
use gateway_domain::{
    Generation, Refused,
    advice::Problem,
    placement::{Destination, MoveMode, PlacementEvent},
};
use gateway_environment::CommandResult;
use gateway_support::task;
use tokio_util::task::TaskTracker;

use crate::{
    Error,
    deps::PlacementDeps,
    driver::SessionResources,
    follow::{is_checkpoint_settled, wait_until},
};

/// The commands for one session whose driver has been started.
pub struct SessionControl {
    pub(crate) resources: Arc<SessionResources>,
    pub(crate) deps: Arc<PlacementDeps>,
    pub(crate) tasks: TaskTracker,
}

impl SessionControl {
    /// The session's anchor. Fails if the user's folder has not been copied yet.
    pub async fn anchor(&self) -> Result<Arc<Anchor>, Error> {
        self.resources.anchor.get().await
    }

    /// Checkpoints the workspace now, wherever it is.
    pub async fn save(&self, reason: CheckpointReason) -> Result<CheckpointOutcome, Error> {
        self.resources.checkpointer.save_on_request(reason).await
    }

    /// Changes the anchor between turns, after a checkpoint, and sends the result to the box. The
    /// model is given `note`.
    pub async fn edit<T, F>(
        &self,
        note: &str,
        edit: impl FnOnce(Arc<Anchor>, CheckpointStamp) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, gateway_anchor::Error>>,
    {
        self.resources.checkpointer.edit(note, edit).await
    }

    /// Gives back each box that the session has claimed and no longer needs, and says whether all
    /// went back.
    pub async fn release_strays(&self) -> bool {
        self.resources.claims.release_strays().await
    }

    /// Stops the session's turn and those of its children, and returns once its own has ended.
    pub async fn cancel(&self) -> Result<(), Error> {
        let session = &self.resources.session;
        let mut last_message = 0;
        let cancel = session.change_unconditionally("turn.cancel", |draft| {
            let children = draft.cancel();
            last_message = draft.state().messages.sent;
            children
        });

        for child in cancel.await? {
            // A child that is still being created will find that nobody waits for it.
            if let Ok(child) = self.deps.sessions.get(child).await {
                child
                    .change_unconditionally("turn.cancel", |draft| draft.cancel())
                    .await?;
            }
        }

        // A message that is sent meanwhile starts a new turn, which is not waited for.
        wait_until(session, |state| {
            state.messages.answered >= last_message || !state.is_working()
        })
        .await;
        Ok(())
    }

    /// Moves the session, and returns once the new owner is active and the old box is given back.
    pub async fn move_to(&self, to: Destination, mode: MoveMode) -> Result<(), Error> {
        if let Some(generation) = self.request_move(to, mode).await? {
            self.wait_for_move(generation).await?;
        }
        self.release_strays().await;
        Ok(())
    }

    /// Whether the session is on a box that has other settings, or another loan, than a new one of
    /// the same profile would get.
    pub async fn is_box_outdated(&self) -> Result<bool, Error> {
        match self.resources.claims.owner()? {
            Some(environment) => self.resources.planner.is_outdated(&environment).await,
            None => Ok(false),
        }
    }

    /// Moves the session to another box of the same profile, and returns once it is there. False if
    /// it is on no box. Its next one is then made with the present settings anyway.
    pub async fn replace_box(&self) -> Result<bool, Error> {
        // A move that is under way has planned its box already, and must not be turned from where it
        // is going.
        let at_rest = self.resources.session.until(|state| {
            let placement = &state.placement;
            placement.moving.is_none().then(|| placement.clone())
        });
        let placement = at_rest.await;
        let Some(assignment) = placement.assignment() else {
            return Ok(false);
        };
        let profile = assignment.profile.clone();
        self.move_to(Destination::Profile(profile), MoveMode::Expiring)
            .await?;
        Ok(true)
    }

    /// Runs a shell command in the working directory on the session's box, with the PATH, the
    /// variables, the secrets and the hosts of the agent's commands. The model is not told.
    pub async fn run_on_box(
        &self,
        command: &str,
        timeout: Duration,
    ) -> Result<CommandResult, Error> {
        let environment = self.resources.claims.owner()?.ok_or(Error::BoxGone)?;
        let anchor = self.anchor().await?;
        let run = environment.run_command(command, anchor.working_directory(), timeout);
        Ok(run.await?)
    }

    /// Stops the session's work, stores it, and gives up any box.
    pub async fn vacate(&self, mode: MoveMode) -> Result<(), Error> {
        self.cancel().await?;
        self.move_to(Destination::Release, mode).await?;

        // If a new message has come meanwhile, the session will not come to rest.
        wait_until(&self.resources.session, |state| {
            let is_at_rest = is_checkpoint_settled(state) && !state.owes_report;
            is_at_rest || state.is_working()
        })
        .await;
        Ok(())
    }

    /// Deletes a session that has been vacated or is damaged, with its files and any box that it
    /// still claims.
    pub async fn delete(&self) -> Result<(), Error> {
        let resources = self.resources.clone();
        let deps = self.deps.clone();
        let delete = async move {
            let _files = resources.anchor.lock_files().await;
            deps.sessions.delete(&resources.session).await?;
            resources.claims.destroy_all().await?;
            deps.remove_files_of(resources.session.id()).await
        };
        // A client that hangs up must leave no files or box without a session.
        task::run_to_end("deleting a session", self.tasks.track_future(delete)).await?
    }

    /// Stores the request, and gives the move's generation. `None` if the session is there already.
    async fn request_move(
        &self,
        to: Destination,
        mode: MoveMode,
    ) -> Result<Option<Generation>, Error> {
        let request = self.resources.session.change("move.request", |draft| {
            draft.place(PlacementEvent::Request { to, mode })?;
            let placement = &draft.state().placement;
            if placement.moving.is_none() {
                return Ok(None);
            }
            if mode != MoveMode::Forced
                && let Some(cause) = &placement.unreachable
            {
                let unreachable = Error::Unreachable(cause.clone());
                return Err(Refused::NotNow(Problem::of(&unreachable)));
            }
            Ok(Some(placement.generation))
        });
        Ok(request.await?)
    }

    async fn wait_for_move(&self, generation: Generation) -> Result<(), Error> {
        let ended = self.resources.session.until(|state| {
            let placement = &state.placement;
            if placement.generation == generation && placement.moving.is_some() {
                return None;
            }
            Some(placement.clone())
        });
        let placement = ended.await;

        if placement.arrived >= generation {
            return Ok(());
        }
        let why = placement
            .error
            .unwrap_or_else(|| "another command replaced or cancelled the move".into());
        Err(Error::not_now(why))
    }
}
