//! A disk that fills up, on either side.

use futures_util::future::join_all;
use outrigger_protocol::control::SendRequest;
use outrigger_tests::{
    faults::{Remote, environment_of, worker_on},
    model::{Step, script},
    promises::Witness,
    rig::{Rig, Signal, until},
};
use serde_json::json;

use crate::small_disk::{Disk, with_disk_of};

/// What the system calls a full disk.
const NO_SPACE: &str = "No space left";

fn with_small_disk(test: impl AsyncFnOnce(Disk)) {
    with_disk_of(16, test);
}

#[test]
fn a_full_gateway_disk_refuses_messages_by_name_and_loses_no_result_or_reply() {
    with_small_disk(async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        let remote = Remote::start(&witness).await;
        remote.install_worker();
        disk.hold(&rig.home());
        rig.serve().await;
        let project = rig.git_project("app");
        witness
            .create(
                "tool",
                &project,
                Remote::PROFILE,
                &script([witness.hold("a"), witness.commit("b")]),
            )
            .await;
        witness
            .create(
                "reply",
                &project,
                "local",
                &script([witness.mark("c").gate("full")]),
            )
            .await;
        witness.running("a").await;
        rig.model.reached("full").await;

        disk.fill_under_database(&rig);
        witness.release("a");
        rig.model.open_gate("full");
        let refused = SendRequest {
            session: "tool".into(),
            text: "refused".into(),
            ..Default::default()
        };
        let status = rig.sessions().send(refused).await.unwrap_err();
        assert!(
            status.message().contains("disk is full") && status.message().contains("make room"),
            "{status}"
        );
        witness.sees_progress("reply", "disk is full").await;

        disk.make_room();
        witness.completed("tool").await;
        witness.completed("reply").await;
        assert_eq!(
            rig.model.request_count(),
            5,
            "a paid reply was asked for again"
        );
        let evidence = witness.verify().await;
        assert_eq!(
            [
                evidence.session("tool").outcomes(),
                evidence.session("reply").outcomes()
            ]
            .concat(),
            ["ok"; 3]
        );
        assert!(
            evidence
                .session("tool")
                .of_kind("user")
                .all(|entry| entry.text != "refused")
        );
    });
}

#[test]
fn a_gateway_that_restarts_on_a_full_disk_says_so_and_resumes_once_there_is_room() {
    with_small_disk(async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        let remote = Remote::start(&witness).await;
        remote.install_worker();
        disk.hold(&rig.home());
        rig.serve().await;
        let project = rig.git_project("app");
        let places = ["local", Remote::PROFILE];
        for place in places {
            let steps = [
                witness.hold(place),
                witness.commit(&format!("after-{place}")),
            ];
            witness.create(place, &project, place, &script(steps)).await;
            witness.running(place).await;
        }
        rig.kill().await;
        disk.fill_under_database(&rig);
        witness.release(Remote::PROFILE);

        rig.try_serve().await.ok();
        until("the log names the cause", || {
            ["disk is full", NO_SPACE]
                .iter()
                .any(|it| rig.log().contains(it))
        })
        .await;
        disk.make_room();
        if !rig.gateway_is_running() {
            rig.serve().await;
        }
        join_all(places.map(|place| witness.completed(place))).await;
        let evidence = witness.verify().await;
        assert_eq!(
            places.map(|place| evidence.session(place).outcomes()),
            [["unknown", "ok"], ["ok", "ok"]]
        );
    });
}

#[test]
fn a_local_turn_waits_out_a_full_disk() {
    with_small_disk(async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        disk.hold(&rig.home());
        rig.serve().await;
        witness
            .create(
                "s",
                &rig.git_project("app"),
                "local",
                &script([witness.hold("a"), witness.commit("b")]),
            )
            .await;
        witness.running("a").await;
        disk.fill_under_database(&rig);
        witness.release("a");
        witness.sees_progress("s", "disk is full").await;
        disk.make_room();
        witness.completed("s").await;
        assert_eq!(witness.verify().await.session("s").outcomes(), ["ok", "ok"]);
    });
}

#[test]
fn work_that_does_not_fit_the_gateways_disk_stays_on_its_box_until_there_is_room() {
    with_small_disk(async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        rig.scratch.make_dir(&rig.home().join("workspaces"));
        disk.hold(&rig.home().join("workspaces"));
        rig.serve().await;
        let steps = [
            witness
                .mark_then("a", "head -c 2000000 /dev/urandom >big")
                .gate("full"),
            witness.commit("b"),
        ];
        witness
            .create("s", &rig.git_project("app"), "sandbox", &script(steps))
            .await;
        rig.model.reached("full").await;
        disk.fill();
        rig.model.open_gate("full");

        let view = witness
            .until("s", "the checkpoint fails", |view| {
                !view.checkpoint_error.is_empty()
            })
            .await;
        assert!(view.checkpoint_error.contains(NO_SPACE), "{view:?}");
        let refusal = witness.destroy(environment_of(&view)).await.unwrap_err();
        assert!(refusal.message().contains(NO_SPACE), "{refusal}");
        assert_eq!(rig.boxes().await[0].state, "attached");

        disk.make_room();
        witness
            .until("s", "the work is saved", |view| view.messages_saved == 1)
            .await;
        assert_eq!(
            rig.anchor("s")
                .await
                .path
                .join("big")
                .metadata()
                .unwrap()
                .len(),
            2_000_000
        );
        assert_eq!(witness.verify().await.session("s").kept, ["a", "b"]);
    });
}

#[test]
fn a_full_box_tells_the_model_and_can_still_restart_its_worker_and_give_up_its_work() {
    with_small_disk(async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        rig.scratch.make_dir(&rig.home().join("boxes"));
        disk.hold(&rig.home().join("boxes"));
        rig.serve().await;
        let write =
            Step::tool("write", json!({ "path": "README.md", "content": "new" })).gate("full");
        let steps = [
            witness.commit("a"),
            witness.mark("b"),
            write,
            Step::exec("echo more >new.txt; cat README.md"),
        ];
        witness
            .create("s", &rig.git_project("app"), "sandbox", &script(steps))
            .await;
        rig.model.reached("full").await;
        disk.fill();
        rig.model.open_gate("full");

        let view = witness.completed("s").await;
        let results = rig.tool_results("s").await;
        assert!(
            results[2..]
                .iter()
                .all(|result| result.text.contains(NO_SPACE)),
            "{results:?}"
        );
        assert!(
            results[3].text.contains("hello"),
            "a failed write damaged its file: {results:?}"
        );
        let tried = witness
            .until("s", "a checkpoint is tried", |view| {
                view.messages_saved == 1 || !view.checkpoint_error.is_empty()
            })
            .await;
        let names_the_cause = [NO_SPACE, "Out of diskspace"]
            .iter()
            .any(|words| tried.checkpoint_error.contains(words));
        assert!(tried.messages_saved == 1 || names_the_cause, "{tried:?}");
        let worker = worker_on(&rig, environment_of(&view)).unwrap();
        worker.signal(Signal::KILL);
        until("the worker is replaced", || {
            worker_on(&rig, environment_of(&view)).is_some_and(|new| new != worker)
        })
        .await;

        disk.make_room();
        witness.send("s", &script([witness.commit("c")])).await;
        witness.completed("s").await;
        let evidence = witness.verify().await;
        assert_eq!(
            (evidence.boxes.len(), evidence.session("s").kept.concat()),
            (1, "abc".into())
        );
    });
}
