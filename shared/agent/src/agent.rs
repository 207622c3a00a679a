//! Follows the Gateway's orders.
//!
//! One run is active at a time. Each run gets exactly one Terminal report in each epoch.

use std::{collections::VecDeque, future::pending, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use outrigger_protocol::worker::{Closed, Order, Report, Scope, StartTurn, order, report};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    backend::Backend,
    run,
    run_end::RunEnd,
    stop::{StopLevel, StopSignal},
    tools::Toolbox,
    workplace::Workplace,
};

/// The Gateway repeats orders only for its current run, so a repeat is never this many runs behind.
const REMEMBERED_RUNS: usize = 256;

/// The agent loop of one session, with the commands that its tools have started.
pub struct Agent {
    backend: Arc<dyn Backend>,
    toolbox: Toolbox,
    /// The run in progress.
    running: Mutex<Option<Scope>>,
    /// The runs that an order has named, newest first.
    known_runs: Mutex<VecDeque<Scope>>,
}

impl Agent {
    /// Makes an idle loop. It does no I/O until [`Self::serve`] is given an order.
    pub fn new(workplace: Workplace, backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            toolbox: Toolbox::new(workplace),
            running: Mutex::default(),
            known_runs: Mutex::default(),
        }
    }

    /// Follows the orders StartTurn, Cancel, Drain and Close, and reports Terminal and Closed.
    ///
    /// It returns after Close or when `orders` ends. By then every process that the tools started
    /// has ended. Dropping the future kills those processes.
    pub async fn serve(&self, mut orders: mpsc::Receiver<Order>, reports: mpsc::Sender<Report>) {
        let mut follower = OrderFollower {
            agent: self,
            reports,
            active: None,
        };
        let ending = follower.follow(&mut orders).await;

        follower.finish_active_run(StopLevel::Cancel).await;
        self.toolbox.mcp_servers.close();
        let ended_processes = self.toolbox.jobs.close().await;
        if ending == OrdersEnding::Close {
            let closed = report::Report::Closed(Closed { ended_processes });
            follower.report(closed).await;
        }
    }

    /// The run in progress. `None` between runs.
    pub fn running(&self) -> Option<Scope> {
        self.running.lock().clone()
    }

    /// How many commands still have a process although their call has returned. It may block to
    /// scan the machine's processes.
    pub fn background_processes(&self) -> usize {
        self.toolbox.jobs.count_active()
    }

    /// Remembers a run. Gives false if an earlier order had named it already.
    fn remember_run(&self, scope: &Scope) -> bool {
        let mut known_runs = self.known_runs.lock();
        if known_runs.iter().any(|known| known.same_run(scope)) {
            return false;
        }
        known_runs.truncate(REMEMBERED_RUNS - 1);
        known_runs.push_front(scope.clone());
        true
    }
}

/// Why no more orders are followed.
#[derive(PartialEq)]
enum OrdersEnding {
    /// The Gateway ordered Close, and waits for a Closed report.
    Close,
    SenderDropped,
}

struct ActiveRun<'a> {
    scope: Scope,
    signal: StopSignal,
    steps: BoxFuture<'a, RunEnd>,
}

/// The state of one call of [`Agent::serve`]. Dropping it kills what the tools started.
struct OrderFollower<'a> {
    agent: &'a Agent,
    reports: mpsc::Sender<Report>,
    active: Option<ActiveRun<'a>>,
}

impl OrderFollower<'_> {
    async fn follow(&mut self, orders: &mut mpsc::Receiver<Order>) -> OrdersEnding {
        loop {
            let received = tokio::select! {
                // Orders come first, so that a Cancel that is queued behind its StartTurn prevents
                // the first model call.
                biased;
                received = orders.recv() => received,
                end = self.drive_active_run() => {
                    self.report_run_end(end).await;
                    continue;
                }
            };
            let Some(Order { order }) = received else {
                return OrdersEnding::SenderDropped;
            };

            match order {
                Some(order::Order::StartTurn(start)) => self.start(start).await,
                Some(order::Order::Cancel(scope)) => {
                    self.stop(scope, StopLevel::Cancel, RunEnd::Cancelled).await;
                }
                Some(order::Order::Drain(scope)) => {
                    self.stop(scope, StopLevel::Drain, RunEnd::Drained).await;
                }
                Some(order::Order::Close(_)) => return OrdersEnding::Close,
                // These orders are for the transport.
                Some(order::Order::Credit(_) | order::Order::TerminalAck(_)) | None => {}
            }
        }
    }

    /// Starts a run in place of the active one, unless the order is a repeat.
    async fn start(&mut self, start: StartTurn) {
        let agent = self.agent;
        let Some(scope) = start.scope.clone() else {
            return;
        };
        if !agent.remember_run(&scope) {
            return;
        }
        self.finish_active_run(StopLevel::Abandon).await;

        let signal = StopSignal::default();
        let steps = run::run(
            &*agent.backend,
            &agent.toolbox,
            scope.clone(),
            start,
            signal.clone(),
        );
        *agent.running.lock() = Some(scope.clone());
        self.active = Some(ActiveRun {
            scope,
            signal,
            steps: steps.boxed(),
        });
    }

    async fn stop(&mut self, scope: Scope, level: StopLevel, end_if_unstarted: RunEnd) {
        if let Some(active) = &self.active
            && active.scope.same_run(&scope)
        {
            active.signal.raise(level);
        } else if self.agent.remember_run(&scope) {
            // The run's StartTurn was lost with a connection. The Gateway still waits for a
            // Terminal.
            self.report(end_if_unstarted.into_terminal(scope)).await;
        }
    }

    /// Stops the active run, if there is one, and waits for it to end.
    async fn finish_active_run(&mut self, level: StopLevel) {
        if let Some(active) = &self.active {
            active.signal.raise(level);
            let end = self.drive_active_run().await;
            self.report_run_end(end).await;
        }
    }

    /// Takes the active run's steps until it ends. With no active run, this never resolves.
    async fn drive_active_run(&mut self) -> RunEnd {
        match &mut self.active {
            Some(active) => active.steps.as_mut().await,
            None => pending().await,
        }
    }

    async fn report_run_end(&mut self, end: RunEnd) {
        *self.agent.running.lock() = None;
        if let Some(ActiveRun { scope, .. }) = self.active.take() {
            self.report(end.into_terminal(scope)).await;
        }
    }

    async fn report(&mut self, report: report::Report) {
        let report = Report {
            report: Some(report),
        };
        self.reports.send(report).await.ok();
    }
}

impl Drop for OrderFollower<'_> {
    fn drop(&mut self) {
        *self.agent.running.lock() = None;
        self.agent.toolbox.mcp_servers.close();
        self.agent.toolbox.jobs.kill_all();
    }
}
