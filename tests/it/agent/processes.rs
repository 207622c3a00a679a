//! How long the processes of a command live.

use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Signal, eventually, until},
};
use serde_json::json;

use super::{PLACEMENTS, outcomes, trusting_rig};

const DETACH: &str = "sleep 601 & (setsid env -i sleep 601 >/dev/null 2>&1 &); echo ok";

/// Waits until exactly this many processes of the rig run `sleep SECONDS`.
async fn sleepers(rig: &Rig, seconds: &str, count: usize) {
    let found = || {
        rig.scratch
            .processes()
            .iter()
            .filter(|process| process.args == ["sleep", seconds])
            .count()
    };
    until(&format!("{count} processes run `sleep {seconds}`"), || {
        found() == count
    })
    .await;
}

#[tokio::test]
async fn cancel_kills_the_running_command_and_a_move_ends_the_rest() {
    for (from, to) in [("sandbox", "local"), ("local", "sandbox")] {
        let rig = trusting_rig().await;
        let stubborn = "trap '' TERM; echo partial; sleep 602 | cat";
        let calls = Step::tools([
            Step::exec(DETACH),
            Step::exec(stubborn),
            Step::exec("touch ran"),
        ]);
        rig.create("s", &rig.git_project("app"), from, &script([calls]))
            .await;
        sleepers(&rig, "602", 1).await;
        rig.cli(["cancel", "s"]).await.ok();
        assert_eq!(rig.settled("s").await.last_outcome, "cancelled");
        let results = rig.tool_results("s").await;
        assert_eq!(
            outcomes(&results),
            ["ok", "cancelled", "cancelled"],
            "{results:?}"
        );
        assert!(
            results[0].text.starts_with("ok\n") && results[1].text.starts_with("partial\n"),
            "{results:?}"
        );
        sleepers(&rig, "602", 0).await;
        sleepers(&rig, "601", 2).await;

        rig.cli(["move", "s", "--to", to]).await.ok();
        sleepers(&rig, "601", 0).await;
        rig.turn(
            "s",
            &script([
                Step::tool("process", json!({"action": "list"})),
                Step::say("done"),
            ]),
        )
        .await;
        assert!(
            rig.entries("s")
                .await
                .iter()
                .any(|entry| entry.kind == "note" && entry.text.contains("sleep 601"))
        );
        assert!(!rig.anchor("s").await.has("ran"));
        assert_eq!(rig.model.violations(), [""; 0]);
    }
}

#[tokio::test]
async fn a_killed_loop_keeps_finished_results_and_its_processes_are_ended() {
    for placement in PLACEMENTS {
        let rig = trusting_rig().await;
        let calls = Step::tools([
            Step::exec(DETACH),
            Step::exec("echo once >> count; sleep 602"),
        ]);
        rig.create(
            "s",
            &rig.git_project("app"),
            placement,
            &script([calls, Step::say("done")]),
        )
        .await;
        sleepers(&rig, "602", 1).await;
        let stored = || async { rig.tool_results("s").await.pop() };
        eventually("the first result is stored", stored).await;
        if placement == "local" {
            rig.restart().await
        } else {
            rig.worker().await.signal(Signal::KILL)
        }
        rig.completed("s").await;
        assert_eq!(outcomes(&rig.tool_results("s").await), ["ok", "unknown"]);
        sleepers(&rig, "601", 0).await;
        sleepers(&rig, "602", 0).await;
        assert_eq!(rig.anchor("s").await.read("count"), "once\n");
        rig.verify().await;
    }
}
