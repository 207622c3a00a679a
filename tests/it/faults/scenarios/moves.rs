//! The scenario of a move in the middle of a turn.

use std::fs;

use outrigger_protocol::control::Session;
use outrigger_tests::{
    faults::{environment_of, kill_box, worker_on},
    model::script,
    rig::Signal,
};

use super::{Side, Stage, Victim};

pub async fn move_mid_turn(stage: &Stage<'_>, from: &str, to: &str) {
    let Stage {
        rig,
        witness,
        failpoints,
        project,
        case,
    } = stage;
    let victim = case.fault.as_ref().map(|(victim, _)| *victim);
    witness.stock(project, 2);
    let steps = [
        witness.rework("before"),
        witness.commit("last").gate("barrier"),
        witness.rework("after"),
    ];
    witness.create("s", project, from, &script(steps)).await;
    rig.model.reached("barrier").await;
    let source = environment_of(
        &witness
            .until("s", "the turn runs", |view| view.turn.is_some())
            .await,
    )
    .to_owned();
    let destination = || {
        let boxes = fs::read_dir(rig.home().join("boxes"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let mut boxes = boxes.map(|name| name.into_string().unwrap());
        boxes
            .find(|name| source.is_empty() || !name.contains(&source))
            .unwrap()
    };
    stage.arm();
    let strike = async {
        let Some(victim @ (Victim::Worker(side) | Victim::Box(side))) = victim else {
            return;
        };
        let strike = async {
            let environment = if side == Side::Source {
                source.clone()
            } else {
                destination()
            };
            if victim == Victim::Box(side) {
                kill_box(rig, &environment).await;
            } else if let Some(worker) = worker_on(rig, &environment) {
                worker.signal(Signal::KILL);
            } else {
                assert_eq!(
                    side,
                    Side::Source,
                    "only a worker that was told to close may be gone"
                );
            }
        };
        failpoints.while_paused(strike).await;
    };
    if victim == Some(Victim::Box(Side::Source)) {
        witness.may_lose_work("s");
    }
    // The step that is under way when the barrier begins is the source's last.
    let last_step = async {
        let draining = |view: &Session| {
            view.placement
                .as_ref()
                .is_some_and(|placement| placement.step == "drain")
        };
        witness.until("s", "the barrier begins", draining).await;
        rig.model.open_gate("barrier");
        std::future::pending().await
    };
    let moving = async {
        tokio::select! {
            moved = witness.move_to("s", to) => moved,
            never = last_step => never,
        }
    };
    let (moved, ()) = tokio::join!(moving, strike);
    rig.model.open_gate("barrier");
    let view = witness.completed("s").await;
    if victim != Some(Victim::Box(Side::Destination)) {
        moved.unwrap();
        assert_eq!(view.placement.unwrap().profile, to.replace("local", ""));
    }
}
