//! The Gateway's end of `Attach`. The worker counts as attached for exactly as long as [`Attached::run`] lasts.

use std::{pin::pin, sync::Arc, time::Duration};

use outrigger_protocol::{
    credit::Ledger,
    worker::{Order, Report, order, report},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tonic::{Status, Streaming};

use super::spans::WorkerSpans;
use gateway_session::{Caller, Session};

pub struct AttachHandler {
    pub session: Arc<Session>,
    pub caller: Caller,
    pub ledger: Arc<Ledger>,
    /// The longest silence, and the longest that an order may go unread.
    pub deadline: Duration,
    pub orders: mpsc::Sender<Order>,
}

impl AttachHandler {
    pub async fn run(self, mut reports: Streaming<Report>) -> Result<(), Status> {
        let first = timeout(self.deadline, reports.message())
            .await
            .map_err(|_| self.silent())??;
        let Some(Report {
            report: Some(report::Report::Resume(resume)),
        }) = first
        else {
            return Err(Status::invalid_argument("the first report must be Resume"));
        };
        let attachment = self.session.attach(self.caller, resume.running.as_ref())?;
        let mut traces = WorkerSpans::default();
        let mut silence = pin!(sleep(self.deadline));
        loop {
            // Orders come first, so that a repeated Closed finds its Close, and a flood of reports delays no cancel.
            // The deadline comes last, so that a Gateway which was held up first reads what has arrived meanwhile.
            let report = tokio::select! {
                biased;
                order = attachment.next_order() => {
                    if let Some(order::Order::StartTurn(start)) = &order.order {
                        traces.expect(&start.traceparent);
                    }
                    self.send(order).await?;
                    continue;
                }
                grant = self.ledger.next_grant() => {
                    self.send(Order { order: Some(order::Order::Credit(grant)) }).await?;
                    continue;
                }
                report = reports.message() => report?,
                () = &mut silence => return Err(self.silent()),
            };
            let Some(Report { report }) = report else {
                return Ok(());
            };
            match report {
                Some(report::Report::Heartbeat(_)) => {}
                Some(report::Report::Credit(grant)) => self.ledger.accept(grant),
                Some(report::Report::Terminal(terminal)) => {
                    self.send(attachment.terminal(terminal).await?).await?
                }
                Some(report::Report::Closed(closed)) => attachment.closed(closed).await?,
                Some(report::Report::Spans(spans)) => traces.export(spans)?,
                Some(report::Report::Resume(_)) => {
                    return Err(Status::invalid_argument(
                        "only the first report may be Resume",
                    ));
                }
                None => {
                    return Err(Status::invalid_argument(
                        "a report has no kind that a worker may send",
                    ));
                }
            }
            silence.as_mut().reset(Instant::now() + self.deadline);
        }
    }

    async fn send(&self, order: Order) -> Result<(), Status> {
        self.orders
            .send_timeout(order, self.deadline)
            .await
            .map_err(|_| self.silent())
    }

    fn silent(&self) -> Status {
        let deadline = humantime::format_duration(self.deadline);
        Status::deadline_exceeded(format!(
            "the worker was silent for {deadline} (timing.heartbeat_deadline)"
        ))
    }
}
