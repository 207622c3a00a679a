//! Giving boxes up, and getting new ones.

use outrigger_protocol::control::Session;
use outrigger_tests::{
    faults::{Failpoints, kill_box},
    model::{Step, script},
    rig::{Rig, eventually},
};

use super::{every_box_is_destroyed, placement, rig, texts};

fn exec(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}

async fn reclaimed(rig: &Rig, session: &str) -> Session {
    rig.wait_for(session, "the box is reclaimed", |view| {
        view.status == "reclaimed"
    })
    .await
}

#[tokio::test]
async fn an_idle_box_is_reclaimed_only_after_its_turn_and_the_next_message_gets_a_new_one() {
    let rig = rig("profiles.sandbox.idle_stop = '200ms'\nprofiles.sandbox.ttl = '200ms'").await;
    let project = rig.git_project("app");
    project.write(".gitignore", "built\n");
    rig.run(
        "s",
        &project,
        "sandbox",
        &exec("touch built; sleep 1; test -e built && echo kept > work"),
    )
    .await;
    reclaimed(&rig, "s").await;
    every_box_is_destroyed(&rig).await;

    rig.turn("s", &exec("cat work; test -e built || echo unbuilt"))
        .await;
    assert_eq!(rig.tool_results("s").await[1].text.trim(), "kept\nunbuilt");
    assert_eq!(rig.boxes().await.len(), 2);
    assert!(
        texts(&rig, "s", "note")
            .await
            .contains("Files that git ignores")
    );
    assert!(
        texts(&rig, "s", "notice")
            .await
            .contains("The box was released")
    );
}

#[tokio::test]
async fn keepalive_holds_a_box_until_it_is_lifted() {
    let rig = rig("profiles.sandbox.idle_stop = '100ms'").await;
    let project = rig.plain_project("app");
    rig.create(
        "held",
        &project,
        "sandbox",
        &script([Step::say("ok").gate("held")]),
    )
    .await;
    rig.cli(["sessions", "keepalive", "held", "--for", "1h"])
        .await
        .ok();
    rig.model.open_gate("held");
    rig.completed("held").await;
    // This one goes quiet later, so by the time that it is reclaimed the other would have been.
    rig.run("loose", &project, "sandbox", "hello").await;
    reclaimed(&rig, "loose").await;
    assert_eq!(rig.session("held").await.status, "idle");
    rig.cli(["sessions", "keepalive", "held", "--for", "0s"])
        .await
        .ok();
    reclaimed(&rig, "held").await;
    every_box_is_destroyed(&rig).await;
}

#[tokio::test]
async fn a_turn_whose_box_dies_goes_on_from_the_last_checkpoint_and_both_are_told() {
    let rig = rig("").await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "sandbox",
        &exec("touch saved"),
    )
    .await;
    let steps = [
        Step::exec("touch unsaved"),
        Step::exec("ls saved unsaved").gate("die"),
        Step::say("done"),
    ];
    rig.send("s", &script(steps)).await;
    rig.model.reached("die").await;
    kill_box(&rig, &placement(&rig.session("s").await).environment_id).await;
    rig.wait_for("s", "the loss is shown", |view| {
        !placement(view).lost.is_empty()
    })
    .await;
    rig.model.open_gate("die");
    rig.completed("s").await;
    let anchor = rig.anchor("s").await;
    assert_eq!((anchor.has("saved"), anchor.has("unsaved")), (true, false));
    for kind in ["note", "notice"] {
        assert!(
            texts(&rig, "s", kind)
                .await
                .contains("Changes made after the last checkpoint are lost"),
            "{kind}"
        );
    }
    rig.verify().await;
}

#[tokio::test]
async fn run_fails_and_says_so_when_its_box_dies_between_the_turn_and_its_checkpoint() {
    let rig = Rig::new().await;
    let failpoints = Failpoints::new(&rig);
    let project = rig.plain_project("app");
    rig.configure("profiles.sandbox.checkpoint.interval = '1h'");
    rig.serve().await;
    let prompt = script([Step::exec("touch unsaved"), Step::say("done").gate("end")]);
    let run = rig.spawn(["run", "--name", "s", "--dir", project.dir(), &prompt]);
    rig.model.reached("end").await;
    failpoints.pause_at("workspace.scan.before");
    rig.model.open_gate("end");
    let lose_the_box = async {
        kill_box(&rig, &placement(&rig.session("s").await).environment_id).await;
        rig.wait_for("s", "the loss is shown", |view| {
            !placement(view).lost.is_empty()
        })
        .await;
    };
    failpoints.while_paused(lose_the_box).await;
    run.finish().await.fails_with(&[
        "lost before its work was collected; the session goes on from its last checkpoint",
    ]);
    assert!(!rig.anchor("s").await.has("unsaved"));
    rig.verify().await;
}

#[tokio::test]
async fn a_reclaimed_session_is_labelled_not_isolated_until_it_leaves_its_profile() {
    let rig = rig("profiles.sandbox.waive = ['home']\nprofiles.sandbox.idle_stop = '1ms'").await;
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;
    assert_eq!(
        placement(&reclaimed(&rig, "s").await).not_isolated,
        "waived checks: home"
    );
    assert!(
        rig.cli(["sessions", "list"])
            .await
            .ok()
            .contains("sandbox (not isolated)")
    );
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    assert!(
        !rig.cli(["sessions", "list"])
            .await
            .ok()
            .contains("not isolated")
    );
}

#[tokio::test]
async fn a_warm_box_serves_only_the_project_that_left_it() {
    let rig = rig("").await;
    let ours = rig.git_project("ours");
    let theirs = rig.git_project("theirs");
    let warm = placement(&rig.run("a", &ours, "sandbox", &exec("touch from-a")).await)
        .environment_id
        .clone();
    rig.cli(["move", "a", "--to", "local"]).await.ok();
    assert_ne!(
        placement(&rig.run("b", &theirs, "sandbox", "hello").await).environment_id,
        warm
    );
    assert_ne!(
        placement(&rig.run("c", &ours, "other", "hello").await).environment_id,
        warm
    );
    assert_eq!(
        placement(
            &rig.run("d", &ours, "sandbox", &exec("git status --short"))
                .await
        )
        .environment_id,
        warm
    );
    assert!(!rig.tool_results("d").await[0].text.contains("from-a"));
}

#[tokio::test]
async fn boxes_made_ahead_are_used_and_the_pool_is_refilled() {
    let rig = rig("profiles.other.warm = 1").await;
    let ready = |profile: &'static str| {
        let rig = &rig;
        eventually("a box is ready", move || async move {
            rig.boxes()
                .await
                .into_iter()
                .find(|it| it.profile == profile && it.state == "ready")
                .map(|it| it.id)
        })
    };
    rig.cli(["env", "create", "sandbox"]).await.ok();
    let project = rig.plain_project("app");
    for profile in ["sandbox", "other"] {
        let waiting = ready(profile).await;
        assert_eq!(
            placement(&rig.run(profile, &project, profile, "hello").await).environment_id,
            waiting
        );
    }
    ready("other").await;
}

#[tokio::test]
async fn destroying_a_box_first_stops_its_turn_and_collects_its_work() {
    let rig = rig("").await;
    rig.create(
        "s",
        &rig.git_project("app"),
        "sandbox",
        &script([Step::exec("touch work"), Step::say("ok").gate("g")]),
    )
    .await;
    rig.model.reached("g").await;
    rig.cli(["env", "destroy", "--all"]).await.ok();
    let view = rig.session("s").await;
    assert_eq!(
        (view.status.as_str(), view.last_outcome.as_str()),
        ("reclaimed", "cancelled")
    );
    assert!(rig.anchor("s").await.has("work"));
    assert_eq!(rig.boxes().await[0].state, "destroyed");
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn delete_keeps_work_that_was_never_applied_unless_told() {
    let rig = rig("").await;
    let project = rig.git_project("app");
    for name in ["applied", "discarded"] {
        rig.run(name, &project, "sandbox", &exec(&format!("touch {name}")))
            .await;
        let anchor = rig.anchor(name).await;
        rig.cli(["sessions", "delete", name])
            .await
            .fails_with(&["--discard"]);
        assert_eq!(rig.session(name).await.status, "idle");
        if name == "applied" {
            rig.cli(["apply", name]).await.ok();
            rig.cli(["sessions", "delete", name]).await.ok();
        } else {
            rig.cli(["sessions", "delete", name, "--discard"])
                .await
                .ok();
        }
        rig.cli(["sessions", "show", name])
            .await
            .fails_with(&["no session"]);
        assert!(!anchor.path.exists());
    }
    assert_eq!(
        (project.has("applied"), project.has("discarded")),
        (true, false)
    );
    every_box_is_destroyed(&rig).await;
}

#[tokio::test]
async fn sessions_over_the_worker_limit_wait_their_turn() {
    let rig =
        rig("limits.max_workers = 1\nlimits.max_queued = 2\nprofiles.sandbox.idle_stop = '1ms'")
            .await;
    let project = rig.plain_project("app");
    rig.create(
        "first",
        &project,
        "sandbox",
        &script([Step::say("first").gate("g")]),
    )
    .await;
    rig.model.reached("g").await;
    for name in ["second", "third"] {
        rig.create(name, &project, "sandbox", name).await;
        rig.wait_for(name, "it is queued", |view| {
            placement(view).step == "provision"
        })
        .await;
    }
    rig.spawn(["watch", "third"])
        .shows("limits.max_workers")
        .await;
    rig.cli(["run", "--dir", project.dir(), "fourth"])
        .await
        .fails_with(&["max_queued"]);
    rig.model.open_gate("g");
    rig.completed("third").await;
    let order: Vec<_> = rig
        .model
        .requests()
        .iter()
        .map(|request| request.json()["messages"][2]["content"].to_string())
        .collect();
    assert!(
        order.len() == 3 && order[1].contains("second") && order[2].contains("third"),
        "{order:?}"
    );
}
