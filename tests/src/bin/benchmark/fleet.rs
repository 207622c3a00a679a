//! Many real sandboxes on one Gateway.

use std::{os::unix::process::CommandExt, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use rustix::process::getpgrp;
use tokio::time::sleep;

use crate::{
    probe::{cpu_seconds, memory, timed, turn},
    report::{Report, Target, median, quantile},
};

const IDLE: Duration = Duration::from_secs(15);
const STREAMING: Duration = Duration::from_secs(15);

/// What each session does while it is timed.
#[derive(Clone, Copy)]
pub struct Load {
    tokens_a_second: u32,
    /// One after each second's tokens. Otherwise there is one long reply.
    calls_tools: bool,
    spread: Duration,
}

impl Load {
    pub const WORKING: Self = Self {
        tokens_a_second: 100,
        calls_tools: true,
        spread: Duration::from_secs(1),
    };
    pub const TALKING: Self = Self {
        tokens_a_second: 20,
        calls_tools: false,
        spread: Duration::from_secs(5),
    };
}

/// Sessions that each have a box and have had a turn.
pub struct Fleet {
    pub rig: Rig,
    names: Vec<String>,
}

impl Fleet {
    pub async fn empty(workers: usize) -> Self {
        let rig = Rig::new().await;
        rig.configure(&format!(
            "limits.max_workers = {workers}\nmodels.lab.context_window = 4000000"
        ));
        rig.model.forget_bodies();
        // Linux shares the processors between login sessions, and a real Gateway does not share its own with its model.
        let serve = rig.command(["serve"]);
        let mut alone = rig.scratch.command("setsid");
        alone
            .arg(serve.get_program())
            .args(serve.get_args())
            .process_group(getpgrp().as_raw_pid());
        rig.serve_with(alone).await.expect("the Gateway starts");
        Self {
            rig,
            names: Vec::new(),
        }
    }

    pub async fn fill(&mut self, sessions: usize) {
        self.names = (0..sessions).map(|index| format!("s{index}")).collect();
        let rig = &self.rig;
        let project = &self.rig.git_project("app");
        let create = |name| async move { drop(rig.run(name, project, "sandbox", "hello").await) };
        stream::iter(self.names.iter().map(String::as_str))
            .for_each_concurrent(8, create)
            .await;
    }

    /// Has every session stream. Gives each token's delay to its watcher, and the
    /// Gateway's memory with every session in its last model call. `gate` must be new.
    pub async fn stream(&self, load: Load, gate: &str) -> (Vec<f64>, f64) {
        let rig = &self.rig;
        let count = self.names.len();
        let rate = load.tokens_a_second;
        let seconds = STREAMING.as_secs() as usize;
        // The last reply waits, so no checkpoint is timed.
        let prompt = &if load.calls_tools {
            let step = Step::tokens(rate as usize, Some(rate)).calling(Step::exec("true"));
            script([step.times(seconds), Step::say("done").gate(gate)])
        } else {
            script([Step::tokens(rate as usize * seconds, Some(rate)).gate_midway(gate)])
        };
        let work = join_all(
            self.names
                .iter()
                .enumerate()
                .map(|(index, name)| async move {
                    // Starts are spread out, as real sessions' steps are.
                    sleep(load.spread.mul_f64(index as f64 / count as f64)).await;
                    turn(rig, name, prompt).await
                }),
        );
        let weigh = async {
            sleep(STREAMING).await;
            rig.model.reached_times(gate, count).await;
            // Reading this stalls the process that is weighed, so it waits until no token is being timed.
            let busy = memory(rig.gateway().pid());
            rig.model.open_gate(gate);
            busy
        };
        let (turns, busy) = tokio::join!(work, weigh);
        let delays: Vec<_> = turns.iter().flat_map(|turn| turn.delays()).collect();
        assert_eq!(
            delays.len(),
            count * seconds * rate as usize,
            "a token was lost"
        );
        (delays, busy)
    }
}

pub async fn measure(report: &mut Report, workers: usize, load: Load) {
    let mut row = |key: &str, value, unit, target| {
        report.row(&format!("fleet{workers}_{key}"), value, unit, target)
    };
    let mut fleet = Fleet::empty(workers).await;
    let gateway = fleet.rig.gateway().pid();
    let empty = memory(gateway);
    row(
        "dispatch",
        workers as f64 * 1000.0 / timed(fleet.fill(workers)).await,
        "boxes/s",
        Target::None,
    );

    let before = cpu_seconds(gateway);
    sleep(IDLE).await;
    let idle = (cpu_seconds(gateway) - before) * 100.0 / IDLE.as_secs_f64();
    row(
        "idle_cpu",
        idle,
        "% core",
        Target::AtMost(workers as f64 / 100.0),
    );

    let (delays, busy) = fleet.stream(load, "end").await;
    row("token_p50", median(delays.clone()), "ms", Target::None);
    row(
        "token_p99",
        quantile(delays, 0.99),
        "ms",
        Target::AtMost(25.0),
    );
    row(
        "memory_a_worker",
        (busy - empty) / workers as f64,
        "MiB",
        Target::AtMost(1.0),
    );

    let Fleet { rig, names } = &fleet;
    rig.restart().await;
    let turns = stream::iter(names)
        .for_each_concurrent(64, async |name| drop(turn(rig, name, "hello").await));
    row(
        "turn_each_after_restart",
        timed(turns).await,
        "ms",
        Target::None,
    );
    let alive = rig
        .boxes()
        .await
        .into_iter()
        .filter(|found| found.state == "attached")
        .count();
    assert_eq!(
        (alive, rig.workers().len()),
        (workers, workers),
        "a box or a worker was replaced"
    );
}
