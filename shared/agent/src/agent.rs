//! Following the Gateway's orders. One run is active at a time, and each run and epoch gets exactly one Terminal.

use std::{collections::VecDeque, future::pending, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use outrigger_protocol::worker::{Closed, Order, Report, Scope, StartTurn, order, report};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    Backend, Workplace,
    ledger::End,
    run,
    stop::{Stop, StopSignal},
    tools::Tools,
};

/// The Gateway repeats orders only for its current run, so a repeat is never this far behind.
const REMEMBERED_RUNS: usize = 256;

pub struct Agent {
    backend: Arc<dyn Backend>,
    tools: Tools,
    running: Mutex<Option<Scope>>,
    seen: Mutex<VecDeque<Scope>>,
}

struct Active<'a> {
    scope: Scope,
    signal: StopSignal,
    steps: BoxFuture<'a, End>,
}

/// One call of `serve`. Dropping it half way kills what the tools started.
struct Serving<'a> {
    agent: &'a Agent,
    reports: mpsc::Sender<Report>,
    active: Option<Active<'a>>,
}

impl Agent {
    /// Does no I/O.
    pub fn new(place: Workplace, backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            tools: Tools::new(place),
            running: Mutex::default(),
            seen: Mutex::default(),
        }
    }

    /// Follows StartTurn, cancel, drain and Close, and reports Terminal and Closed. It returns after Close or when
    /// `orders` ends, in both cases with every process that the tools started ended.
    pub async fn serve(&self, mut orders: mpsc::Receiver<Order>, reports: mpsc::Sender<Report>) {
        let mut serving = Serving {
            agent: self,
            reports,
            active: None,
        };
        let asked_to_close = loop {
            let order = tokio::select! {
                // Orders first, so that a cancel queued behind its StartTurn prevents the first model call.
                biased;
                order = orders.recv() => order,
                end = serving.run_ends() => {
                    serving.ended(end).await;
                    continue;
                }
            };
            let Some(Order { order }) = order else {
                break false;
            };
            match order {
                Some(order::Order::StartTurn(start)) => serving.start(start).await,
                Some(order::Order::Cancel(scope)) => {
                    serving.stop(scope, Stop::Cancel, End::Cancelled).await
                }
                Some(order::Order::Drain(scope)) => {
                    serving.stop(scope, Stop::Drain, End::Drained).await
                }
                Some(order::Order::Close(_)) => break true,
                Some(order::Order::Credit(_) | order::Order::TerminalAck(_)) | None => {}
            }
        };
        serving.finish(Stop::Cancel).await;
        let ended_processes = self.tools.jobs.close().await;
        if asked_to_close {
            serving
                .report(report::Report::Closed(Closed { ended_processes }))
                .await;
        }
    }

    /// The run in progress.
    pub fn running(&self) -> Option<Scope> {
        self.running.lock().clone()
    }

    /// How many commands still have a process although their call has returned. It may scan `/proc`.
    pub fn background_processes(&self) -> usize {
        self.tools.jobs.count_active()
    }

    fn first_sight(&self, scope: &Scope) -> bool {
        let mut seen = self.seen.lock();
        if seen.iter().any(|earlier| earlier.same_run(scope)) {
            return false;
        }
        seen.truncate(REMEMBERED_RUNS - 1);
        seen.push_front(scope.clone());
        true
    }
}

impl Serving<'_> {
    async fn start(&mut self, start: StartTurn) {
        let agent = self.agent;
        let Some(scope) = start.scope.clone().filter(|scope| agent.first_sight(scope)) else {
            return;
        };
        self.finish(Stop::Abandon).await;
        let signal = StopSignal::default();
        let steps = run::run(
            &*agent.backend,
            &agent.tools,
            scope.clone(),
            start,
            signal.clone(),
        )
        .boxed();
        *agent.running.lock() = Some(scope.clone());
        self.active = Some(Active {
            scope,
            signal,
            steps,
        });
    }

    async fn stop(&mut self, scope: Scope, level: Stop, unstarted: End) {
        match &self.active {
            Some(active) if active.scope.same_run(&scope) => active.signal.raise(level),
            // Its StartTurn was lost with a connection. The Gateway waits for a Terminal all the same.
            _ if self.agent.first_sight(&scope) => self.report(unstarted.terminal(scope)).await,
            _ => {}
        }
    }

    /// Stops the active run, if there is one, and waits for it.
    async fn finish(&mut self, level: Stop) {
        if let Some(active) = &self.active {
            active.signal.raise(level);
            let end = self.run_ends().await;
            self.ended(end).await;
        }
    }

    async fn run_ends(&mut self) -> End {
        match &mut self.active {
            Some(active) => active.steps.as_mut().await,
            None => pending().await,
        }
    }

    async fn ended(&mut self, end: End) {
        *self.agent.running.lock() = None;
        if let Some(Active { scope, .. }) = self.active.take() {
            self.report(end.terminal(scope)).await;
        }
    }

    async fn report(&mut self, report: report::Report) {
        self.reports
            .send(Report {
                report: Some(report),
            })
            .await
            .ok();
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        *self.agent.running.lock() = None;
        self.agent.tools.jobs.kill_all();
    }
}
