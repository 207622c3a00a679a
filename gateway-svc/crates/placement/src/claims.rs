//! The boxes that one session holds: claiming them, finding them, and giving them back.

use std::{convert::Infallible, future::pending, sync::Arc};

use gateway_domain::{
    Generation,
    placement::{BoxAssignment, MoveStep, Placement},
    session::SessionState,
};
use gateway_environment::{BoxRequest, Claim, Environment, Environments, ReleaseMode};
use gateway_session::Session;
use outrigger_protocol::ids::EnvironmentId;
use tokio::sync::Mutex;

use crate::{Error, follow::follow};

/// One session's claims on boxes.
///
/// A claim is stored in the box's record, and the assignment in the session's. A box that is
/// claimed but no longer assigned is a *stray*, and is given back.
pub(crate) struct BoxClaims {
    session: Arc<Session>,
    environments: Arc<Environments>,
    /// Held while a box is claimed or strays are given back. Otherwise the claim of a move that was
    /// just given up could be stored after the search for strays, and its box would stay.
    claiming: Arc<Mutex<()>>,
}

/// The parts of a placement whose change can leave a stray.
#[derive(Clone, PartialEq)]
struct BoxNeeds {
    generation: Generation,
    is_moving: bool,
    owner: Option<EnvironmentId>,
}

impl BoxClaims {
    pub fn new(session: Arc<Session>, environments: Arc<Environments>) -> Self {
        Self {
            session,
            environments,
            claiming: Arc::default(),
        }
    }

    /// The box that owns the session, if one does. It is the source of any move.
    pub fn owner(&self) -> Result<Option<Arc<Environment>>, Error> {
        let Some(id) = owner_id(&self.session.state().placement) else {
            return Ok(None);
        };
        self.environments.get(id).map(Some).ok_or(Error::BoxGone)
    }

    /// The box that the session is moving to.
    pub fn destination(&self) -> Result<Arc<Environment>, Error> {
        let id = destination_id(&self.session.state().placement).ok_or(Error::BoxGone)?;
        self.environments.get(id).ok_or(Error::BoxGone)
    }

    /// Whether a box has ended, or is being torn down.
    pub fn is_lost(&self, id: EnvironmentId) -> bool {
        let environment = self.environments.get(id);
        environment.is_none_or(|environment| environment.is_lost())
    }

    /// Claims a box for a move. The same move always gets the same box.
    pub async fn claim(
        &self,
        generation: Generation,
        request: BoxRequest,
    ) -> Result<Arc<Environment>, Error> {
        self.environments.preflight(&request.profile).await?;
        let claim = Claim {
            session: self.session.id(),
            generation,
        };

        let claiming = self.claiming.clone().lock_owned().await;
        let acquire = self.environments.acquire(claim, request, claiming);
        Ok(acquire.await?)
    }

    /// The duty of giving back strays after each change that may leave one.
    pub async fn keep_releasing_strays(&self) -> Infallible {
        follow(&self.session, BoxNeeds::of, |_| async {
            // After a failure `follow` tries again. After a success there is nothing more to do.
            if self.release_strays().await {
                pending().await
            }
        })
        .await
    }

    /// Gives back each box that the session has claimed and no longer needs, and says whether all
    /// went back.
    pub async fn release_strays(&self) -> bool {
        let _claiming = self.claiming.lock().await;
        let mut all_released = true;
        for environment in self.environments.held_by(self.session.id()) {
            let id = environment.id();
            let placement = &self.session.state().placement;
            if is_needed(placement, &environment) {
                continue;
            }

            let how = if placement.reusable == Some(id) {
                ReleaseMode::Reuse
            } else {
                ReleaseMode::Destroy
            };
            if let Err(error) = environment.release_for(self.session.id(), how).await {
                let error = gateway_text::chain(&error);
                tracing::error!(environment = %id, "cannot release: {error}");
                all_released = false;
            }
        }
        all_released
    }

    /// Ends the session's claim on a box, and has it torn down.
    pub async fn destroy(&self, environment: &Environment) -> Result<(), Error> {
        let release = environment.release_for(self.session.id(), ReleaseMode::Destroy);
        Ok(release.await?)
    }

    /// Destroys every box that the session claims, needed or not.
    pub async fn destroy_all(&self) -> Result<(), Error> {
        for environment in self.environments.held_by(self.session.id()) {
            self.destroy(&environment).await?;
        }
        Ok(())
    }
}

impl BoxNeeds {
    fn of(state: &SessionState) -> Option<Self> {
        let placement = &state.placement;
        Some(Self {
            generation: placement.generation,
            is_moving: placement.moving.is_some(),
            owner: owner_id(placement),
        })
    }
}

/// Whether the box is assigned to the session, or is about to be by the move that claimed it.
fn is_needed(placement: &Placement, environment: &Environment) -> bool {
    let claimed_by = environment.record().claim.map(|claim| claim.generation);
    let is_being_assigned =
        placement.step() == Some(MoveStep::Request) && claimed_by == Some(placement.generation);
    is_being_assigned || assignment_on(placement, environment.id()).is_some()
}

/// The box that owns the session, if one does.
pub(crate) fn owner_id(placement: &Placement) -> Option<EnvironmentId> {
    Some(placement.assignment()?.environment)
}

/// The box that the session is moving to, once it has one.
pub(crate) fn destination_id(placement: &Placement) -> Option<EnvironmentId> {
    Some(placement.next_assignment()?.environment)
}

/// The session's assignment on a box, whether as its owner or as its destination.
pub(crate) fn assignment_on(placement: &Placement, id: EnvironmentId) -> Option<&BoxAssignment> {
    placement
        .assignments()
        .find(|assignment| assignment.environment == id)
}
