//! What is said and done when a box, or the Gateway, takes work with it.

use std::fs;

use outrigger_protocol::control::GetMessageRequest;
use outrigger_tests::{
    faults::kill_box,
    model::{Step, script},
    rig::{Rig, Signal, until},
};
use tonic::Code;

use super::{every_box_is_destroyed, placement, rig, texts};

async fn work_of(rig: &Rig, message: u64) -> Result<String, Code> {
    let status = rig
        .sessions()
        .get_message(GetMessageRequest {
            session: "s".into(),
            message,
        })
        .await;
    status
        .map(|status| status.into_inner().work)
        .map_err(|status| status.code())
}

/// Kills the session's box while its command `sleep 600` runs.
async fn kill_box_under_its_command(rig: &Rig, session: &str) {
    until("the command runs", || {
        rig.scratch
            .processes()
            .iter()
            .any(|it| it.args == ["sleep", "600"])
    })
    .await;
    kill_box(rig, &placement(&rig.session(session).await).environment_id).await;
}

#[tokio::test]
async fn work_given_up_with_its_box_is_never_called_saved_or_about_to_be() {
    let rig = rig("profiles.sandbox.checkpoint.interval = '1h'").await;
    let project = rig.plain_project("app");
    let prompt = script([Step::exec("touch unsaved"), Step::say("done").gate("end")]);
    let run = rig.spawn(["run", "--name", "s", "--dir", project.dir(), &prompt]);
    rig.model.reached("end").await;
    let environment = placement(&rig.session("s").await).environment_id.clone();
    for process in rig.scratch.processes() {
        if fs::read_to_string(process.file("mountinfo"))
            .is_ok_and(|mounts| mounts.contains(&environment))
        {
            process.signal(Signal::STOP);
        }
    }
    let stopped = rig.cli(["cancel", "s"]).await.ok();
    rig.cli(["move", "s", "--to", "local", "--force", "--yes"])
        .await
        .ok();

    let ended = run.finish().await;
    let shown = rig.cli(["sessions", "show", "s"]).await.ok();
    assert!(
        shown.contains("Changes made after the last checkpoint are lost"),
        "{shown}"
    );
    assert!(
        !shown.contains("Not saved") && !ended.stderr.contains("not saved yet"),
        "{shown}{ended}"
    );
    assert!(!stopped.contains("keeps its work"), "{stopped}");
    ended.fails_with(&["lost before its work was collected"]);
    rig.cli(["checkpoint", "s"]).await.ok();
    assert_eq!(rig.session("s").await.messages_saved, 0);
    assert!(!rig.anchor("s").await.has("unsaved"));

    rig.turn("s", &script([Step::say("again")])).await;
    rig.restart().await;
    assert_eq!(work_of(&rig, 1).await.as_deref(), Ok("lost"));
    assert_eq!(work_of(&rig, 2).await.as_deref(), Ok("saved"));
    assert_eq!(work_of(&rig, 3).await, Err(Code::NotFound));
    rig.verify().await;
}

#[tokio::test]
async fn a_turn_whose_command_keeps_killing_its_box_fails_with_the_way_out() {
    let rig = rig("agent.turn_retries = 2").await;
    let project = rig.plain_project("app");
    let prompt = script([
        Step::exec("exec sleep 600").times(3),
        Step::say("it went on"),
    ]);
    let run = rig.spawn(["run", "--name", "s", "--dir", project.dir(), &prompt]);
    for _ in 0..3 {
        kill_box_under_its_command(&rig, "s").await;
    }
    run.finish().await.fails_with(&[
        "lost 3 boxes in a row",
        "agent.turn_retries",
        "send a message",
    ]);
    every_box_is_destroyed(&rig).await;
    assert_eq!(rig.boxes().await.len(), 3);
    for kind in ["note", "notice"] {
        assert!(
            texts(&rig, "s", kind)
                .await
                .contains("may have killed the box"),
            "{kind}"
        );
    }
    rig.turn("s", &script([Step::say("without it")])).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_command_that_waited_for_approval_when_the_gateway_died_is_reported_as_not_run() {
    let rig = Rig::serving().await;
    let prompt = script([
        Step::tools([Step::exec("touch first"), Step::exec("touch second")]),
        Step::say("done"),
    ]);
    rig.create("s", &rig.plain_project("app"), "local", &prompt)
        .await;
    rig.wait_for("s", "approval is asked", |view| view.approval.is_some())
        .await;
    rig.restart().await;
    rig.completed("s").await;
    let results = rig.tool_results("s").await;
    assert_eq!(results.len(), 2);
    for result in results {
        assert!(
            result.outcome == "cancelled" && result.text.starts_with("This did not run"),
            "{result:?}"
        );
    }
    rig.verify().await;
}

#[tokio::test]
async fn no_path_to_a_new_box_takes_files_that_the_profile_has_come_to_exclude() {
    let rig = rig("profiles.other.idle_stop = '1ms'").await;
    let project = rig.git_project("app");
    rig.run("reclaimed", &project, "other", "hello").await;
    rig.wait_for("reclaimed", "the box is reclaimed", |view| {
        view.status == "reclaimed"
    })
    .await;
    rig.create(
        "working",
        &project,
        "sandbox",
        &script([Step::exec("exec sleep 600"), Step::say("done")]),
    )
    .await;
    until("the command runs", || {
        rig.scratch
            .processes()
            .iter()
            .any(|it| it.args == ["sleep", "600"])
    })
    .await;
    rig.configure("profiles.other.sync.exclude = ['src']\nprofiles.sandbox.sync.exclude = ['src']");
    rig.restart().await;

    let refusal = ["excludes \"src\"", "--to local"];
    rig.cli(["send", "reclaimed", "more"])
        .await
        .fails_with(&refusal);
    assert_eq!(rig.session("reclaimed").await.messages_sent, 1);
    rig.cli(["move", "reclaimed", "--to", "other"])
        .await
        .fails_with(&refusal);
    rig.cli(["move", "working", "--to", "sandbox", "--force", "--yes"])
        .await
        .fails_with(&refusal);
    kill_box_under_its_command(&rig, "working").await;
    let failed = rig
        .wait_for("working", "the turn ends", |view| {
            view.messages_answered == 1
        })
        .await;
    assert!(
        refusal.iter().all(|text| failed.last_error.contains(text)),
        "{failed:?}"
    );
    assert_eq!(rig.boxes().await.len(), 2);
    rig.verify().await;
}
