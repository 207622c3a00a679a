//! Who owns a session, and the one procedure by which that changes.
//!
//! At most one loop may write at any time, and the epoch rises whenever that loop changes.
//!
//! This file has [`Placement`] and what can be asked of it. `moves` has the parts of a [`Move`], and
//! `transition` has the [`PlacementEvent`]s and what each does.

mod moves;
#[cfg(test)]
mod tests;
mod transition;

use outrigger_protocol::ids::EnvironmentId;
use strum::{EnumString, IntoStaticStr, VariantArray};

pub use self::{
    moves::{Destination, Move, MoveMode, MoveStep},
    transition::PlacementEvent,
};
use crate::{Epoch, Generation, advice::Problem};

/// The public key that identifies one worker process.
pub type WorkerKey = [u8; 32];

/// A loop, as the Gateway has authenticated it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// The loop inside the Gateway's own process.
    Local,
    /// The loop of a worker.
    Worker {
        /// The box whose tunnel the request came through.
        environment: EnvironmentId,
        /// Tells this worker from earlier and later ones on the same box.
        key: WorkerKey,
    },
}

/// Where a session runs, and any move that is under way.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// Stays the source of a move until that move's last step.
    pub owner: Owner,
    /// The generation of the latest move, whether or not it was completed.
    pub generation: Generation,
    /// The generation of the last move that was completed.
    pub arrived: Generation,
    /// The only epoch whose writes are accepted.
    pub epoch: Epoch,
    /// The profile that the session runs on, or would wake on. `None` on the Gateway.
    pub profile: Option<String>,
    /// Why that profile's boxes are not isolated. `None` if they are.
    pub not_isolated: Option<String>,
    /// The latest profile that the session had. A move to the Gateway keeps it, so that its budget
    /// and checkpoint policy still apply.
    pub last_profile: Option<String>,
    /// The move that is under way.
    pub moving: Option<Move>,
    /// The box that the last move left in good order, which may therefore stay warm.
    pub reusable: Option<EnvironmentId>,
    /// Why the last move failed.
    pub error: Option<Problem>,
    /// Why the owning box cannot be reached. No turn is admitted while this is set.
    pub unreachable: Option<String>,
}

/// Where a session's loop runs and its workspace is changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// The Gateway runs the loop itself, in the anchor.
    Gateway,
    /// A worker runs the loop on this box.
    Box(BoxAssignment),
    /// The session has no box at present. The next message gets it one.
    Nobody,
}

/// A session's hold on a box.
#[derive(Clone, Debug, PartialEq)]
pub struct BoxAssignment {
    /// The Gateway's record of the box.
    pub environment: EnvironmentId,
    /// The name of the profile that the box was made from.
    pub profile: String,
    /// Whether an embedded Gateway took the box, and so must release it before exiting.
    pub is_embedded: bool,
    /// The latest worker that has said hello on the box.
    pub worker: Option<WorkerIdentity>,
    /// Why the box is not isolated. `None` if it is.
    pub not_isolated: Option<String>,
}

/// One worker process, as it introduced itself.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerIdentity {
    /// A restarted worker has a new key.
    pub key: WorkerKey,
    /// The hash of the program that it runs.
    pub bundle_hash: String,
}

/// A placement summed up in one word. It is derived, by [`Placement::state`].
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum PlacementState {
    /// The Gateway is the owner.
    Local,
    /// A move waits for a box.
    Requested,
    /// A move's box is being made ready.
    Provisioning,
    /// The workspace is being sent to that box.
    Syncing,
    /// That box's worker is starting, or a session with no owner is about to get one.
    Starting,
    /// A box is the owner.
    Active,
    /// A move is bringing the source's loop to a stop.
    Draining,
    /// A move is carrying the source's last changes to the destination.
    Reconciling,
    /// The session has given up its box.
    Reclaimed,
    /// The session has no owner, and its last try at getting one failed.
    Failed,
}

impl PlacementState {
    /// The state's name in the control API and the worker protocol.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl Placement {
    /// A new session's placement: waiting for its first box of a profile, or with `None` on the Gateway.
    pub fn new(profile: Option<String>) -> Self {
        let owner = match profile {
            Some(_) => Owner::Nobody,
            None => Owner::Gateway,
        };
        Self {
            owner,
            generation: Generation::NONE,
            arrived: Generation::NONE,
            epoch: Epoch::new(1),
            last_profile: profile.clone(),
            profile,
            not_isolated: None,
            moving: None,
            reusable: None,
            error: None,
            unreachable: None,
        }
    }

    /// Sums up the owner and the move in one word.
    pub fn state(&self) -> PlacementState {
        match (self.step(), &self.owner) {
            (Some(MoveStep::Request), _) => PlacementState::Requested,
            (Some(MoveStep::Provision), _) => PlacementState::Provisioning,
            (Some(MoveStep::Sync), _) => PlacementState::Syncing,
            (Some(MoveStep::Start), _) | (Some(_), Owner::Nobody) => PlacementState::Starting,
            (Some(MoveStep::Reconcile | MoveStep::Activate), _) => PlacementState::Reconciling,
            (Some(_), _) => PlacementState::Draining,
            (None, Owner::Gateway) => PlacementState::Local,
            (None, Owner::Box(_)) => PlacementState::Active,
            (None, Owner::Nobody) if self.error.is_some() => PlacementState::Failed,
            (None, Owner::Nobody) => PlacementState::Reclaimed,
        }
    }

    /// The next step of the move, if one is under way.
    pub fn step(&self) -> Option<MoveStep> {
        self.moving.as_ref().map(|moving| moving.step)
    }

    /// Whether a move has stopped admitting turns.
    pub fn is_in_barrier(&self) -> bool {
        self.has_completed(MoveStep::StopAdmission)
    }

    /// Whether a move has taken the right to write from its source, and not yet given it to anyone.
    pub fn is_fenced(&self) -> bool {
        self.has_completed(MoveStep::Fence)
    }

    /// Whether there is a loop that a turn can be given to now.
    pub fn admits_turns(&self) -> bool {
        self.writer().is_some() && !self.is_in_barrier() && self.unreachable.is_none()
    }

    /// The one loop that may write now.
    pub fn writer(&self) -> Option<Caller> {
        if self.is_fenced() {
            return None;
        }
        match &self.owner {
            Owner::Gateway => Some(Caller::Local),
            Owner::Box(assignment) => assignment.caller(),
            Owner::Nobody => None,
        }
    }

    /// The box that owns the session, if one does.
    pub fn assignment(&self) -> Option<&BoxAssignment> {
        match &self.owner {
            Owner::Box(assignment) => Some(assignment),
            Owner::Gateway | Owner::Nobody => None,
        }
    }

    /// The box that the session is moving to, once it has been claimed.
    pub fn next_assignment(&self) -> Option<&BoxAssignment> {
        self.moving.as_ref()?.assignment.as_ref()
    }

    /// The boxes that the session needs: its owner and its destination.
    pub fn assignments(&self) -> impl Iterator<Item = &BoxAssignment> {
        self.assignment().into_iter().chain(self.next_assignment())
    }

    /// Whether the session has or is claiming a box, and embedded Gateways took every one.
    pub fn has_only_embedded_boxes(&self) -> bool {
        if self.assignments().next().is_none() {
            return self
                .moving
                .as_ref()
                .is_some_and(|moving| moving.is_embedded);
        }
        self.assignments().all(|assignment| assignment.is_embedded)
    }

    fn has_completed(&self, step: MoveStep) -> bool {
        self.step().is_some_and(|next| next > step)
    }
}

impl BoxAssignment {
    /// The box's loop. `None` until a worker has said hello.
    pub fn caller(&self) -> Option<Caller> {
        let worker = self.worker.as_ref()?;
        Some(Caller::Worker {
            environment: self.environment,
            key: worker.key,
        })
    }
}

impl Caller {
    /// The box that the loop runs on. `None` for the Gateway's own loop.
    pub fn environment(self) -> Option<EnvironmentId> {
        match self {
            Self::Worker { environment, .. } => Some(environment),
            Self::Local => None,
        }
    }
}
