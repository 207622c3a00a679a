//! The cost of a turn, on loopback and over a slow link.

use std::time::Duration;

use outrigger_tests::{
    model::{Step, now_micros, script},
    rig::{Link, Relay, Rig, Sshd},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    fixtures,
    probe::{follow, memory, millis, timed, turn},
    report::{Report, Target, median, medians},
};

const ROUND_TRIP_MS: f64 = 50.0;
/// Lets the previous measurement's tail end.
const SETTLE: Duration = Duration::from_millis(100);

pub async fn on_loopback(report: &mut Report, runs: u32) {
    let rig = Rig::serving().await;
    let mut starts = Vec::new();
    for _ in 0..9 {
        rig.stop().await;
        starts.push(timed(rig.serve()).await);
    }
    report.row(
        "gateway_start",
        median(starts),
        "ms",
        Target::RivalOver(100.0),
    );
    sleep(SETTLE).await;
    report.row(
        "gateway_memory_idle",
        memory(rig.gateway().pid()),
        "MiB",
        Target::RivalOver(30.0),
    );

    rig.run(
        "s",
        &fixtures::repository(&rig, "small", 10),
        "sandbox",
        "hello",
    )
    .await;
    let mut sends = Vec::new();
    for _ in 0..15 {
        sleep(SETTLE).await;
        let sent = now_micros();
        turn(&rig, "s", "hello").await;
        sends.push(millis(
            sent,
            rig.model.requests().last().expect("a request").arrived,
        ));
    }
    report.row(
        "message_to_model",
        median(sends),
        "ms",
        Target::RivalOver(200.0),
    );
    report.row(
        "step_exec",
        steps(&rig, "s", Step::exec("true")).await.0,
        "ms",
        Target::RivalOver(50.0),
    );
    let (whole, empty) = steps(&rig, "s", read()).await;
    report.row("step_read", whole, "ms", Target::RivalOver(50.0));
    report.row(
        "token_to_watcher",
        token_delay(&rig, "s").await,
        "ms",
        Target::RivalOver(20.0),
    );

    rig.send(
        "s",
        &script([Step::exec("true"), Step::say("ok").gate("memory")]),
    )
    .await;
    rig.model.reached("memory").await;
    let ours = rig
        .scratch
        .processes()
        .into_iter()
        .filter(|it| it.args.first().is_some_and(|it| it.ends_with("worker-svc")));
    report.row(
        "box_memory",
        ours.map(|process| memory(process.pid)).sum(),
        "MiB",
        Target::RivalOver(100.0),
    );
    rig.model.open_gate("memory");
    rig.completed("s").await;

    let mut rates = Vec::new();
    for _ in 0..runs {
        let tokens = turn(&rig, "s", &script([Step::tokens(5000, None)]))
            .await
            .tokens;
        assert_eq!(tokens.len(), 5000, "a token was lost");
        rates.push(5000.0 * 1000.0 / millis(tokens[0].0, tokens[4999].1));
    }
    report.row(
        "token_relay",
        median(rates),
        "tokens/s",
        Target::RivalTimes(50.0),
    );

    rig.stop().await;
    rig.configure("models.lab.context_window = 4000000");
    let back = timed(async {
        rig.serve().await;
        turn(&rig, "s", "hello").await;
    });
    report.row(
        "turn_after_gateway_restart",
        back.await,
        "ms",
        Target::AtMost(1000.0),
    );
    turn(
        &rig,
        "s",
        &script([Step::say(Step::FILLER).filled(1 << 20)]),
    )
    .await;
    report.row(
        "step_with_1mb_context",
        steps(&rig, "s", read()).await.1,
        "ms",
        Target::Within {
            times: 2.0,
            of: empty,
        },
    );
}

pub async fn over_a_slow_link(report: &mut Report, runs: u32) {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("far", relay.address.port()));
    // As a package installs it.
    let programs = rig.folder(rig.install("bin", &["gateway-svc", "worker-svc"]));
    programs.sh(
        "mkdir -p ../lib/outrigger && zstd -q -19 worker-svc -o ../lib/outrigger/worker-svc.zst",
    );
    rig.serve().await;
    let project = fixtures::repository(&rig, "small", 10);
    rig.run("first", &project, "far", "hello").await;
    report.row(
        "bundle_sent",
        relay.bytes_to_server() as f64 / 1e6,
        "MB",
        Target::RivalOver(10.0),
    );

    let mut links = Vec::new();
    for round_trip in [0.0, ROUND_TRIP_MS] {
        relay.delay(
            Duration::from_secs_f64(round_trip / 1000.0),
            (round_trip > 0.0).then_some(100_000_000),
        );
        let mut samples = Vec::new();
        for run in 0..runs {
            let name = format!("s{round_trip}-{run}");
            let began = now_micros();
            let active = follow(&rig, rig.create(&name, &project, "far", "hello").await)
                .await
                .active_at;
            samples.push([
                millis(began, active),
                steps(&rig, &name, read()).await.0,
                token_delay(&rig, &name).await,
            ]);
        }
        links.push(medians(&samples));
    }
    let extra = |column: usize| (links[1][column] - links[0][column]) / ROUND_TRIP_MS;
    report.row(
        "dispatch_over_link",
        extra(0),
        "RTT more",
        Target::AtMost(25.0),
    );
    report.row("step_over_link", extra(1), "RTT more", Target::AtMost(1.2));
    report.row(
        "token_to_watcher_over_link",
        links[1][2],
        "ms",
        Target::Within {
            times: 1.5,
            of: links[0][2],
        },
    );

    relay.delay(Duration::ZERO, None);
    relay.set(Link::Down);
    sleep(Duration::from_secs(2)).await;
    relay.set(Link::Up);
    report.row(
        "turn_after_link_break",
        timed(turn(&rig, "first", "hello")).await,
        "ms",
        Target::AtMost(1000.0),
    );
}

fn read() -> Step {
    Step::tool("read", json!({"path": fixtures::path(0), "limit": 1}))
}

/// From the end of a reply to the next request: until all of it has arrived, and until it has begun to.
pub async fn steps(rig: &Rig, session: &str, step: Step) -> (f64, f64) {
    let before = rig.model.request_count();
    turn(rig, session, &script([step.times(30), Step::say("done")])).await;
    assert!(
        rig.tool_results(session)
            .await
            .iter()
            .all(|result| result.outcome == "ok")
    );
    let gaps = rig.model.requests()[before..]
        .windows(2)
        .map(|pair| {
            let answered = pair[0].answered.expect("a reply");
            [
                millis(answered, pair[1].arrived),
                millis(answered, pair[1].began),
            ]
        })
        .collect::<Vec<_>>();
    medians(&gaps).into()
}

async fn token_delay(rig: &Rig, session: &str) -> f64 {
    median(
        turn(rig, session, &script([Step::tokens(100, Some(100))]))
            .await
            .delays(),
    )
}
