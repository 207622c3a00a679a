//! The worker's end of `Attach`. Orders come in; reports, heartbeats, grants and spans go out.
//!
//! What the agent reports is kept here across links, and sent again on each new link until the
//! Gateway has it.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use outrigger_agent::Agent;
use outrigger_protocol::worker::{
    Closed, Heartbeat, Order, Report, Resume, Span, Spans, Terminal, order, report,
    worker_service_client::WorkerServiceClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::link::AdmittedLink;

/// How many unacknowledged Terminal reports are kept. A later run makes an earlier run's report
/// moot, so the oldest is dropped first.
const MAX_TERMINALS: usize = 16;
/// Enough for a new stream's first reports, which are queued before anything reads them.
const OUTGOING_QUEUE_LEN: usize = MAX_TERMINALS + 16;

// These limits keep each report under the size that the Gateway takes.
const MAX_SPANS: usize = 64;
const MAX_COMMANDS: usize = 100;
const MAX_COMMAND_BYTES: usize = 500;
const MAX_ERROR_BYTES: usize = 4 << 10;

/// Joins the agent to one `Attach` stream after another.
pub struct AttachClient {
    agent: Arc<Agent>,
    orders_to_agent: mpsc::Sender<Order>,
    reports_from_agent: mpsc::Receiver<Report>,
    spans: mpsc::Receiver<Span>,
    /// The Terminal reports that the Gateway has not acknowledged, oldest first.
    terminals: VecDeque<Terminal>,
    /// The agent's last report, once it has made it.
    closed: Option<Closed>,
    is_finished: bool,
}

impl AttachClient {
    pub fn new(
        agent: Arc<Agent>,
        orders_to_agent: mpsc::Sender<Order>,
        reports_from_agent: mpsc::Receiver<Report>,
        spans: mpsc::Receiver<Span>,
    ) -> Self {
        Self {
            agent,
            orders_to_agent,
            reports_from_agent,
            spans,
            terminals: VecDeque::new(),
            closed: None,
            is_finished: false,
        }
    }

    /// Whether the agent has ended, and the Gateway has all that it reported.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Runs one stream, until it breaks or [`Self::is_finished`]. Dropping the future loses no
    /// report.
    pub async fn run(&mut self, link: &AdmittedLink) -> Result<(), Status> {
        let (outgoing, stream) = mpsc::channel(OUTGOING_QUEUE_LEN);
        for report in self.opening_reports() {
            send(&outgoing, report).await;
        }
        let mut client = WorkerServiceClient::new(link.channel.clone());
        let request = link.request(ReceiverStream::new(stream));
        let mut orders = client.attach(request).await?.into_inner();

        let mut heartbeats = heartbeat_timer(link.terms.heartbeat_interval_ms);
        let mut spans = Vec::new();
        loop {
            let report = tokio::select! {
                order = orders.message() => {
                    let Some(order) = order? else {
                        return Err(Status::unavailable("the Gateway ended the stream"));
                    };
                    self.take_order(order, link).await;
                    continue;
                }
                report = self.reports_from_agent.recv() => match report {
                    Some(Report { report: Some(report) }) => self.shorten_and_keep(report),
                    Some(Report { report: None }) => continue,
                    // The agent has ended.
                    None => break,
                },
                grant = link.credit.next_grant() => report::Report::Credit(grant),
                _ = heartbeats.tick() => report::Report::Heartbeat(Heartbeat {}),
                1.. = self.spans.recv_many(&mut spans, MAX_SPANS), if link.terms.trace => {
                    report::Report::Spans(Spans { spans: mem::take(&mut spans) })
                }
            };
            send(&outgoing, report).await;
        }

        // The Gateway ends its side of the stream once it has taken all of this side.
        drop(outgoing);
        while orders.message().await?.is_some() {}
        self.is_finished = true;
        Ok(())
    }

    /// What a new stream starts with: the run in progress, and all that may have been lost.
    fn opening_reports(&self) -> Vec<report::Report> {
        let running = self.agent.running();
        let mut reports = vec![report::Report::Resume(Resume { running })];
        reports.extend(self.terminals.iter().cloned().map(report::Report::Terminal));
        reports.extend(self.closed.clone().map(report::Report::Closed));
        reports
    }

    /// Follows an order that is for the transport, and passes any other to the agent.
    async fn take_order(&mut self, order: Order, link: &AdmittedLink) {
        match &order.order {
            Some(order::Order::Credit(grant)) => link.credit.accept(*grant),
            Some(order::Order::TerminalAck(acknowledged)) => {
                self.terminals.retain(|terminal| {
                    let run = terminal.scope.as_ref();
                    run.is_some_and(|run| !run.same_run(acknowledged))
                });
            }
            Some(_) => {
                self.orders_to_agent.send(order).await.ok();
            }
            None => {}
        }
    }

    /// Cuts a report down to size, and keeps a copy to send again on the next stream.
    fn shorten_and_keep(&mut self, mut report: report::Report) -> report::Report {
        match &mut report {
            report::Report::Terminal(terminal) => {
                truncate(&mut terminal.error, MAX_ERROR_BYTES);
                if self.terminals.len() == MAX_TERMINALS {
                    self.terminals.pop_front();
                }
                self.terminals.push_back(terminal.clone());
            }
            report::Report::Closed(closed) => {
                let commands = mem::take(&mut closed.ended_processes);
                closed.ended_processes = shorten_command_list(commands);
                self.closed = Some(closed.clone());
            }
            _ => {}
        }
        report
    }
}

/// Cuts a list of commands to fit in one message.
pub fn shorten_command_list(mut commands: Vec<String>) -> Vec<String> {
    commands.truncate(MAX_COMMANDS);
    for command in &mut commands {
        truncate(command, MAX_COMMAND_BYTES);
    }
    commands
}

/// A failure is ignored here, because a broken stream also fails the next read of an order.
async fn send(outgoing: &mpsc::Sender<Report>, report: report::Report) {
    let report = Report {
        report: Some(report),
    };
    outgoing.send(report).await.ok();
}

fn heartbeat_timer(interval_ms: u64) -> Interval {
    let period = Duration::from_millis(interval_ms.max(1));
    let mut timer = interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

fn truncate(text: &mut String, max_bytes: usize) {
    text.truncate(text.floor_char_boundary(max_bytes));
}
