//! The Gateway's end of `Attach`, the stream on which a worker gets orders and sends reports.

use std::{pin::pin, sync::Arc, time::Duration};

use gateway_session::{Caller, Session};
use outrigger_protocol::{
    credit::CreditAccounts,
    worker::{Order, Report, Resume, order, report},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tonic::{Status, Streaming};

use super::spans::WorkerSpans;

/// Serves one `Attach` call.
pub struct AttachHandler {
    pub session: Arc<Session>,
    pub caller: Caller,
    /// The credit accounts of the worker's other streams, whose grants travel on this one.
    pub ledger: Arc<CreditAccounts>,
    /// How long the worker may be silent, and how long it may leave an order unread.
    pub deadline: Duration,
    pub orders: mpsc::Sender<Order>,
}

impl AttachHandler {
    /// Passes orders and reports until the stream ends. The worker counts as attached for exactly
    /// as long as this runs.
    pub async fn run(self, mut reports: Streaming<Report>) -> Result<(), Status> {
        let resume = self.read_resume(&mut reports).await?;
        let attachment = self.session.attach(self.caller, resume.running.as_ref())?;
        let mut spans = WorkerSpans::default();
        let mut silence = pin!(sleep(self.deadline));

        loop {
            // Orders come first, so that a flood of reports cannot delay a cancel. It also means
            // that a worker which repeats `Closed` on a new stream has been sent its `Close` again
            // first. The deadline comes last, so that if the Gateway itself was held up, it reads
            // what arrived meanwhile before it judges the worker silent.
            let report = tokio::select! {
                biased;
                order = attachment.next_order() => {
                    if let Some(order::Order::StartTurn(start)) = &order.order {
                        spans.start_turn(&start.traceparent);
                    }
                    self.send(order).await?;
                    continue;
                }
                grant = self.ledger.next_grant() => {
                    self.send(Order { order: Some(order::Order::Credit(grant)) }).await?;
                    continue;
                }
                report = reports.message() => report?,
                () = &mut silence => return Err(self.silence_error()),
            };
            let Some(Report { report }) = report else {
                return Ok(());
            };

            match report {
                Some(report::Report::Heartbeat(_)) => {}
                Some(report::Report::Credit(grant)) => self.ledger.accept(grant),
                Some(report::Report::Terminal(terminal)) => {
                    let answer = attachment.terminal(terminal).await?;
                    self.send(answer).await?;
                }
                Some(report::Report::Closed(closed)) => attachment.closed(closed).await?,
                Some(report::Report::Spans(reported)) => spans.export(reported)?,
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

    /// Reads the first report, in which the worker says what it is running.
    async fn read_resume(&self, reports: &mut Streaming<Report>) -> Result<Resume, Status> {
        let Ok(first) = timeout(self.deadline, reports.message()).await else {
            return Err(self.silence_error());
        };
        match first?.and_then(|first| first.report) {
            Some(report::Report::Resume(resume)) => Ok(resume),
            _ => Err(Status::invalid_argument("the first report must be Resume")),
        }
    }

    async fn send(&self, order: Order) -> Result<(), Status> {
        self.orders
            .send_timeout(order, self.deadline)
            .await
            .map_err(|_| self.silence_error())
    }

    fn silence_error(&self) -> Status {
        let deadline = humantime::format_duration(self.deadline);
        Status::deadline_exceeded(format!(
            "the worker was silent for {deadline} (timing.heartbeat_deadline)"
        ))
    }
}
