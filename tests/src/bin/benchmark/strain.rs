//! A Gateway with more work than it admits, and with neighbours that stall or flood.

use std::time::Instant;

use futures_util::future::join_all;
use outrigger_protocol::control::{CreateSessionRequest, WatchRequest};
use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Signal, until},
};
use serde_json::json;

use crate::{
    fleet::{Fleet, Load},
    probe::{memory, peak_memory, timed},
    report::{Report, Target, quantile},
};

/// `limits.max_workers` under overload. Half as many may queue, and twice as many come.
const ADMITTED: usize = 40;
/// The sessions whose latency is measured beside the bad neighbours.
const BYSTANDERS: usize = 40;

pub async fn measure(report: &mut Report) {
    overload(report).await;
    neighbours(report).await;
}

async fn overload(report: &mut Report) {
    let rig = &Rig::new().await;
    let queue = ADMITTED / 2;
    let calls = ADMITTED / 2;
    rig.configure(&format!(
        "limits = {{ max_workers = {ADMITTED}, max_queued = {queue}, max_model_calls = {calls} }}\n\
         profiles.sandbox.idle_stop = '1ms'"
    ));
    rig.serve().await;
    let project = &rig.git_project("app");
    let empty = memory(rig.gateway().pid());
    let prompt = &script([
        Step::say("on").gate("go").calling(Step::exec("true")),
        Step::tokens(100, Some(100)),
    ]);
    let create = async |index| {
        let name = format!("s{index}");
        let began = Instant::now();
        let dir = project.dir().into();
        let prompt = prompt.clone();
        let request = CreateSessionRequest {
            name: name.clone(),
            dir,
            prompt,
            ..Default::default()
        };
        let answer = rig.sessions().create_session(request).await;
        (name, answer.err(), began.elapsed().as_secs_f64() * 1000.0)
    };
    let answers = join_all((0..2 * ADMITTED).map(create)).await;
    report.row(
        "overload_slowest_answer",
        quantile(answers.iter().map(|it| it.2), 1.0),
        "ms",
        Target::AtMost(1000.0),
    );

    // Nothing can finish yet, so each session has a box, a place in the queue or a refusal.
    rig.model.reached_times("go", calls).await;
    let outcomes = async {
        let mut refused = 0;
        for (name, refusal, _) in &answers {
            let why = match refusal {
                Some(status) => status.message().into(),
                None => rig.settled(name).await.last_error,
            };
            assert!(
                why.is_empty() || why.contains("limits.max_queued"),
                "{name}: {why}"
            );
            if !why.is_empty() {
                refused += 1;
            }
        }
        refused
    };
    let full = async {
        until("every place has its worker", || {
            rig.workers().len() == ADMITTED
        })
        .await;
        rig.model.open_gate("go");
    };
    let mut refused = 0;
    let took = timed(async { refused = tokio::join!(outcomes, full).0 }).await;
    assert_eq!(
        refused,
        ADMITTED - queue,
        "each session that had a place finished"
    );
    report.row("overload_all_finished", took, "ms", Target::None);
    let each = (peak_memory(rig.gateway().pid()) - empty) / (ADMITTED + queue) as f64;
    report.row(
        "overload_peak_memory_a_session",
        each,
        "MiB",
        Target::AtMost(1.0),
    );
}

async fn neighbours(report: &mut Report) {
    let mut fleet = Fleet::empty(BYSTANDERS + 3).await;
    fleet.fill(BYSTANDERS).await;
    let rig = &fleet.rig;
    let project = fleet.rig.git_project("bad");
    let p99 = async |gate| {
        let (delays, memory) = fleet.stream(Load::WORKING, gate).await;
        (quantile(delays, 0.99), memory)
    };
    let (calm, calm_memory) = p99("calm").await;
    let within = Target::Within {
        times: 2.0,
        of: calm,
    };
    // Fills every window at once, and then goes on at the pace of a very fast model.
    let burst = Step::tokens(100_000, None)
        .calling(Step::exec("true"))
        .gate("stall");
    let endless = script([burst, Step::tokens(100_000, Some(1000))]);

    rig.run("unwatched", &project, "sandbox", "hello").await;
    let request = WatchRequest {
        session: "unwatched".into(),
        cursor: rig.send("unwatched", &endless).await.cursor,
    };
    let _never_read = rig.sessions().watch(request).await.expect("a watch");
    rig.model.open_gate("stall");
    report.row(
        "p99_beside_stalled_watcher",
        p99("watcher").await.0,
        "ms",
        within,
    );
    rig.cli(["cancel", "unwatched"]).await.ok();

    rig.create(
        "stopped",
        &project,
        "sandbox",
        &script([Step::tokens(100_000, Some(1000)).gate("stop")]),
    )
    .await;
    rig.model.reached("stop").await;
    rig.workers()
        .last()
        .expect("the newest worker")
        .signal(Signal::STOP);
    rig.model.open_gate("stop");
    report.row(
        "p99_beside_stalled_worker",
        p99("worker").await.0,
        "ms",
        within,
    );
    rig.cli(["cancel", "stopped"]).await.ok();

    let flood = Step::tool("exec", json!({ "command": "yes", "timeout_secs": 60 }));
    rig.create("flood", &project, "sandbox", &script([flood]))
        .await;
    rig.wait_for("flood", "the command runs", |view| view.last_entry >= 2)
        .await;
    let (flooded, flooded_memory) = p99("flood").await;
    assert!(
        rig.tool_results("flood").await.is_empty(),
        "the flood ended early"
    );
    report.row("p99_beside_flood", flooded, "ms", within);
    report.row(
        "memory_beside_all_three",
        flooded_memory,
        "MiB",
        Target::Within {
            times: 2.0,
            of: calm_memory,
        },
    );
}
