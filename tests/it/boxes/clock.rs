//! The Gateway's wall clock jumps while its monotonic clock goes on, as when a laptop wakes or the time is corrected.

use std::{fs, time::UNIX_EPOCH};

use outrigger_tests::rig::{Rig, until};

use super::*;

const MINUTE_MS: i64 = 60_000;

/// Starts `serve` under libfaketime, which reads the clock's offset from a file at each call.
async fn serve_with_a_movable_clock(rig: &Rig) {
    set_clock(rig, "+0");
    let mut serve = rig.command(["serve"]);
    serve.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
    serve.env("FAKETIME_TIMESTAMP_FILE", rig.scratch.path("clock"));
    serve.envs(
        [
            "FAKETIME_NO_CACHE",
            "FAKETIME_DONT_FAKE_MONOTONIC",
            "NO_FAKE_STAT",
        ]
        .map(|name| (name, "1")),
    );
    serve.env("FAKETIME_ONLY_CMDS", "gateway-svc");
    rig.serve_with(serve).await.unwrap();
}

fn set_clock(rig: &Rig, offset: &str) {
    let draft = rig.scratch.path("clock.new");
    rig.scratch.write(&draft, offset);
    fs::rename(draft, rig.scratch.path("clock")).unwrap();
}

/// How many minutes a time that the Gateway has just stored is ahead of the real clock, to the nearest ten.
fn minutes_ahead(at_ms: i64) -> i64 {
    let real = i64::try_from(UNIX_EPOCH.elapsed().unwrap().as_millis()).unwrap();
    (at_ms - real + 5 * MINUTE_MS).div_euclid(10 * MINUTE_MS) * 10
}

#[tokio::test]
async fn turns_go_on_with_the_same_worker_when_the_clock_jumps_either_way() {
    let rig = Rig::new().await;
    serve_with_a_movable_clock(&rig).await;
    run_on(&rig, "s", &rig.plain_project("app"), "sandbox", "true").await;
    let worker = rig.worker().await;
    for (offset, minutes) in [("+20m", 20), ("-20m", -20)] {
        set_clock(&rig, offset);
        rig.cli(["send", "s", &running("echo between turns")])
            .await
            .ok();
        assert_eq!(last_output(&rig, "s").await, "between turns\n");
        assert_eq!(
            minutes_ahead(rig.session("s").await.updated_at_ms),
            minutes,
            "install the package faketime"
        );
    }

    rig.send(
        "s",
        &script([
            Step::exec("echo in a turn").gate("asleep"),
            Step::say("done"),
        ]),
    )
    .await;
    rig.model.reached("asleep").await;
    set_clock(&rig, "+20m");
    rig.model.open_gate("asleep");
    rig.completed("s").await;
    assert_eq!(last_output(&rig, "s").await, "in a turn\n");
    assert!(worker.is_alive());
    // `verify` orders model calls by their stored times, which the jumps have shuffled.
    assert_eq!(rig.model.request_count(), 8, "each step was asked for once");
    // A clean exit lets libfaketime remove its shared memory.
    rig.stop().await;
}

#[tokio::test]
async fn renewals_and_sweeps_go_on_when_the_clock_is_set_back() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    plugin.answer_with("renew_every_ms", 1000.into());
    rig.configure("timing.sweep_interval = '1s'");
    serve_with_a_movable_clock(&rig).await;
    create_box(&rig, "cloud").await.unwrap();
    until("the lease is renewed", || plugin.calls("renew") > 0).await;

    set_clock(&rig, "-20m");
    for call in ["renew", "list"] {
        let before = plugin.calls(call);
        until(&format!("`{call}` is called again"), || {
            plugin.calls(call) > before + 2
        })
        .await;
    }
    let later = create_box(&rig, "sandbox").await.unwrap();
    assert_eq!(
        minutes_ahead(later.created_at_ms),
        -20,
        "install the package faketime"
    );
    set_clock(&rig, "+0");
    rig.verify().await;
    // A clean exit lets libfaketime remove its shared memory.
    rig.stop().await;
}
