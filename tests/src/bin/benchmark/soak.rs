//! Sessions that come, work, move and go for a long time, which must leave nothing behind in the Gateway.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use tokio::time::sleep;

use crate::{
    probe::{follow, memory, move_to, turn},
    report::{Report, Target, medians},
};

/// Sessions at a time.
const LANES: usize = 4;

pub async fn measure(report: &mut Report, minutes: u64) {
    let rig = &Rig::new().await;
    rig.configure("gateway = { local_exec = 'allow', metrics = '127.0.0.1:0' }\nprofiles.sandbox.idle_stop = '2s'");
    rig.model.forget_bodies();
    rig.serve().await;
    let project = &rig.git_project("app");
    let gateway = rig.gateway().pid();
    let began = Instant::now();
    let prompt = &script([
        Step::tokens(50, Some(50))
            .calling(Step::exec("date >> log"))
            .times(2),
        Step::say("done"),
    ]);
    let life = async |name: String| {
        follow(rig, rig.create(&name, project, "sandbox", prompt).await).await;
        for to in ["local", "sandbox"] {
            move_to(rig, &name, to).await;
            turn(rig, &name, prompt).await;
        }
        rig.cli(["sessions", "delete", &name, "--discard"])
            .await
            .ok();
    };
    let mut samples = Vec::new();
    while began.elapsed() < Duration::from_mins(minutes) {
        join_all((0..LANES).map(|lane| life(format!("s{}-{lane}", samples.len())))).await;
        rig.nothing_is_left().await;
        sleep(Duration::from_millis(500)).await;
        let page = rig.metrics().await;
        let tasks = page
            .lines()
            .find_map(|line| line.strip_prefix("outrigger_tasks ")?.parse().ok());
        let descriptors = fs::read_dir(format!("/proc/{gateway}/fd"))
            .expect("the Gateway runs")
            .count();
        samples.push([
            memory(gateway),
            descriptors as f64,
            tasks.expect("the count of tasks"),
        ]);
    }
    report.row(
        "soak_sessions",
        (samples.len() * LANES) as f64,
        "sessions",
        Target::None,
    );
    // The first fifth fills caches and pools.
    let fifth = samples.len().div_ceil(5);
    let early = medians(&samples[fifth..2 * fifth]);
    let late = medians(&samples[samples.len() - fifth..]);
    for (column, (key, unit)) in [
        ("memory", "MiB"),
        ("descriptors", "files"),
        ("tasks", "tasks"),
    ]
    .iter()
    .enumerate()
    {
        report.row(
            &format!("soak_{key}"),
            late[column],
            unit,
            Target::Within {
                times: 1.1,
                of: early[column],
            },
        );
    }
}
