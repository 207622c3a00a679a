//! What the failpoint walk plays. Each scenario must reach the same end wherever its one fault strikes.

/// Makes a control call until a Gateway answers it.
macro_rules! call {
    ($rig:ident.$client:ident().$method:ident($request:expr)) => {
        outrigger_tests::promises::persist(stringify!($method), || async {
            $rig.$client().$method($request).await
        })
        .await
    };
}

mod boxes;
mod moves;
mod review;
mod turns;

use std::collections::BTreeSet;

use outrigger_protocol::control::SessionRef;
use outrigger_tests::{
    faults::{Failpoints, restarting},
    promises::{Evidence, Witness},
    rig::{Project, Rig},
};

use self::{
    boxes::{cloud, delete, life, snapshot},
    moves::move_mid_turn,
    review::{apply_and_undo, review},
    turns::{dispatch, steering},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// A session is created on a box of this profile, works, gets a message, and has its box destroyed.
    Life(&'static str),
    /// A session is moved in the middle of a turn.
    Move(&'static str, &'static str),
    /// A local session dispatches a child, and takes its report.
    Dispatch,
    /// A local session is compacted, has a command approved, and is cancelled.
    Steering,
    /// A plugin's box is set up, sealed, renewed and lost. The next is stopped when idle, and resists teardown.
    Cloud,
    /// A host is allowed, a lending sandbox is set up, a second starts from its snapshot, and that is dropped.
    Snapshot,
    /// A checkpoint is restored, and the work is applied and published.
    Review,
    /// An apply that adds, overwrites, deletes and renames, which is then undone.
    Apply,
    /// The undo of that apply, which is then made again.
    Undo,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Gateway,
    Worker(Side),
    Box(Side),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub scenario: Scenario,
    /// Who dies, and at which failpoint. Without a fault, the names that are passed are noted.
    pub fault: Option<(Victim, String)>,
}

pub struct Played {
    pub seen: BTreeSet<String>,
    /// Whether the failpoint was reached.
    pub struck: bool,
}

pub struct Stage<'a> {
    rig: &'a Rig,
    witness: Witness<'a>,
    failpoints: Failpoints,
    project: Project,
    case: &'a Case,
}

pub async fn play(case: &Case) -> Played {
    let rig = &Rig::new().await;
    let witness = Witness::new(rig);
    let failpoints = Failpoints::new(rig);
    let project = rig.git_project("app");
    witness.add_sandbox("other");
    let stage = Stage {
        rig,
        witness,
        failpoints,
        project,
        case,
    };
    match case.scenario {
        Scenario::Life(profile) => life(&stage, profile).await,
        Scenario::Move(from, to) => drop(stage.check(move_mid_turn(&stage, from, to)).await),
        Scenario::Dispatch => drop(stage.check(dispatch(&stage)).await),
        Scenario::Steering => steering(&stage).await,
        Scenario::Cloud => cloud(&stage).await,
        Scenario::Snapshot => snapshot(&stage).await,
        Scenario::Review => drop(stage.check(review(&stage)).await),
        Scenario::Apply | Scenario::Undo => drop(stage.check(apply_and_undo(&stage)).await),
        Scenario::Delete => restarting(rig, delete(&stage)).await,
    }
    let struck = case
        .fault
        .as_ref()
        .is_none_or(|(_, name)| stage.failpoints.has_killed_at(name));
    Played {
        seen: stage.failpoints.seen(),
        struck,
    }
}

impl Stage<'_> {
    /// The fault may strike from here on.
    fn arm(&self) {
        match &self.case.fault {
            None => self.failpoints.record(),
            Some((Victim::Gateway, name)) => self.failpoints.kill_at(name),
            Some((_, name)) => self.failpoints.pause_at(name),
        }
    }

    /// Does the work and checks every promise, through any restarts.
    async fn check(&self, work: impl Future<Output = ()>) -> Evidence {
        let checked = async {
            work.await;
            self.failpoints.stop_recording();
            self.witness.verify().await
        };
        restarting(self.rig, checked).await
    }
}

fn session() -> SessionRef {
    SessionRef {
        session: "s".into(),
    }
}
