//! Who owns a session, and the one procedure by which that changes.
//!
//! At most one caller may write at any time, and the epoch rises whenever that caller changes.

use crate::{Epoch, Generation};
use outrigger_protocol::ids::EnvironmentId;
use serde::{Deserialize, Serialize};

use super::Refused;
use crate::words;

/// The public key that identifies one worker process.
pub type WorkerKey = [u8; 32];

/// A loop, as the Gateway has authenticated it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    Local,
    Worker {
        environment: EnvironmentId,
        key: WorkerKey,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub owner: Owner,
    /// Rises with every move.
    pub generation: Generation,
    /// The generation of the last move that was completed.
    pub arrived: Generation,
    pub epoch: Epoch,
    /// The profile that the session runs on, or would wake on.
    pub profile: Option<String>,
    /// Why that profile's boxes are not isolated.
    pub not_isolated: Option<String>,
    /// The latest profile that it had. A move to the Gateway keeps it, for its budget and checkpoint policy.
    pub last_profile: Option<String>,
    pub moving: Option<Move>,
    /// The box that the last move left in good order, so that it may stay warm.
    pub reusable: Option<EnvironmentId>,
    /// Why the last move failed.
    pub error: Option<String>,
    /// Why the owner cannot be reached.
    pub unreachable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Gateway,
    Box(BoxAssignment),
    Nobody,
}

/// A box, as held by one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoxAssignment {
    pub environment: EnvironmentId,
    pub profile: String,
    /// Taken by a hosting command, which owes its release.
    #[serde(rename = "hosted")]
    pub is_embedded: bool,
    pub worker: Option<Worker>,
    pub not_isolated: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub key: WorkerKey,
    pub bundle_hash: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub to: Destination,
    /// The next step to do.
    pub step: Step,
    /// The destination's box, once there is one.
    #[serde(rename = "seat")]
    pub assignment: Option<BoxAssignment>,
    #[serde(rename = "manner")]
    pub mode: MoveMode,
    /// A hosting command is leasing the box. It is stored before the box is claimed, and so before there is an assignment.
    #[serde(default, rename = "hosted")]
    pub is_embedded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Gateway,
    Profile(String),
    /// Collect the work and give the box up. The next message gets a new one.
    Release,
}

words! {
    pub enum MoveMode {
        Orderly = "orderly",
        /// The source's time is up, so it is not kept warm.
        Expiring = "expiring",
        /// Go on even if the source's work cannot be collected.
        Forced = "forced",
    }
}

words! {
    /// The first four prepare the destination while the source works on. The other eight are the barrier.
    pub enum Step {
        Request = "request",
        Provision = "provision",
        Sync = "sync",
        Start = "start",
        StopAdmission = "stop_admission",
        Drain = "drain",
        Revoke = "revoke",
        Flush = "flush",
        EndProcesses = "end_processes",
        Fence = "fence",
        Reconcile = "reconcile",
        Activate = "activate",
    }
}

words! {
    pub enum PlacementState {
        Local = "local",
        Requested = "requested",
        Provisioning = "provisioning",
        Syncing = "syncing",
        Starting = "starting",
        Active = "active",
        Draining = "draining",
        Reconciling = "reconciling",
        Reclaimed = "reclaimed",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Starts a move, joins one to the same place, or replaces one to another.
    Request { to: Destination, mode: MoveMode },
    /// Completes `Step::Request`.
    Leased {
        generation: Generation,
        assignment: BoxAssignment,
    },
    /// Completes any other step.
    Done { generation: Generation, step: Step },
    /// Gives the move up. The source goes on, under a new epoch if it had been fenced.
    Abort {
        generation: Generation,
        error: Option<String>,
    },
    /// A worker has said hello on one of the session's boxes.
    Greeted {
        environment: EnvironmentId,
        worker: Worker,
    },
    /// The owner's loop starts over.
    Restart,
    /// One of the session's boxes is proven gone.
    Lost { environment: EnvironmentId },
}

impl Placement {
    /// A new session's placement: on the Gateway, or waiting for its first box.
    pub fn new(profile: Option<String>) -> Self {
        let owner = if profile.is_some() {
            Owner::Nobody
        } else {
            Owner::Gateway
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

    pub fn state(&self) -> PlacementState {
        match (self.step(), &self.owner) {
            (Some(Step::Request), _) => PlacementState::Requested,
            (Some(Step::Provision), _) => PlacementState::Provisioning,
            (Some(Step::Sync), _) => PlacementState::Syncing,
            (Some(Step::Start), _) | (Some(_), Owner::Nobody) => PlacementState::Starting,
            (Some(Step::Reconcile | Step::Activate), _) => PlacementState::Reconciling,
            (Some(_), _) => PlacementState::Draining,
            (None, Owner::Gateway) => PlacementState::Local,
            (None, Owner::Box(_)) => PlacementState::Active,
            (None, Owner::Nobody) if self.error.is_some() => PlacementState::Failed,
            (None, Owner::Nobody) => PlacementState::Reclaimed,
        }
    }

    pub fn step(&self) -> Option<Step> {
        self.moving.as_ref().map(|moving| moving.step)
    }

    /// Whether a move has stopped admitting turns.
    pub fn in_barrier(&self) -> bool {
        self.step() > Some(Step::StopAdmission)
    }

    pub fn fenced(&self) -> bool {
        self.step() > Some(Step::Fence)
    }

    pub fn admits_turns(&self) -> bool {
        self.writer().is_some() && !self.in_barrier() && self.unreachable.is_none()
    }

    /// The one loop that may write now.
    pub fn writer(&self) -> Option<Caller> {
        match &self.owner {
            _ if self.fenced() => None,
            Owner::Gateway => Some(Caller::Local),
            Owner::Box(assignment) => assignment.caller(),
            Owner::Nobody => None,
        }
    }

    pub fn assignment(&self) -> Option<&BoxAssignment> {
        if let Owner::Box(assignment) = &self.owner {
            Some(assignment)
        } else {
            None
        }
    }

    pub fn next_assignment(&self) -> Option<&BoxAssignment> {
        self.moving.as_ref()?.assignment.as_ref()
    }

    /// The boxes that the session needs: its owner and its destination.
    pub fn assignments(&self) -> impl Iterator<Item = &BoxAssignment> {
        self.assignment().into_iter().chain(self.next_assignment())
    }

    /// Whether the session has or is claiming a box, and hosting commands took every one.
    pub fn has_only_hosted_boxes(&self) -> bool {
        if self.assignments().next().is_none() {
            return self
                .moving
                .as_ref()
                .is_some_and(|moving| moving.is_embedded);
        }
        self.assignments().all(|assignment| assignment.is_embedded)
    }

    pub fn next(&self, event: Event) -> Result<Self, Refused> {
        let mut next = self.clone();
        match event {
            Event::Request { to, mode } => next.request(to, mode),
            Event::Leased {
                generation,
                assignment,
            } => {
                let moving = next
                    .current(generation)
                    .filter(|moving| moving.step == Step::Request)
                    .ok_or_else(stale)?;
                moving.assignment = Some(assignment);
                moving.step = Step::Provision;
            }
            Event::Done { generation, step } => next.complete(generation, step)?,
            Event::Abort { generation, error } => {
                next.current(generation).ok_or_else(stale)?;
                next.abort(error);
            }
            Event::Greeted {
                environment,
                worker,
            } => {
                next.assignment_on(environment)
                    .ok_or(Refused::Fenced)?
                    .worker = Some(worker);
                if next.writer() != self.writer() {
                    next.fence_loop();
                }
            }
            Event::Restart => next.fence_loop(),
            Event::Lost { environment } => next.lose(environment)?,
        }
        Ok(next)
    }

    /// Starts a new epoch, so that nothing more is taken from the loop that ran until now.
    pub(crate) fn fence_loop(&mut self) {
        self.epoch = self.epoch.next();
    }

    fn current(&mut self, generation: Generation) -> Option<&mut Move> {
        self.moving
            .as_mut()
            .filter(|_| self.generation == generation)
    }

    fn assignment_on(&mut self, environment: EnvironmentId) -> Option<&mut BoxAssignment> {
        let owner = if let Owner::Box(assignment) = &mut self.owner {
            Some(assignment)
        } else {
            None
        };
        let next = self
            .moving
            .as_mut()
            .and_then(|moving| moving.assignment.as_mut());
        owner
            .into_iter()
            .chain(next)
            .find(|assignment| assignment.environment == environment)
    }

    fn request(&mut self, to: Destination, mode: MoveMode) {
        if let Some(moving) = self.moving.as_mut().filter(|moving| moving.to == to) {
            moving.mode = moving.mode.max(mode);
            return;
        }
        self.abort(None);
        let there = match (&to, &self.owner) {
            (Destination::Gateway, Owner::Gateway)
            | (Destination::Release, Owner::Gateway | Owner::Nobody) => true,
            (Destination::Profile(name), Owner::Box(assignment)) => {
                *name == assignment.profile && mode == MoveMode::Orderly
            }
            _ => false,
        };
        if !there {
            let step = if matches!(to, Destination::Profile(_)) {
                Step::Request
            } else {
                self.first_barrier_step()
            };
            self.generation = self.generation.next();
            self.moving = Some(Move {
                to,
                step,
                assignment: None,
                mode,
                is_embedded: false,
            });
        }
    }

    /// With no source there is nothing to drain, fence or collect.
    fn first_barrier_step(&self) -> Step {
        if self.owner == Owner::Nobody {
            Step::Activate
        } else {
            Step::StopAdmission
        }
    }

    fn complete(&mut self, generation: Generation, step: Step) -> Result<(), Refused> {
        let barrier = self.first_barrier_step();
        let moving = self
            .current(generation)
            .filter(|moving| moving.step == step)
            .ok_or_else(stale)?;
        moving.step = match step {
            Step::Request => return Err(stale()),
            Step::Provision => Step::Sync,
            Step::Sync => Step::Start,
            Step::Start
                if moving
                    .assignment
                    .as_ref()
                    .and_then(BoxAssignment::caller)
                    .is_none() =>
            {
                return Err(stale());
            }
            Step::Start => barrier,
            Step::StopAdmission => Step::Drain,
            Step::Drain => Step::Revoke,
            Step::Revoke => Step::Flush,
            Step::Flush => Step::EndProcesses,
            Step::EndProcesses => Step::Fence,
            Step::Fence => Step::Reconcile,
            Step::Reconcile | Step::Activate => Step::Activate,
        };
        if matches!(step, Step::Fence | Step::Activate) {
            self.fence_loop();
        }
        if let Some(moving) = self.moving.take_if(|_| step == Step::Activate) {
            self.activate(moving);
        }
        Ok(())
    }

    fn activate(&mut self, moving: Move) {
        let warm = moving.mode == MoveMode::Orderly && moving.to != Destination::Release;
        self.reusable = self
            .assignment()
            .filter(|_| warm)
            .map(|assignment| assignment.environment);
        self.arrived = self.generation;
        self.unreachable = None;
        match (moving.assignment, moving.to) {
            (Some(assignment), _) => {
                self.profile = Some(assignment.profile.clone());
                self.not_isolated = assignment.not_isolated.clone();
                self.last_profile.clone_from(&self.profile);
                self.owner = Owner::Box(assignment);
            }
            (None, Destination::Gateway) => {
                (self.profile, self.not_isolated, self.owner) = (None, None, Owner::Gateway)
            }
            (None, Destination::Release | Destination::Profile(_)) => self.owner = Owner::Nobody,
        }
    }

    fn abort(&mut self, error: Option<String>) {
        if self.fenced() {
            self.fence_loop();
        }
        self.moving = None;
        self.error = error;
    }

    fn lose(&mut self, environment: EnvironmentId) -> Result<(), Refused> {
        if self
            .next_assignment()
            .is_some_and(|assignment| assignment.environment == environment)
        {
            self.abort(Some(
                "the new box went away before the session reached it; try again".into(),
            ));
        } else if self
            .assignment()
            .is_some_and(|assignment| assignment.environment == environment)
        {
            self.owner = Owner::Nobody;
            self.unreachable = None;
            self.fence_loop();
            // A destination that was filled ahead of time is filled again, from the last checkpoint.
            if let Some(moving) = self
                .moving
                .as_mut()
                .filter(|moving| moving.step > Step::Sync)
            {
                moving.step = if moving.assignment.is_some() {
                    Step::Sync
                } else {
                    Step::Activate
                };
            }
        } else {
            return Err(stale());
        }
        Ok(())
    }
}

impl BoxAssignment {
    pub fn caller(&self) -> Option<Caller> {
        Some(Caller::Worker {
            environment: self.environment,
            key: self.worker.as_ref()?.key,
        })
    }
}

impl Caller {
    pub fn environment(self) -> Option<EnvironmentId> {
        if let Self::Worker { environment, .. } = self {
            Some(environment)
        } else {
            None
        }
    }
}

impl Destination {
    /// The word that operators use for it.
    pub fn name(&self) -> &str {
        match self {
            Self::Gateway => "local",
            Self::Profile(name) => name,
            Self::Release => "release",
        }
    }
}

fn stale() -> Refused {
    Refused::NotNow("the placement has moved on".into())
}
