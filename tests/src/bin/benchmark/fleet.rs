//! Many real sandboxes on one Gateway.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream};
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use tokio::time::sleep;

use crate::{
    probe::{cpu_seconds, memory, timed, turn},
    report::{Report, Target, median, quantile},
};

const IDLE: Duration = Duration::from_secs(15);
const SECONDS: usize = 15;

pub async fn measure(report: &mut Report, workers: usize) {
    let rig = &Rig::new().await;
    rig.configure(&format!("limits.max_workers = {workers}"));
    rig.model.forget_bodies();
    rig.serve().await;
    let (project, names) = (&rig.git_project("app"), Vec::from_iter((0..workers).map(|index| format!("s{index}"))));
    let (gateway, empty) = (rig.gateway().pid(), memory(rig.gateway().pid()));
    let create = |name| async move { drop(rig.run(name, project, "sandbox", "hello").await) };
    let took = timed(stream::iter(names.iter().map(String::as_str)).for_each_concurrent(8, create)).await;
    report.row("fleet_dispatch", workers as f64 * 1000.0 / took, "boxes/s", Target::None);

    let before = cpu_seconds(gateway);
    sleep(IDLE).await;
    report.row(
        "fleet_idle_cpu",
        (cpu_seconds(gateway) - before) * 100.0 / IDLE.as_secs_f64(),
        "% core",
        Target::AtMost(2.0),
    );

    // Starts are spread over a second, as real sessions' steps are. The last reply waits, so no checkpoint is timed.
    let prompt = &script([
        Step::tokens(100, Some(100)).calling(Step::exec("true")).times(SECONDS),
        Step::say("done").gate("end"),
    ]);
    let work = join_all(names.iter().enumerate().map(|(index, name)| async move {
        sleep(Duration::from_secs(1).mul_f64(index as f64 / workers as f64)).await;
        turn(rig, name, prompt).await
    }));
    let weigh = async {
        sleep(Duration::from_secs(SECONDS as u64 - 2)).await;
        let busy = memory(gateway);
        rig.model.reached_times("end", workers).await;
        rig.model.open_gate("end");
        busy
    };
    let (turns, busy) = tokio::join!(work, weigh);
    let delays: Vec<_> = turns.iter().flat_map(|turn| turn.delays()).collect();
    assert_eq!(delays.len(), workers * SECONDS * 100, "a token was lost");
    report.row("fleet_token_p50", median(delays.clone()), "ms", Target::None);
    report.row("fleet_token_p99", quantile(delays, 0.99), "ms", Target::AtMost(25.0));
    report.row("fleet_memory_a_worker", (busy - empty) / workers as f64, "MiB", Target::AtMost(1.0));

    rig.restart().await;
    let adopted = timed(join_all(names.iter().map(|name| turn(rig, name, "hello")))).await;
    assert_eq!(rig.boxes().await.len(), workers, "a box was replaced");
    report.row("fleet_turn_each_after_restart", adopted, "ms", Target::None);
}
