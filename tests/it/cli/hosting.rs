//! Commands that host their own Gateway: the home's lock, its races, and Ctrl-C.

use futures_util::future::join_all;
use outrigger_protocol::control::CreateSessionRequest;
use outrigger_tests::{
    faults::Failpoints,
    model::{Step, script},
    rig::{Rig, Signal, until},
};

use super::{run_args, run_until_gate};

#[tokio::test]
async fn commands_that_start_together_all_get_a_gateway() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    rig.configure("default_placement = 'local'");
    let runs = ["a", "b", "c"].map(|name| run_args(name, &project, [Step::say(name)]).to_vec());
    let lists = std::iter::repeat_n(vec!["sessions".into(), "list".into()], 6);
    for output in join_all(runs.into_iter().chain(lists).map(|args| rig.cli(args))).await {
        output.ok();
    }
    assert_eq!(
        rig.cli(["sessions", "list", "--json"]).await.json()["sessions"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(rig.model.request_count(), 3);
}

#[tokio::test]
async fn a_host_stays_for_its_last_client_and_serve_waits_for_the_host() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    let host = run_until_gate(&rig, "host", &project).await;
    let guest = run_until_gate(&rig, "guest", &project).await;
    rig.cli(["send", "host", "--detach", "more"])
        .await
        .fails_with(&["gateway-svc serve"]);
    rig.model.open_gate("host");
    host.shows("Other commands are using").await;
    let serve = rig.spawn(["serve"]);
    serve.shows("Waiting for the home").await;
    rig.model.open_gate("guest");
    guest.finish().await.ok();
    host.finish().await.ok();
    serve.shows("The Gateway is ready").await;
    assert_eq!(rig.workers(), []);
    rig.cli(["serve"]).await.fails_with(&["already serves"]);
}

#[tokio::test]
async fn a_client_takes_over_from_a_host_that_is_killed() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    let host = run_until_gate(&rig, "host", &project).await;
    let guest = run_until_gate(&rig, "guest", &project).await;
    host.signal(Signal::KILL);
    host.wait().await;
    rig.model.open_gate("guest");
    assert!(guest.finish().await.ok().starts_with("over\n"));
    rig.nothing_is_left().await;
    assert!(rig.cli(["diff", "host"]).await.ok().contains("+kept"));
    rig.verify().await;
}

#[tokio::test]
async fn every_client_of_a_killed_host_carries_on() {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\ngateway.local_exec = 'allow'");
    let project = rig.plain_project("app");
    let host = run_until_gate(&rig, "host", &project).await;
    let one = run_until_gate(&rig, "one", &project).await;
    let two = run_until_gate(&rig, "two", &project).await;
    host.signal(Signal::KILL);
    host.wait().await;
    rig.model.open_gate("one");
    rig.model.open_gate("two");
    for guest in [one, two] {
        assert!(guest.finish().await.ok().starts_with("over\n"));
    }
    rig.model.open_gate("host");
    rig.verify().await;
}

#[tokio::test]
async fn the_next_host_waits_for_a_client_that_is_slow_to_reconnect() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    let host = run_until_gate(&rig, "host", &project).await;
    let quick = run_until_gate(&rig, "quick", &project).await;
    let slow = run_until_gate(&rig, "slow", &project).await;
    slow.signal(Signal::STOP);
    host.signal(Signal::KILL);
    host.wait().await;
    rig.model.open_gate("quick");
    quick.shows("Other commands are using").await;
    slow.signal(Signal::CONT);
    rig.model.open_gate("slow");
    assert!(slow.finish().await.ok().starts_with("over\n"));
    quick.finish().await.ok();
    rig.nothing_is_left().await;
    rig.verify().await;
}

#[tokio::test]
async fn a_host_and_the_watcher_of_a_killed_commands_session_do_not_wait_for_each_other() {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\ngateway.local_exec = 'allow'");
    let project = rig.plain_project("app");
    let killed = run_until_gate(&rig, "killed", &project).await;
    killed.signal(Signal::KILL);
    killed.wait().await;
    let host = run_until_gate(&rig, "host", &project).await;
    let watch = rig.spawn(["watch", "killed"]);
    watch.shows("kept.txt").await;
    rig.model.open_gate("host");
    watch
        .finish()
        .await
        .fails_with(&["no Gateway is running it", "serve"]);
    host.finish().await.ok();
    rig.model.open_gate("killed");
    rig.verify().await;
}

#[tokio::test]
async fn a_host_winds_up_a_claim_without_a_seat_only_if_a_host_made_it() {
    let rig = Rig::new().await;
    let failpoints = Failpoints::new(&rig);
    let project = rig.plain_project("app");
    rig.serve().await;
    failpoints.kill_at("move.lease.before");
    let request = CreateSessionRequest {
        name: "served".into(),
        dir: project.dir().into(),
        prompt: "hello".into(),
        ..Default::default()
    };
    // The Gateway may die before it answers.
    rig.sessions().create_session(request).await.ok();
    rig.gateway().wait().await;
    failpoints.kill_at("move.lease.before");
    assert!(
        !rig.cli(run_args("hosted", &project, []))
            .await
            .status
            .success()
    );

    rig.cli(["run", "--on", "local", "--dir", project.dir(), "unrelated"])
        .await
        .ok();
    rig.serve().await;
    rig.completed("served").await;
    assert_eq!(rig.session("hosted").await.last_outcome, "cancelled");
    rig.verify().await;
}

#[tokio::test]
async fn a_command_that_only_reports_resumes_nothing() {
    let rig = Rig::new().await;
    let run = run_until_gate(&rig, "s", &rig.plain_project("app")).await;
    run.signal(Signal::KILL);
    run.wait().await;
    rig.model.open_gate("s");
    assert!(
        rig.cli(["watch", "s"])
            .await
            .stderr
            .contains("no Gateway is running")
    );
    for command in ["sessions show s", "env list", "diff s", "doctor local"] {
        rig.cli(command.split(' ')).await.ok();
    }
    assert_eq!((rig.model.request_count(), rig.workers().len()), (2, 1));
    assert!(
        rig.cli(["send", "s", "Go on"])
            .await
            .ok()
            .contains("kept.txt")
    );
    rig.nothing_is_left().await;
    rig.verify().await;
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_running_and_loses_nothing() {
    let rig = Rig::new().await;
    let project = rig.git_project("app");
    let run = rig.spawn(run_args(
        "s",
        &project,
        [Step::exec("echo kept > kept.txt; exec sleep 600")],
    ));
    until("the command runs", || {
        rig.scratch
            .processes()
            .iter()
            .any(|it| it.args == ["sleep", "600"])
    })
    .await;
    run.interrupt();
    let output = run.finish().await;
    assert_eq!(output.status.code(), Some(130), "{output}");
    assert!(output.stdout.contains("kept.txt"), "{output}");
    rig.nothing_is_left().await;
    let next = rig
        .cli(["send", "s", &script([Step::exec("cat kept.txt")])])
        .await;
    assert!(
        next.status.success() && next.stderr.contains("    kept"),
        "{next}"
    );
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn ctrl_c_while_the_box_is_being_set_up_releases_it() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'echo installing; sleep 600'");
    let run = rig.spawn(run_args("s", &rig.plain_project("app"), []));
    run.shows("    installing").await;
    run.interrupt();
    assert_eq!(run.finish().await.status.code(), Some(130));
    rig.nothing_is_left().await;
    assert_eq!(rig.model.request_count(), 0);
}

#[tokio::test]
async fn a_second_ctrl_c_leaves_at_once_and_says_what_remains() {
    let rig = Rig::new().await;
    let run = run_until_gate(&rig, "s", &rig.plain_project("app")).await;
    let frozen: Vec<_> = rig
        .scratch
        .processes()
        .into_iter()
        .filter(|it| it.pid != run.pid())
        .collect();
    frozen
        .iter()
        .for_each(|process| process.signal(Signal::STOP));
    run.interrupt();
    run.shows("Ctrl-C again").await;
    run.interrupt();
    run.finish().await.fails_with(&[
        "A box may still be running",
        "env destroy --all",
        "sessions show s",
    ]);

    frozen
        .iter()
        .for_each(|process| process.signal(Signal::CONT));
    rig.cli(["env", "destroy", "--all"]).await.ok();
    assert!(rig.cli(["diff", "s"]).await.ok().contains("+kept"));
    rig.nothing_is_left().await;
    rig.verify().await;
}

#[tokio::test]
async fn a_guest_whose_terminal_closes_keeps_its_turn_when_the_host_is_done() {
    let rig = Rig::new().await;
    let host = run_until_gate(&rig, "host", &rig.plain_project("one")).await;
    let guest = run_until_gate(&rig, "guest", &rig.plain_project("two")).await;
    let catches_hangups = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", guest.pid())).unwrap();
        let mask = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:"))
            .unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 1 == 1
    };
    until("the guest knows that it is one", catches_hangups).await;
    guest.signal(Signal::HUP);
    rig.model.open_gate("host");
    host.shows("Other commands").await;
    rig.model.open_gate("guest");
    guest.finish().await.ok();
    host.finish().await.ok();
    rig.verify().await;
}

#[tokio::test]
async fn a_host_whose_terminal_closes_still_finishes_and_releases_its_box() {
    let rig = Rig::new().await;
    let run = run_until_gate(&rig, "s", &rig.plain_project("app")).await;
    run.signal(Signal::HUP);
    rig.model.open_gate("s");
    run.finish().await.ok();
    rig.nothing_is_left().await;
    rig.verify().await;
}
