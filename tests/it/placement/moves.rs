//! Moving sessions, idle and in the middle of a turn.

use outrigger_tests::{
    model::{Api, Step, script},
    rig::{Link, Relay, Rig, Sshd, eventually, until},
};
use serde_json::json;

use super::{move_to, placement, rig, texts};

#[tokio::test]
async fn a_session_moves_in_every_direction_with_its_commits_and_loose_files() {
    let rig = rig("").await;
    let project = rig.git_project("app");
    let before = project.checkout();
    let work = |place: &str| {
        let command = format!(
            "echo {place} >> log && git add log && git commit -qm {place} && echo {place} >> loose"
        );
        script([Step::exec(command), Step::say("done")])
    };
    rig.run("s", &project, "local", &work("start")).await;
    let mut boxes = Vec::new();
    for to in ["sandbox", "other", "local", "sandbox"] {
        rig.cli(["move", "s", "--to", to]).await.ok();
        let view = rig.session("s").await;
        assert_eq!(
            placement(&view).state,
            if to == "local" { "local" } else { "active" }
        );
        boxes.push(placement(&view).environment_id.clone());
        rig.turn("s", &work(to)).await;
    }
    let anchor = rig.anchor("s").await;
    let places = "start\nsandbox\nother\nlocal\nsandbox\n";
    assert_eq!(
        (anchor.read("log"), anchor.read("loose")),
        (places.into(), places.into())
    );
    assert_eq!(
        anchor.git(["log", "-5", "--reverse", "--format=%s"]).trim(),
        places.trim()
    );
    assert_eq!(anchor.git(["status", "--porcelain"]).trim(), "?? loose");
    assert_eq!(boxes[0], boxes[3], "the warm box was not reused");
    assert_eq!(
        texts(&rig, "s", "note").await,
        "",
        "a move that loses nothing tells the model nothing"
    );
    assert_eq!(project.checkout(), before);
}

#[tokio::test]
async fn a_move_tells_the_model_of_ignored_files_only_if_its_source_has_some() {
    let rig = rig("").await;
    let build = script([Step::exec("echo built > .gitignore; touch built")]);
    rig.run("s", &rig.git_project("app"), "sandbox", &build)
        .await;
    for (to, prompt, notes) in [
        ("other", "hello", 1),
        ("local", &build, 1),
        ("other", "hello", 2),
    ] {
        move_to(&rig, "s", to).await.unwrap();
        rig.turn("s", prompt).await;
        assert_eq!(
            texts(&rig, "s", "note")
                .await
                .matches("git ignores")
                .count(),
            notes,
            "after the move to {to}"
        );
    }
}

/// Runs 200 steps, moving at every twentieth if `route` says where, and gives the provider's requests.
async fn two_hundred_steps(api: Api, route: &[&str]) -> Vec<String> {
    let rig = rig(&format!("models.lab.api = '{}'", api.word())).await;
    let step = |index: usize| {
        let step = Step::exec(format!("echo {index} >> steps; echo {index}"));
        if index % 20 == 10 {
            step.thinking("Onwards.").gate(&index.to_string())
        } else {
            step
        }
    };
    rig.create(
        "s",
        &rig.git_project("app"),
        "local",
        &script((0..200).map(step).chain([Step::say("done")])),
    )
    .await;
    let run = rig.session("s").await.turn.unwrap().run_id;
    for (leg, gate) in (10..200)
        .step_by(20)
        .map(|index| index.to_string())
        .enumerate()
    {
        rig.model.reached(&gate).await;
        let Some(to) = route.get(leg) else {
            rig.model.open_gate(&gate);
            continue;
        };
        let open_once_draining = async {
            rig.wait_for("s", "the move drains", |view| {
                placement(view).step == "drain"
            })
            .await;
            rig.model.open_gate(&gate);
        };
        tokio::join!(move_to(&rig, "s", to), open_once_draining)
            .0
            .unwrap();
    }
    rig.completed("s").await;
    let each_once: String = (0..200).map(|index| format!("{index}\n")).collect();
    assert_eq!(rig.anchor("s").await.read("steps"), each_once);
    assert!(
        rig.tool_results("s")
            .await
            .iter()
            .all(|result| result.run_id == run && result.outcome == "ok")
    );
    assert_eq!(rig.model.violations(), [""; 0]);
    let requests = rig.model.requests();
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    requests.iter().map(|it| it.without_facts()).collect()
}

async fn ten_moves_change_no_request(api: Api) {
    let route = [
        "sandbox", "local", "sandbox", "other", "local", "other", "sandbox", "other", "local",
        "sandbox",
    ];
    let moved = two_hundred_steps(api, &route).await;
    let unmoved = two_hundred_steps(api, &[]).await;
    assert_eq!((moved.len(), unmoved.len()), (201, 201));
    for (step, (moved, unmoved)) in moved.iter().zip(&unmoved).enumerate() {
        assert_eq!(moved, unmoved, "request {step}");
    }
}

#[tokio::test]
async fn a_turn_moved_ten_times_sends_the_same_anthropic_requests() {
    ten_moves_change_no_request(Api::Anthropic).await;
}

#[tokio::test]
async fn a_turn_moved_ten_times_sends_the_same_responses_requests() {
    ten_moves_change_no_request(Api::Responses).await;
}

#[tokio::test]
async fn a_turn_moved_ten_times_sends_the_same_chat_requests() {
    ten_moves_change_no_request(Api::Chat).await;
}

#[tokio::test]
async fn a_pending_approval_does_not_survive_a_move() {
    let rig = rig("gateway.local_exec = 'ask'").await;
    let steps = [
        Step::exec("touch asked"),
        Step::exec("touch after"),
        Step::say("done"),
    ];
    rig.create("s", &rig.plain_project("app"), "local", &script(steps))
        .await;
    rig.wait_for("s", "approval is asked", |view| view.approval.is_some())
        .await;
    move_to(&rig, "s", "sandbox").await.unwrap();
    rig.completed("s").await;
    rig.cli(["approve", "s"]).await.fails_with(&["approval"]);
    let anchor = rig.anchor("s").await;
    let results = rig.tool_results("s").await;
    assert_eq!((anchor.has("asked"), anchor.has("after")), (false, true));
    assert_eq!(
        (
            results[0].outcome.as_str(),
            results[0].text.contains("withdrawn")
        ),
        ("denied", true)
    );
}

#[tokio::test]
async fn a_move_ends_background_processes_and_says_so() {
    let rig = rig("").await;
    let sleeping = |seconds: &str| {
        rig.scratch
            .processes()
            .iter()
            .any(|process| process.args == ["sleep", seconds])
    };
    let start = |seconds| {
        script([
            Step::tool(
                "exec",
                json!({"command": format!("sleep {seconds}"), "background": true}),
            ),
            Step::say("ok"),
        ])
    };
    rig.run("s", &rig.plain_project("app"), "local", "hello")
        .await;
    for (seconds, to) in [("7001", "sandbox"), ("7002", "local")] {
        rig.turn("s", &start(seconds)).await;
        until("it runs", || sleeping(seconds)).await;
        move_to(&rig, "s", to).await.unwrap();
        until("it has ended", || !sleeping(seconds)).await;
        assert!(
            texts(&rig, "s", "notice")
                .await
                .contains(&format!("- sleep {seconds}"))
        );
    }
    rig.turn("s", "and now?").await;
    let notes = texts(&rig, "s", "note").await;
    assert!(
        notes.contains("- sleep 7001") && notes.contains("- sleep 7002"),
        "{notes}"
    );
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_deadline_is_cut_short_and_the_run_goes_on() {
    let rig = rig("timing.drain_deadline = '100ms'\ntiming.cancel_grace = '60s'").await;
    let steps = [
        Step::exec("echo once >> began; sleep 7003"),
        Step::exec("cat began"),
        Step::say("done"),
    ];
    rig.create("s", &rig.plain_project("app"), "sandbox", &script(steps))
        .await;
    until("it runs", || {
        rig.scratch
            .processes()
            .iter()
            .any(|process| process.args == ["sleep", "7003"])
    })
    .await;
    move_to(&rig, "s", "local").await.unwrap();
    rig.completed("s").await;
    let results = rig.tool_results("s").await;
    assert_eq!(
        (results[0].outcome.as_str(), results[1].text.trim()),
        ("cancelled", "once")
    );
    assert_eq!(results[0].run_id, results[1].run_id);
}

#[tokio::test]
async fn only_force_leaves_a_silent_box_and_it_says_what_is_lost() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    rig.configure("gateway.local_exec = 'allow'\ntiming.heartbeat_deadline = '3s'");
    rig.serve().await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "dev",
        &script([Step::exec("touch saved"), Step::say("ok")]),
    )
    .await;
    rig.send(
        "s",
        &script([
            Step::exec("touch unsaved"),
            Step::exec("ls").gate("cut"),
            Step::say("ok"),
        ]),
    )
    .await;
    rig.model.reached("cut").await;
    relay.set(Link::BlackHole);
    rig.wait_for("s", "the box is unreachable", |view| {
        view.status == "unreachable"
    })
    .await;

    rig.cli(["move", "s", "--to", "local"])
        .await
        .fails_with(&["does not answer", "--force"]);
    let forced = rig.cli(["move", "s", "--to", "local", "--force"]).await;
    assert!(
        forced.status.success() && forced.stderr.contains("checkpoint"),
        "{}",
        forced.stderr
    );
    assert!(
        placement(&rig.session("s").await)
            .lost
            .contains("after the last checkpoint are lost")
    );
    rig.model.open_gate("cut");
    rig.completed("s").await;
    let anchor = rig.anchor("s").await;
    assert_eq!((anchor.has("saved"), anchor.has("unsaved")), (true, false));
    assert!(
        texts(&rig, "s", "note")
            .await
            .contains("after the last checkpoint are lost")
    );
    relay.set(Link::Up);
    rig.verify().await;
}

#[tokio::test]
async fn a_destination_that_cannot_be_made_leaves_the_source_working() {
    let rig = rig("profiles.other.setup = 'echo broken; exit 3'").await;
    let before = rig
        .run(
            "s",
            &rig.git_project("app"),
            "sandbox",
            &script([Step::exec("touch a"), Step::say("ok")]),
        )
        .await;
    let refusal = move_to(&rig, "s", "other").await.unwrap_err();
    assert!(refusal.message().contains("set-up"), "{refusal}");
    let after = rig
        .turn("s", &script([Step::exec("mv a b"), Step::say("ok")]))
        .await;
    assert_eq!(
        placement(&after).environment_id,
        placement(&before).environment_id
    );
    assert!(rig.anchor("s").await.has("b"));
}

#[tokio::test]
async fn a_forced_move_at_the_worker_limit_runs_the_new_set_up_and_brings_the_workspace() {
    let rig = rig("limits.max_workers = 1\nprofiles.other.setup = 'cp README.md ~/seen'").await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "sandbox",
        &script([Step::exec("echo here > made")]),
    )
    .await;
    rig.cli(["move", "s", "--to", "other", "--force"])
        .await
        .ok();
    rig.turn("s", &script([Step::exec("cat ~/seen made")]))
        .await;
    assert_eq!(rig.tool_results("s").await[1].text.trim(), "hello\nhere");
    move_to(&rig, "s", "sandbox").await.unwrap();
    let within_limit = || async {
        (rig.boxes()
            .await
            .iter()
            .filter(|it| it.state != "destroyed")
            .count()
            == 1)
            .then_some(())
    };
    eventually("the box that was left has made way", within_limit).await;
}

#[tokio::test]
async fn a_move_takes_no_file_to_a_profile_that_excludes_it() {
    let rig = rig("profiles.other.sync.exclude = ['src']").await;
    rig.run("s", &rig.git_project("app"), "local", "hello")
        .await;
    rig.cli(["move", "s", "--to", "other"]).await.fails_with(&[
        "excludes \"src\"",
        "--on other",
        "default_placement",
    ]);
    assert_eq!(rig.boxes().await, []);
}
