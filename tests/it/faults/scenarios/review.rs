//! Scenarios in which the user takes the work.

use std::future::ready;

use outrigger_protocol::control::RestoreCheckpointRequest;
use outrigger_tests::model::{Step, script};

use super::{Scenario, Stage, session};

pub async fn review(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    let origin = rig.origin_of(project);
    witness
        .create("s", project, "sandbox", &script([witness.commit("a")]))
        .await;
    witness.completed("s").await;
    let good = call!(rig.changes().create_checkpoint(session())).unwrap();
    witness
        .send("s", &script([Step::exec("echo bad >README.md; touch bad")]))
        .await;
    witness
        .until("s", "the mistake is saved", |view| view.messages_saved == 2)
        .await;
    stage.arm();

    let restore = || RestoreCheckpointRequest {
        session: "s".into(),
        checkpoint: good.id,
    };
    call!(rig.changes().restore_checkpoint(restore())).unwrap();
    witness
        .send(
            "s",
            &script([witness.mark_then("b", "grep -q hello README.md && [ ! -e bad ]")]),
        )
        .await;
    witness
        .until("s", "the next turn is saved", |view| {
            view.messages_saved == 3
        })
        .await;
    witness.apply("s", project, ready(())).await.unwrap();
    assert!(!project.has("bad"));
    assert_eq!(
        [project.read("README.md"), project.read("marks.txt")],
        ["hello\n", "a\nb\n"]
    );
    let published = witness.publish("s", &origin, ready(())).await.unwrap();
    assert_eq!(origin.git(["rev-parse", &published.branch]), good.head);
}

pub async fn apply_and_undo(stage: &Stage<'_>) {
    let Stage {
        witness,
        project,
        case,
        ..
    } = stage;
    witness.stock(project, 1);
    // Git has no copy of these two, so only the undo can bring them back.
    project.write("notes.txt", "mine\n");
    project.write("draft.txt", "mine too\n");
    let steps = [
        witness.rework("a"),
        witness.mark_then("b", "echo theirs >notes.txt && rm draft.txt"),
    ];
    witness.create("s", project, "local", &script(steps)).await;
    witness
        .until("s", "the turn is saved", |view| view.messages_saved == 1)
        .await;

    if case.scenario == Scenario::Apply {
        stage.arm();
    }
    let applied = witness.apply("s", project, ready(())).await.unwrap();
    if case.scenario == Scenario::Undo {
        stage.arm();
    }
    witness.undo(applied).await;
    assert_eq!(
        [project.read("notes.txt"), project.read("draft.txt")],
        ["mine\n", "mine too\n"]
    );
    witness.apply("s", project, ready(())).await.unwrap();
    assert!(project.read("notes.txt") == "theirs\n" && !project.has("draft.txt"));
}
