//! One fault at a time, with what it may cost stated exactly.

use std::time::Duration;

use futures_util::future::join_all;
use outrigger_protocol::control::{Session, SessionRef};
use outrigger_tests::{
    faults::{Failpoints, Remote, environment_of, restarting, worker_on},
    model::{Step, script},
    promises::{Witness, is_loop},
    rig::{Project, Rig, Signal, built},
};

const BOXES: [&str; 2] = ["sandbox", Remote::PROFILE];

fn epoch(view: &Session) -> u64 {
    view.placement.as_ref().unwrap().owner_epoch
}

/// Only the very same box has the marker, since git ignores it.
fn project_that_ignores_a_marker(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write(".gitignore", "marker\n");
    project
}

#[tokio::test]
async fn a_restarted_gateway_adopts_its_leases_and_their_running_calls() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let remote = Remote::start(&witness).await;
    remote.install_worker();
    rig.serve().await;
    let project = project_that_ignores_a_marker(&rig);
    for name in BOXES {
        witness
            .create(
                name,
                &project,
                name,
                &script([
                    Step::exec("touch marker"),
                    witness.hold(name),
                    Step::exec("ls marker"),
                ]),
            )
            .await;
        witness.running(name).await;
    }
    let leases = async || {
        rig.boxes()
            .await
            .into_iter()
            .map(|one| (one.lease, one.session_id))
            .collect::<Vec<_>>()
    };
    let before = leases().await;
    let workers = rig
        .workers()
        .into_iter()
        .filter(is_loop)
        .collect::<Vec<_>>();

    rig.kill().await;
    BOXES.iter().for_each(|name| witness.release(name));
    rig.serve().await;
    join_all(BOXES.map(|name| witness.completed(name))).await;
    assert_eq!(leases().await, before);
    assert!(workers.len() == 2 && workers.iter().all(|worker| worker.is_alive()));
    for session in witness.verify().await.sessions {
        assert_eq!(session.outcomes(), ["ok"; 3], "{session}");
        assert_eq!(
            session
                .of_kind("tool_result")
                .next_back()
                .unwrap()
                .text
                .trim(),
            "marker"
        );
    }
}

#[tokio::test]
async fn stop_needs_no_reply_from_a_suspended_worker_and_its_late_result_is_fenced() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.configure("timing = { cancel_grace = '100ms', heartbeat_deadline = '10m' }");
    rig.serve().await;
    witness
        .create(
            "s",
            &rig.git_project("app"),
            "sandbox",
            &script([witness.hold("a"), witness.mark("never")]),
        )
        .await;
    witness.running("a").await;
    let worker = rig.workers().into_iter().find(is_loop).unwrap();
    worker.signal(Signal::STOP);
    witness.release("a");

    let stopped = rig
        .sessions()
        .cancel(SessionRef {
            session: "s".into(),
        })
        .await
        .unwrap()
        .into_inner();
    assert_eq!(stopped.last_outcome, "cancelled");
    worker.signal(Signal::CONT);
    witness.send("s", &script([witness.mark("b")])).await;
    witness.completed("s").await;
    assert!(worker.is_alive());
    let evidence = witness.verify().await;
    assert_eq!(
        (evidence.ran(), evidence.session("s").outcomes()),
        (vec!["a", "b"], vec!["unknown", "ok"])
    );
}

#[tokio::test]
async fn the_heartbeat_deadline_flags_a_suspended_worker_and_it_is_replaced_in_place() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.configure("timing.heartbeat_deadline = '3s'");
    rig.serve().await;
    witness
        .create(
            "s",
            &rig.git_project("app"),
            "sandbox",
            &script([witness.hold("a"), witness.mark("b")]),
        )
        .await;
    witness.running("a").await;
    let worker = rig.workers().into_iter().find(is_loop).unwrap();
    worker.signal(Signal::STOP);

    witness
        .until("s", "it is flagged", |view| view.status == "unreachable")
        .await;
    witness.completed("s").await;
    assert!(!worker.is_alive());
    let evidence = witness.verify().await;
    assert_eq!(
        (evidence.boxes.len(), evidence.session("s").outcomes()),
        (1, vec!["unknown", "ok"])
    );
}

/// The model makes three calls, and the fault comes during the second. Gives their outcomes, and the calls that ran.
async fn during_the_second_of_three_calls(
    place: &str,
    fault: impl AsyncFn(&Rig),
) -> (String, String) {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.configure("timing.cancel_grace = '60s'");
    rig.serve().await;
    let calls = Step::tools([witness.mark("a"), witness.hold("b"), witness.mark("c")]);
    witness
        .create("s", &rig.git_project("app"), place, &script([calls]))
        .await;
    witness.running("b").await;
    witness
        .until("s", "the first result is stored", |view| {
            // The note of facts, the message and the reply come before it.
            view.last_entry >= 4
        })
        .await;
    fault(&rig).await;
    witness.release("b");
    witness.answered("s").await;
    let evidence = witness.verify().await;
    (
        evidence.session("s").outcomes().join(" "),
        evidence.ran().concat(),
    )
}

#[tokio::test]
async fn each_of_three_calls_gets_one_result_whatever_stops_the_second() {
    let cancel = async |rig: &Rig| drop(rig.cli(["cancel", "s"]).await.ok());
    let kill_worker = async |rig: &Rig| {
        rig.workers()
            .into_iter()
            .find(is_loop)
            .unwrap()
            .signal(Signal::KILL)
    };
    let kill_gateway = async |rig: &Rig| rig.restart().await;
    let outcomes = [
        during_the_second_of_three_calls("sandbox", cancel).await,
        during_the_second_of_three_calls("sandbox", kill_worker).await,
        during_the_second_of_three_calls("sandbox", kill_gateway).await,
        during_the_second_of_three_calls("local", kill_gateway).await,
    ];
    assert_eq!(
        outcomes.map(|(outcomes, ran)| format!("{ran}: {outcomes}")),
        [
            "ab: ok cancelled cancelled",
            "ab: ok unknown unknown",
            "abc: ok ok ok",
            "ab: ok unknown unknown"
        ]
    );
}

#[tokio::test]
async fn a_reply_that_a_crash_cuts_short_is_not_stored_and_its_turn_is_retried() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.serve().await;
    let step = witness
        .mark("a")
        .saying("Half a reply. ")
        .gate_midway("rest");
    witness
        .create("s", &rig.git_project("app"), "sandbox", &script([step]))
        .await;
    rig.model.reached("rest").await;
    let run = rig.session("s").await.turn.unwrap().run_id;
    rig.restart().await;
    rig.model.reached_times("rest", 2).await;
    assert_ne!(rig.session("s").await.turn.unwrap().run_id, run);
    rig.model.open_gate("rest");
    witness.completed("s").await;

    let evidence = witness.verify().await;
    let kinds: Vec<_> = evidence
        .session("s")
        .entries
        .iter()
        .take(6)
        .map(|entry| entry.kind.as_str())
        .collect();
    assert_eq!(
        kinds,
        [
            "note",
            "user",
            "notice",
            "assistant",
            "tool_result",
            "assistant"
        ]
    );
    assert_eq!(evidence.requests[0].body, evidence.requests[1].body);
}

#[tokio::test]
async fn an_upgraded_gateway_replaces_each_worker_in_place() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let remote = Remote::start(&witness).await;
    remote.install_worker();
    rig.serve().await;
    let project = project_that_ignores_a_marker(&rig);
    for name in BOXES {
        witness
            .create(
                name,
                &project,
                name,
                &script([
                    Step::exec("touch marker"),
                    witness.hold(name),
                    Step::exec("ls marker"),
                ]),
            )
            .await;
        witness.running(name).await;
    }
    let before = join_all(BOXES.map(|name| rig.session(name))).await;
    let old: Vec<_> = before
        .iter()
        .map(|view| worker_on(&rig, environment_of(view)).unwrap())
        .collect();
    rig.stop().await;

    let new_worker = rig.install("upgrade", &["gateway-svc"]).join("worker-svc");
    rig.scratch.run(
        rig.scratch
            .command("sh")
            .args(["-c", r#"cp "$0" "$1" && echo new >>"$1""#])
            .arg(built("worker-svc"))
            .arg(&new_worker),
    );
    rig.serve().await;
    for (before, old) in before.iter().zip(old) {
        let after = witness.completed(&before.name).await;
        assert!(
            environment_of(&after) == environment_of(before)
                && epoch(&after) > epoch(before)
                && !old.is_alive()
        );
        let running = worker_on(&rig, environment_of(&after)).unwrap().file("exe");
        assert_eq!(
            running.metadata().unwrap().len(),
            new_worker.metadata().unwrap().len()
        );
    }
    for session in witness.verify().await.sessions {
        assert_eq!(session.outcomes(), ["ok", "unknown", "ok"], "{session}");
        assert_eq!(
            session
                .of_kind("tool_result")
                .next_back()
                .unwrap()
                .text
                .trim(),
            "marker"
        );
    }
}

#[tokio::test]
async fn a_gateway_that_slept_past_every_deadline_simply_resumes() {
    const EVERY_DEADLINE: Duration = Duration::from_secs(8);
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let remote = Remote::start(&witness).await;
    remote.install_worker();
    let limit = format!("'{}s'", EVERY_DEADLINE.as_secs());
    rig.configure(&format!(
        "timing = {{ heartbeat_deadline = {limit}, credential_ttl = {limit}, sweep_interval = {limit} }}
         profiles.{} = {{ idle_stop = {limit}, checkpoint.interval = {limit} }}",
        Remote::PROFILE
    ));
    rig.serve().await;
    let steps = [witness.hold("a"), witness.hold("b")];
    witness
        .create(
            "s",
            &rig.git_project("app"),
            Remote::PROFILE,
            &script(steps),
        )
        .await;
    witness.running("a").await;
    let before = rig.session("s").await;

    rig.gateway().signal(Signal::STOP);
    witness.release("a");
    // The sleep is the fault. The network is another one on waking, so the old connections are gone.
    tokio::time::sleep(EVERY_DEADLINE * 5 / 4).await;
    remote.relay.cut();
    rig.gateway().signal(Signal::CONT);

    witness.running("b").await;
    let after = rig.session("s").await;
    assert_eq!(
        (epoch(&after), environment_of(&after)),
        (epoch(&before), environment_of(&before))
    );
    assert_eq!(after.turn.unwrap().run_id, before.turn.unwrap().run_id);
    witness.release("b");
    witness.completed("s").await;
    assert_eq!(witness.verify().await.session("s").outcomes(), ["ok", "ok"]);
}

#[tokio::test]
async fn a_repeated_request_is_stored_once_even_if_its_answer_was_lost() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let failpoints = Failpoints::new(&rig);
    let project = rig.git_project("app");
    let prompt = script([witness.mark("a")]);
    let lost_answers = ["session.create.after", "message.receive.after"];
    lost_answers
        .iter()
        .for_each(|name| failpoints.kill_at(name));
    let repeats = async {
        join_all([(); 4].map(|()| witness.create("s", &project, "local", &prompt))).await;
        witness.completed("s").await;
        assert_eq!(
            join_all([(); 4].map(|()| witness.send_keyed("s", "again", "key"))).await,
            [2; 4]
        );
        witness.completed("s").await;
        rig.kill().await;
        assert_eq!(witness.send_keyed("s", "again", "key").await, 2);
        assert_eq!(witness.send_keyed("s", "again", "another key").await, 3);
        witness.verify().await
    };
    let evidence = restarting(&rig, repeats).await;
    assert!(
        lost_answers
            .iter()
            .all(|name| failpoints.has_killed_at(name))
    );
    assert_eq!(
        (
            evidence.sessions.len(),
            evidence.session("s").of_kind("user").count()
        ),
        (1, 4)
    );
}
