//! Who owns a session, and the one procedure by which that changes.
//!
//! At most one caller may write at any time, and the epoch rises whenever that caller changes.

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
    pub generation: u64,
    /// The generation of the last move that was completed.
    pub arrived: u64,
    pub epoch: u64,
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
    Box(Seat),
    Nobody,
}

/// A box, as held by one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub environment: EnvironmentId,
    pub profile: String,
    /// Taken by a hosting command, which owes its release.
    pub hosted: bool,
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
    pub seat: Option<Seat>,
    pub manner: Manner,
    /// A hosting command is leasing the box. It is stored before the box is claimed, and so before there is a seat.
    #[serde(default)]
    pub hosted: bool,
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
    pub enum Manner {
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
    pub enum State {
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
    Request { to: Destination, manner: Manner },
    /// Completes `Step::Request`.
    Leased { generation: u64, seat: Seat },
    /// Completes any other step.
    Done { generation: u64, step: Step },
    /// Gives the move up. The source goes on, under a new epoch if it had been fenced.
    Abort {
        generation: u64,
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
            generation: 0,
            arrived: 0,
            epoch: 1,
            last_profile: profile.clone(),
            profile,
            not_isolated: None,
            moving: None,
            reusable: None,
            error: None,
            unreachable: None,
        }
    }

    pub fn state(&self) -> State {
        match (self.step(), &self.owner) {
            (Some(Step::Request), _) => State::Requested,
            (Some(Step::Provision), _) => State::Provisioning,
            (Some(Step::Sync), _) => State::Syncing,
            (Some(Step::Start), _) | (Some(_), Owner::Nobody) => State::Starting,
            (Some(Step::Reconcile | Step::Activate), _) => State::Reconciling,
            (Some(_), _) => State::Draining,
            (None, Owner::Gateway) => State::Local,
            (None, Owner::Box(_)) => State::Active,
            (None, Owner::Nobody) if self.error.is_some() => State::Failed,
            (None, Owner::Nobody) => State::Reclaimed,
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
            Owner::Box(seat) => seat.caller(),
            Owner::Nobody => None,
        }
    }

    pub fn seat(&self) -> Option<&Seat> {
        if let Owner::Box(seat) = &self.owner {
            Some(seat)
        } else {
            None
        }
    }

    pub fn next_seat(&self) -> Option<&Seat> {
        self.moving.as_ref()?.seat.as_ref()
    }

    /// The boxes that the session needs: its owner and its destination.
    pub fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.seat().into_iter().chain(self.next_seat())
    }

    /// Whether the session has or is claiming a box, and hosting commands took every one.
    pub fn has_only_hosted_boxes(&self) -> bool {
        if self.seats().next().is_none() {
            return self.moving.as_ref().is_some_and(|moving| moving.hosted);
        }
        self.seats().all(|seat| seat.hosted)
    }

    pub fn next(&self, event: Event) -> Result<Self, Refused> {
        let mut next = self.clone();
        match event {
            Event::Request { to, manner } => next.request(to, manner),
            Event::Leased { generation, seat } => {
                let moving = next
                    .current(generation)
                    .filter(|moving| moving.step == Step::Request)
                    .ok_or_else(stale)?;
                moving.seat = Some(seat);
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
                next.seat_on(environment).ok_or(Refused::Fenced)?.worker = Some(worker);
                next.epoch += u64::from(next.writer() != self.writer());
            }
            Event::Restart => next.epoch += 1,
            Event::Lost { environment } => next.lose(environment)?,
        }
        Ok(next)
    }

    fn current(&mut self, generation: u64) -> Option<&mut Move> {
        self.moving
            .as_mut()
            .filter(|_| self.generation == generation)
    }

    fn seat_on(&mut self, environment: EnvironmentId) -> Option<&mut Seat> {
        let owner = if let Owner::Box(seat) = &mut self.owner {
            Some(seat)
        } else {
            None
        };
        let next = self.moving.as_mut().and_then(|moving| moving.seat.as_mut());
        owner
            .into_iter()
            .chain(next)
            .find(|seat| seat.environment == environment)
    }

    fn request(&mut self, to: Destination, manner: Manner) {
        if let Some(moving) = self.moving.as_mut().filter(|moving| moving.to == to) {
            moving.manner = moving.manner.max(manner);
            return;
        }
        self.abort(None);
        let there = match (&to, &self.owner) {
            (Destination::Gateway, Owner::Gateway)
            | (Destination::Release, Owner::Gateway | Owner::Nobody) => true,
            (Destination::Profile(name), Owner::Box(seat)) => {
                *name == seat.profile && manner == Manner::Orderly
            }
            _ => false,
        };
        if !there {
            let step = if matches!(to, Destination::Profile(_)) {
                Step::Request
            } else {
                self.first_barrier_step()
            };
            self.generation += 1;
            self.moving = Some(Move {
                to,
                step,
                seat: None,
                manner,
                hosted: false,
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

    fn complete(&mut self, generation: u64, step: Step) -> Result<(), Refused> {
        let barrier = self.first_barrier_step();
        let moving = self
            .current(generation)
            .filter(|moving| moving.step == step)
            .ok_or_else(stale)?;
        moving.step = match step {
            Step::Request => return Err(stale()),
            Step::Provision => Step::Sync,
            Step::Sync => Step::Start,
            Step::Start if moving.seat.as_ref().and_then(Seat::caller).is_none() => {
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
        self.epoch += u64::from(matches!(step, Step::Fence | Step::Activate));
        if let Some(moving) = self.moving.take_if(|_| step == Step::Activate) {
            self.activate(moving);
        }
        Ok(())
    }

    fn activate(&mut self, moving: Move) {
        let warm = moving.manner == Manner::Orderly && moving.to != Destination::Release;
        self.reusable = self.seat().filter(|_| warm).map(|seat| seat.environment);
        self.arrived = self.generation;
        self.unreachable = None;
        match (moving.seat, moving.to) {
            (Some(seat), _) => {
                self.profile = Some(seat.profile.clone());
                self.not_isolated = seat.not_isolated.clone();
                self.last_profile.clone_from(&self.profile);
                self.owner = Owner::Box(seat);
            }
            (None, Destination::Gateway) => {
                (self.profile, self.not_isolated, self.owner) = (None, None, Owner::Gateway)
            }
            (None, Destination::Release | Destination::Profile(_)) => self.owner = Owner::Nobody,
        }
    }

    fn abort(&mut self, error: Option<String>) {
        self.epoch += u64::from(self.fenced());
        self.moving = None;
        self.error = error;
    }

    fn lose(&mut self, environment: EnvironmentId) -> Result<(), Refused> {
        if self
            .next_seat()
            .is_some_and(|seat| seat.environment == environment)
        {
            self.abort(Some(
                "the new box went away before the session reached it; try again".into(),
            ));
        } else if self
            .seat()
            .is_some_and(|seat| seat.environment == environment)
        {
            self.owner = Owner::Nobody;
            self.unreachable = None;
            self.epoch += 1;
            // A destination that was filled ahead of time is filled again, from the last checkpoint.
            if let Some(moving) = self
                .moving
                .as_mut()
                .filter(|moving| moving.step > Step::Sync)
            {
                moving.step = if moving.seat.is_some() {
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

impl Seat {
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
