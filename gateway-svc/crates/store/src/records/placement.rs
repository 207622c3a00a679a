//! The placement inside a session's state.

use gateway_domain::{
    Epoch, Generation,
    placement::{
        BoxAssignment, Destination, Move, MoveMode, MoveStep, Owner, Placement, WorkerIdentity,
    },
};
use outrigger_protocol::ids::EnvironmentId;
use serde::{Deserialize, Serialize};

use super::{
    advice::{self, AdviceRecord},
    words::{MoveModeWord, StepWord},
};

#[derive(Serialize, Deserialize)]
pub(super) struct PlacementRecord {
    owner: OwnerRecord,
    generation: u64,
    arrived: u64,
    epoch: u64,
    profile: Option<String>,
    not_isolated: Option<String>,
    last_profile: Option<String>,
    moving: Option<MoveRecord>,
    reusable: Option<EnvironmentId>,
    error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error_advice: Option<AdviceRecord>,
    unreachable: Option<String>,
}

impl From<&Placement> for PlacementRecord {
    fn from(placement: &Placement) -> Self {
        Self {
            owner: OwnerRecord::from(&placement.owner),
            generation: placement.generation.get(),
            arrived: placement.arrived.get(),
            epoch: placement.epoch.get(),
            profile: placement.profile.clone(),
            not_isolated: placement.not_isolated.clone(),
            last_profile: placement.last_profile.clone(),
            moving: placement.moving.as_ref().map(MoveRecord::from),
            reusable: placement.reusable,
            error: advice::cause_of(placement.error.as_ref()),
            error_advice: AdviceRecord::of(placement.error.as_ref()),
            unreachable: placement.unreachable.clone(),
        }
    }
}

impl From<PlacementRecord> for Placement {
    fn from(record: PlacementRecord) -> Self {
        Self {
            owner: record.owner.into(),
            generation: Generation::new(record.generation),
            arrived: Generation::new(record.arrived),
            epoch: Epoch::new(record.epoch),
            profile: record.profile,
            not_isolated: record.not_isolated,
            last_profile: record.last_profile,
            moving: record.moving.map(Move::from),
            reusable: record.reusable,
            error: advice::problem(record.error, record.error_advice),
            unreachable: record.unreachable,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OwnerRecord {
    Gateway,
    Box(BoxAssignmentRecord),
    Nobody,
}

impl From<&Owner> for OwnerRecord {
    fn from(owner: &Owner) -> Self {
        match owner {
            Owner::Gateway => Self::Gateway,
            Owner::Box(assignment) => Self::Box(assignment.into()),
            Owner::Nobody => Self::Nobody,
        }
    }
}

impl From<OwnerRecord> for Owner {
    fn from(record: OwnerRecord) -> Self {
        match record {
            OwnerRecord::Gateway => Self::Gateway,
            OwnerRecord::Box(assignment) => Self::Box(assignment.into()),
            OwnerRecord::Nobody => Self::Nobody,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct BoxAssignmentRecord {
    environment: EnvironmentId,
    profile: String,
    hosted: bool,
    worker: Option<WorkerRecord>,
    not_isolated: Option<String>,
}

impl From<&BoxAssignment> for BoxAssignmentRecord {
    fn from(assignment: &BoxAssignment) -> Self {
        Self {
            environment: assignment.environment,
            profile: assignment.profile.clone(),
            hosted: assignment.is_embedded,
            worker: assignment.worker.as_ref().map(WorkerRecord::from),
            not_isolated: assignment.not_isolated.clone(),
        }
    }
}

impl From<BoxAssignmentRecord> for BoxAssignment {
    fn from(record: BoxAssignmentRecord) -> Self {
        Self {
            environment: record.environment,
            profile: record.profile,
            is_embedded: record.hosted,
            worker: record.worker.map(WorkerIdentity::from),
            not_isolated: record.not_isolated,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct WorkerRecord {
    key: [u8; 32],
    bundle_hash: String,
}

impl From<&WorkerIdentity> for WorkerRecord {
    fn from(worker: &WorkerIdentity) -> Self {
        Self {
            key: worker.key,
            bundle_hash: worker.bundle_hash.clone(),
        }
    }
}

impl From<WorkerRecord> for WorkerIdentity {
    fn from(record: WorkerRecord) -> Self {
        Self {
            key: record.key,
            bundle_hash: record.bundle_hash,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct MoveRecord {
    to: DestinationRecord,
    #[serde(with = "StepWord")]
    step: MoveStep,
    seat: Option<BoxAssignmentRecord>,
    #[serde(with = "MoveModeWord")]
    manner: MoveMode,
    #[serde(default)]
    hosted: bool,
}

impl From<&Move> for MoveRecord {
    fn from(moving: &Move) -> Self {
        Self {
            to: DestinationRecord::from(&moving.to),
            step: moving.step,
            seat: moving.assignment.as_ref().map(BoxAssignmentRecord::from),
            manner: moving.mode,
            hosted: moving.is_embedded,
        }
    }
}

impl From<MoveRecord> for Move {
    fn from(record: MoveRecord) -> Self {
        Self {
            to: record.to.into(),
            step: record.step,
            assignment: record.seat.map(BoxAssignment::from),
            mode: record.manner,
            is_embedded: record.hosted,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DestinationRecord {
    Gateway,
    Profile(String),
    Release,
}

impl From<&Destination> for DestinationRecord {
    fn from(destination: &Destination) -> Self {
        match destination {
            Destination::Gateway => Self::Gateway,
            Destination::Profile(name) => Self::Profile(name.clone()),
            Destination::Release => Self::Release,
        }
    }
}

impl From<DestinationRecord> for Destination {
    fn from(record: DestinationRecord) -> Self {
        match record {
            DestinationRecord::Gateway => Self::Gateway,
            DestinationRecord::Profile(name) => Self::Profile(name),
            DestinationRecord::Release => Self::Release,
        }
    }
}
