//! What `run`, `send` and `watch` print and return, through restarts and snapshots.

use outrigger_tests::{
    model::{Fault, Step, script},
    rig::{Rig, Signal, shell_word},
};
use serde_json::{Value, json};

use super::{run_args, run_until_gate};

async fn local_rig() -> Rig {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\ngateway.local_exec = 'allow'");
    rig.serve().await;
    rig
}

#[tokio::test]
async fn a_run_outlasts_a_restart_and_the_snapshot_after_it_with_no_gap_or_repeat() {
    // More entries than a snapshot holds, all stored while the command is not looking.
    const STEPS: usize = 60;
    let rig = local_rig().await;
    let step =
        |number| Step::tool("glob", json!({ "pattern": "none" })).saying(format!("step {number}"));
    let mut steps = vec![step(0), step(1).gate_midway("first")];
    steps.extend((2..STEPS).map(step));
    steps.push(Step::say("the end").gate("last"));
    let run = rig.spawn(run_args("s", &rig.plain_project("app"), steps));
    run.shows("step 1").await;
    run.signal(Signal::STOP);
    rig.kill().await;
    rig.model.open_gate("first");
    rig.serve().await;
    rig.model.reached("last").await;
    run.signal(Signal::CONT);
    run.shows(&format!("step {}", STEPS - 1)).await;
    rig.stop().await;
    run.shows("Waiting for it to come back").await;
    rig.model.open_gate("last");
    rig.serve().await;

    let output = run.finish().await;
    let expected: String = (0..STEPS)
        .map(|number| format!("step {number}\n"))
        .collect();
    assert_eq!(output.ok(), expected + "the end\n");
    assert_eq!(output.stderr.matches("* glob").count(), STEPS);
    rig.verify().await;
}

#[tokio::test]
async fn a_late_follower_sees_the_whole_reply_and_a_steering_message_is_followed_to_its_answer() {
    let rig = local_rig().await;
    let steps = [Step::say("first reply")
        .calling(Step::exec("true"))
        .gate_midway("g")];
    let started = rig
        .cli(
            [
                &run_args("s", &rig.plain_project("app"), steps)[..],
                &["--detach".into()],
            ]
            .concat(),
        )
        .await;
    assert_eq!(started.ok(), "s\n");
    rig.model.reached("g").await;
    let followers = [
        rig.spawn(["watch", "s"]),
        rig.spawn(["send", "s", &script([Step::say("second reply")])]),
    ];
    let events = rig.spawn(["watch", "s", "--json"]);
    for follower in followers.iter().chain([&events]) {
        follower.shows("first reply").await;
    }
    rig.model.open_gate("g");
    for follower in followers {
        assert_eq!(follower.finish().await.ok(), "first reply\nsecond reply\n");
    }
    let events: Vec<Value> = events
        .finish()
        .await
        .ok()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(events[0]["event"]["snapshot"].is_object());
    assert!(
        events
            .iter()
            .any(|event| event["event"]["entry"]["text"] == "second reply")
    );
}

#[tokio::test]
async fn only_a_completed_turn_exits_0() {
    let rig = local_rig().await;
    let project = rig.plain_project("app");
    let refused = rig
        .cli(run_args(
            "refused",
            &project,
            [Step::say("").fail(Fault::Status(401), 99)],
        ))
        .await;
    refused.fails_with(&["the turn failed", "key"]);

    let run = run_until_gate(&rig, "s", &project).await;
    assert!(rig.cli(["cancel", "s"]).await.ok().contains("is stopped"));
    let cancelled = run.finish().await;
    cancelled.fails_with(&["the turn was cancelled"]);
    assert_eq!(cancelled.status.code(), Some(1));
    assert!(
        rig.cli(["cancel", "s"])
            .await
            .ok()
            .contains("was not doing anything")
    );

    let retried = rig
        .cli([
            "send",
            "s",
            &script([Step::say("twice").fail(Fault::Cut, 1)]),
        ])
        .await;
    assert!(
        retried.ok().starts_with("twice\ntwice\n") && retried.stderr.contains("cut off"),
        "{retried}"
    );
    rig.verify().await;
}

#[tokio::test]
async fn a_run_waits_for_its_children_and_for_the_turn_that_their_reports_start() {
    let rig = Rig::new().await;
    let task = script([Step::say("child's answer").gate("child")]);
    let dispatch = Step::tool(
        "dispatch_worker",
        json!({ "profile": "sandbox", "prompt": task }),
    );
    let steps = [dispatch, Step::say("dispatched"), Step::say("heard back")];
    let run = rig.spawn(
        [
            &run_args("s", &rig.git_project("app"), steps)[..],
            &["--on=local".into()],
        ]
        .concat(),
    );
    run.shows("dispatched").await;
    rig.model.reached("child").await;
    rig.model.open_gate("child");
    let output = run.finish().await;
    assert!(
        output.ok().lines().count() == 2 && output.stderr.contains("child's answer"),
        "{output}"
    );
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_closed_pipe_is_quiet_and_stops_no_turn_but_a_full_disk_is_an_error() {
    let rig = local_rig().await;
    let project = rig.plain_project("app");
    let shell = async |args: &[String], tail: &str| {
        let inner = rig.command(args);
        let words: Vec<_> = std::iter::once(inner.get_program())
            .chain(inner.get_args())
            .map(shell_word)
            .collect();
        let mut command = rig.scratch.command("bash");
        command.args([
            "-o",
            "pipefail",
            "-c",
            &format!("{} {tail}", words.join(" ")),
        ]);
        rig.scratch.spawn(command).finish().await
    };
    let steps = [Step::say(Step::FILLER)
        .filled(200_000)
        .calling(Step::exec("seq 100000 > big.txt"))];
    assert_eq!(
        shell(&run_args("s", &project, steps), "| head -c 1")
            .await
            .ok(),
        "x"
    );
    let diff = ["diff", "s"].map(String::from);
    let cut = shell(&diff, "| head -n 1").await;
    assert_eq!(
        (cut.ok().as_str(), cut.stderr.as_str()),
        ("diff --git a/big.txt b/big.txt\n", "")
    );
    shell(&diff, "> /dev/full")
        .await
        .fails_with(&["cannot write the result", "No space"]);
}

#[tokio::test]
async fn a_run_that_reconnects_after_a_later_turn_reports_its_own() {
    let rig = local_rig().await;
    let args = run_args(
        "s",
        &rig.plain_project("app"),
        [Step::say("its own").gate("own")],
    );
    let run = rig.spawn(args.into_iter().chain(["--json".into()]));
    rig.model.reached("own").await;
    run.shows("Session s").await;
    run.signal(Signal::STOP);
    rig.restart().await;
    rig.model.open_gate("own");
    rig.completed("s").await;
    let later = [
        Step::exec("true").saying("another's"),
        Step::say("never").fail(Fault::Status(400), 1),
    ];
    rig.cli(["send", "s", &script(later)])
        .await
        .fails_with(&["the turn failed"]);
    run.signal(Signal::CONT);
    let result = run.finish().await.json();
    assert_eq!(
        [&result["outcome"], &result["answer"]],
        ["completed", "its own"]
    );
    rig.verify().await;
}
