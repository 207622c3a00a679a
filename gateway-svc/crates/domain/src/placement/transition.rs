//! The events that change a placement, and what each of them does.

use outrigger_protocol::ids::EnvironmentId;

use super::{
    BoxAssignment, Destination, Move, MoveMode, MoveStep, Owner, Placement, WorkerIdentity,
};
use crate::{Generation, Refused, advice::Problem};

/// Something that changes a placement. One that names an earlier move or step is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum PlacementEvent {
    /// Starts a move, joins one to the same place, or replaces one to another.
    Request {
        /// Nothing moves if the session is there already.
        to: Destination,
        /// Any mode but `Orderly` replaces the box even if its profile stays the same.
        mode: MoveMode,
    },
    /// Completes [`MoveStep::Request`].
    Leased {
        /// The move that the box was claimed for.
        generation: Generation,
        /// The destination's box.
        assignment: BoxAssignment,
    },
    /// Completes any other step.
    Done {
        /// The move that the step belongs to.
        generation: Generation,
        /// Must be that move's next step.
        step: MoveStep,
    },
    /// Gives the move up. The source goes on, under a new epoch if it had been fenced.
    Abort {
        /// The move to give up.
        generation: Generation,
        /// Why the move failed. `None` if it is merely no longer wanted.
        error: Option<Problem>,
    },
    /// A worker has said hello.
    Greeted {
        /// The owning box, or the destination's.
        environment: EnvironmentId,
        /// Takes the place of the box's earlier worker.
        worker: WorkerIdentity,
    },
    /// The owner's loop starts over, under a new epoch.
    Restart,
    /// A box is proven gone.
    Lost {
        /// The owning box, or the destination's.
        environment: EnvironmentId,
    },
}

impl Placement {
    /// The placement after an event.
    pub fn next(&self, event: PlacementEvent) -> Result<Self, Refused> {
        let mut next = self.clone();
        match event {
            PlacementEvent::Request { to, mode } => next.request_move(to, mode),
            PlacementEvent::Leased {
                generation,
                assignment,
            } => {
                let moving = next.move_at(generation, MoveStep::Request)?;
                moving.assignment = Some(assignment);
                moving.step = MoveStep::Provision;
            }
            PlacementEvent::Done { generation, step } => next.complete_step(generation, step)?,
            PlacementEvent::Abort { generation, error } => {
                next.move_of(generation)?;
                next.abort_move(error);
            }
            PlacementEvent::Greeted {
                environment,
                worker,
            } => next.greet(environment, worker)?,
            PlacementEvent::Restart => next.fence_loop(),
            PlacementEvent::Lost { environment } => next.lose_box(environment)?,
        }
        Ok(next)
    }

    /// Raises the epoch, so that every later write of the loop that ran until now is refused.
    pub(crate) fn fence_loop(&mut self) {
        self.epoch = self.epoch.next();
    }

    /// The move under way, if it is of this generation.
    fn move_of(&mut self, generation: Generation) -> Result<&mut Move, Refused> {
        if self.generation != generation {
            return Err(stale());
        }
        self.moving.as_mut().ok_or_else(stale)
    }

    /// The move under way, if it is of this generation and has come to this step.
    fn move_at(&mut self, generation: Generation, step: MoveStep) -> Result<&mut Move, Refused> {
        let moving = self.move_of(generation)?;
        if moving.step != step {
            return Err(stale());
        }
        Ok(moving)
    }

    fn request_move(&mut self, to: Destination, mode: MoveMode) {
        if let Some(moving) = &mut self.moving
            && moving.to == to
        {
            moving.mode = moving.mode.max(mode);
            return;
        }

        self.abort_move(None);
        if self.is_already_at(&to, mode) {
            return;
        }

        let step = match to {
            Destination::Profile(_) => MoveStep::Request,
            Destination::Gateway | Destination::Release => self.first_barrier_step(),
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

    fn is_already_at(&self, destination: &Destination, mode: MoveMode) -> bool {
        match destination {
            Destination::Gateway => self.owner == Owner::Gateway,
            Destination::Release => self.assignment().is_none(),
            Destination::Profile(name) => {
                let has_profile = self
                    .assignment()
                    .is_some_and(|owner| owner.profile == *name);
                has_profile && mode == MoveMode::Orderly
            }
        }
    }

    /// A session with no owner has nothing to drain, fence or collect, so it skips to the last step.
    fn first_barrier_step(&self) -> MoveStep {
        if self.owner == Owner::Nobody {
            MoveStep::Activate
        } else {
            MoveStep::StopAdmission
        }
    }

    fn complete_step(&mut self, generation: Generation, step: MoveStep) -> Result<(), Refused> {
        let first_barrier_step = self.first_barrier_step();
        let has_worker = self
            .next_assignment()
            .is_some_and(|next| next.worker.is_some());
        let moving = self.move_at(generation, step)?;

        moving.step = match step {
            // Only `PlacementEvent::Leased` completes this step, since it brings the box.
            MoveStep::Request => return Err(stale()),
            MoveStep::Provision => MoveStep::Sync,
            MoveStep::Sync => MoveStep::Start,
            MoveStep::Start if has_worker => first_barrier_step,
            MoveStep::Start => return Err(stale()),
            MoveStep::StopAdmission => MoveStep::Drain,
            MoveStep::Drain => MoveStep::Revoke,
            MoveStep::Revoke => MoveStep::Flush,
            MoveStep::Flush => MoveStep::EndProcesses,
            MoveStep::EndProcesses => MoveStep::Fence,
            MoveStep::Fence => MoveStep::Reconcile,
            MoveStep::Reconcile => MoveStep::Activate,
            MoveStep::Activate => {
                self.activate();
                return Ok(());
            }
        };
        if step == MoveStep::Fence {
            self.fence_loop();
        }
        Ok(())
    }

    /// Ends the move by making its destination the owner.
    fn activate(&mut self) {
        let Some(moving) = self.moving.take() else {
            return;
        };
        self.fence_loop();
        self.arrived = self.generation;
        self.unreachable = None;

        let may_stay_warm = moving.mode == MoveMode::Orderly && moving.to != Destination::Release;
        self.reusable = match self.assignment() {
            Some(source) if may_stay_warm => Some(source.environment),
            _ => None,
        };

        if let Some(assignment) = moving.assignment {
            self.profile = Some(assignment.profile.clone());
            self.last_profile = Some(assignment.profile.clone());
            self.not_isolated = assignment.not_isolated.clone();
            self.owner = Owner::Box(assignment);
        } else if moving.to == Destination::Gateway {
            self.profile = None;
            self.not_isolated = None;
            self.owner = Owner::Gateway;
        } else {
            self.owner = Owner::Nobody;
        }
    }

    fn abort_move(&mut self, error: Option<Problem>) {
        if self.is_fenced() {
            self.fence_loop();
        }
        self.moving = None;
        self.error = error;
    }

    /// Records a box's new worker. If that replaces the loop that may write, the old one is fenced.
    fn greet(&mut self, environment: EnvironmentId, worker: WorkerIdentity) -> Result<(), Refused> {
        let writer_before = self.writer();
        let assignment = self.assignment_mut(environment).ok_or(Refused::Fenced)?;
        assignment.worker = Some(worker);
        if self.writer() != writer_before {
            self.fence_loop();
        }
        Ok(())
    }

    /// The session's hold on this box, whether that is the owner or the destination.
    fn assignment_mut(&mut self, environment: EnvironmentId) -> Option<&mut BoxAssignment> {
        if let Owner::Box(owner) = &mut self.owner
            && owner.environment == environment
        {
            return Some(owner);
        }
        let next = self.moving.as_mut()?.assignment.as_mut();
        next.filter(|next| next.environment == environment)
    }

    fn lose_box(&mut self, environment: EnvironmentId) -> Result<(), Refused> {
        let destination = self.next_assignment().map(|next| next.environment);
        let owner = self.assignment().map(|owner| owner.environment);

        if destination == Some(environment) {
            let error = "the new box went away before the session reached it; try again";
            self.abort_move(Some(error.into()));
        } else if owner == Some(environment) {
            self.lose_owner();
        } else {
            return Err(stale());
        }
        Ok(())
    }

    fn lose_owner(&mut self) {
        self.owner = Owner::Nobody;
        self.unreachable = None;
        self.fence_loop();

        // A destination box that was filled ahead of time is filled again, from the last checkpoint.
        // Any other destination is reached at once, since there is no source left to stop.
        if let Some(moving) = &mut self.moving
            && moving.step > MoveStep::Sync
        {
            moving.step = match moving.assignment {
                Some(_) => MoveStep::Sync,
                None => MoveStep::Activate,
            };
        }
    }
}

fn stale() -> Refused {
    Refused::NotNow("the placement has moved on".into())
}
