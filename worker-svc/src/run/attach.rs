//! The worker's end of `Attach`: orders in, and reports, heartbeats, grants and spans out.
//!
//! What the agent reports is kept here across links, and sent again on each new one until the Gateway has it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use outrigger_agent::Agent;
use outrigger_protocol::worker::{
    Closed, Heartbeat, Order, Report, Resume, Span, Spans, Terminal, order, report,
    worker_service_client::WorkerServiceClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::link::Link;

/// Unacknowledged terminal reports. A later run makes an earlier one's moot, so the oldest goes first.
const MAX_TERMINALS: usize = 16;
/// Holds a new stream's first reports, which are queued before anything reads them.
const REPORT_QUEUE: usize = MAX_TERMINALS + 16;
const MAX_SPANS: usize = 64;
/// These keep a report under the size that the Gateway takes.
const MAX_COMMANDS: usize = 100;
const MAX_COMMAND_BYTES: usize = 500;
const MAX_ERROR_BYTES: usize = 4 << 10;

pub struct Attachment {
    agent: Arc<Agent>,
    orders: mpsc::Sender<Order>,
    reports: mpsc::Receiver<Report>,
    spans: mpsc::Receiver<Span>,
    terminals: VecDeque<Terminal>,
    closed: Option<Closed>,
    finished: bool,
}

impl Attachment {
    pub fn new(
        agent: Arc<Agent>,
        orders: mpsc::Sender<Order>,
        reports: mpsc::Receiver<Report>,
        spans: mpsc::Receiver<Span>,
    ) -> Self {
        Self {
            agent,
            orders,
            reports,
            spans,
            terminals: VecDeque::new(),
            closed: None,
            finished: false,
        }
    }

    /// Whether the agent has ended and the Gateway has all that it said.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Runs one stream. `Ok` means finished. Dropping the future loses no report.
    pub async fn run(&mut self, link: &Link) -> Result<(), Status> {
        let (out, stream) = mpsc::channel(REPORT_QUEUE);
        send(
            &out,
            report::Report::Resume(Resume {
                running: self.agent.running(),
            }),
        )
        .await;
        let kept = self.terminals.iter().cloned().map(report::Report::Terminal);
        for report in kept.chain(self.closed.clone().map(report::Report::Closed)) {
            send(&out, report).await;
        }
        let mut client = WorkerServiceClient::new(link.channel.clone());
        let mut orders = client
            .attach(link.request(ReceiverStream::new(stream)))
            .await?
            .into_inner();
        let period = Duration::from_millis(link.terms.heartbeat_interval_ms.max(1));
        let mut heartbeats = interval_at(Instant::now() + period, period);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut spans = Vec::new();
        loop {
            let report = tokio::select! {
                order = orders.message() => {
                    self.follow(order?.ok_or_else(|| Status::unavailable("the Gateway ended the stream"))?, link).await;
                    continue;
                }
                report = self.reports.recv() => match report {
                    Some(Report { report: Some(report) }) => self.keep(report),
                    Some(_) => continue,
                    None => break,
                },
                grant = link.ledger.next_grant() => report::Report::Credit(grant),
                _ = heartbeats.tick() => report::Report::Heartbeat(Heartbeat {}),
                1.. = self.spans.recv_many(&mut spans, MAX_SPANS), if link.terms.trace => {
                    report::Report::Spans(Spans { spans: std::mem::take(&mut spans) })
                }
            };
            send(&out, report).await;
        }
        // The Gateway ends its side once it has taken everything before the end of ours.
        drop(out);
        while orders.message().await?.is_some() {}
        self.finished = true;
        Ok(())
    }

    async fn follow(&mut self, order: Order, link: &Link) {
        match &order.order {
            Some(order::Order::Credit(grant)) => link.ledger.accept(*grant),
            Some(order::Order::TerminalAck(run)) => {
                self.terminals.retain(|terminal| {
                    terminal
                        .scope
                        .as_ref()
                        .is_some_and(|kept| !kept.same_run(run))
                });
            }
            Some(_) => drop(self.orders.send(order).await),
            None => {}
        }
    }

    fn keep(&mut self, mut report: report::Report) -> report::Report {
        match &mut report {
            report::Report::Terminal(terminal) => {
                cut(&mut terminal.error, MAX_ERROR_BYTES);
                if self.terminals.len() == MAX_TERMINALS {
                    self.terminals.pop_front();
                }
                self.terminals.push_back(terminal.clone());
            }
            report::Report::Closed(closed) => {
                closed.ended_processes = abridge(std::mem::take(&mut closed.ended_processes));
                self.closed = Some(closed.clone());
            }
            _ => {}
        }
        report
    }
}

/// A stream that has broken shows it on the side of the orders.
async fn send(out: &mpsc::Sender<Report>, report: report::Report) {
    out.send(Report {
        report: Some(report),
    })
    .await
    .ok();
}

/// A list of commands, cut to fit in one message.
pub fn abridge(mut commands: Vec<String>) -> Vec<String> {
    commands.truncate(MAX_COMMANDS);
    commands
        .iter_mut()
        .for_each(|command| cut(command, MAX_COMMAND_BYTES));
    commands
}

fn cut(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
}
