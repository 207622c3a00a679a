//! A loop's open stream: orders go out on it, and reports come back.

use std::sync::Arc;

use gateway_domain::{
    Refused,
    placement::{Caller, MoveStep, PlacementEvent},
    session::LoopStop,
};
use outrigger_protocol::worker::{self, StreamKind, order::Order, terminal::Reason};
use parking_lot::Mutex;

use crate::{Error, Session, orders::OrderLog};

const MAX_ERROR_CHARS: usize = 1000;

/// A loop that is connected. It counts as attached until this is dropped.
pub struct AttachedLoop {
    session: Arc<Session>,
    caller: Caller,
    orders: Mutex<OrderLog>,
}

impl Session {
    /// Opens a loop's order stream. `running` is the run that the loop says it has, from its Resume.
    pub fn attach(
        self: &Arc<Self>,
        caller: Caller,
        running: Option<&worker::Scope>,
    ) -> Result<AttachedLoop, Error> {
        let run = match running {
            Some(_) => Some(self.scope(running, StreamKind::Unspecified)?),
            None => None,
        };

        self.attached.send_modify(|attached| attached.push(caller));
        Ok(AttachedLoop {
            session: self.clone(),
            caller,
            orders: Mutex::new(OrderLog::new(run)),
        })
    }

    /// Waits until this loop has an order stream open.
    pub async fn attached(&self, caller: Caller) {
        let mut loops = self.attached.subscribe();
        loops.wait_for(|loops| loops.contains(&caller)).await.ok();
    }

    /// Waits until this loop has no order stream open.
    pub async fn detached(&self, caller: Caller) {
        let mut loops = self.attached.subscribe();
        loops.wait_for(|loops| !loops.contains(&caller)).await.ok();
    }
}

impl AttachedLoop {
    /// Waits for the next order. Safe to cancel.
    pub async fn next_order(&self) -> worker::Order {
        let session = &self.session;
        let order = session
            .until(|state| self.orders.lock().next(session, self.caller, state))
            .await;
        worker::Order { order: Some(order) }
    }

    /// Stores a loop's report that it has stopped, and gives the acknowledgement. A report about a
    /// run that has ended changes nothing.
    pub async fn terminal(&self, terminal: worker::Terminal) -> Result<worker::Order, Error> {
        let session = &self.session;
        let scope = session.scope(terminal.scope.as_ref(), StreamKind::Unspecified)?;
        let why = why_stopped(&terminal)?;

        let stored = session.change("turn.terminal", |draft| {
            draft.stopped(self.caller, &scope, why)
        });
        match stored.await {
            Ok(()) | Err(Error::Refused(Refused::Fenced)) => Ok(worker::Order {
                order: terminal.scope.map(Order::TerminalAck),
            }),
            Err(error) => Err(error),
        }
    }

    /// Takes the loop's answer to Close, which completes that step of the move.
    pub async fn closed(&self, closed: worker::Closed) -> Result<(), Error> {
        let Some(generation) = self.orders.lock().closing_for() else {
            return Err(Refused::NotNow("Close was not ordered".into()).into());
        };
        let step = MoveStep::EndProcesses;

        let stored = self.session.change("move.end_processes", |draft| {
            draft.processes_ended(&closed.ended_processes);
            // The step may have run out of time, or the move been given up. The processes ended all
            // the same, so the refusal is ignored.
            draft.place(PlacementEvent::Done { generation, step }).ok();
            Ok(())
        });
        stored.await
    }
}

impl Drop for AttachedLoop {
    fn drop(&mut self) {
        // A loop that has reconnected is in the list twice for a moment, so only one goes.
        self.session.attached.send_modify(|attached| {
            if let Some(index) = attached.iter().position(|caller| *caller == self.caller) {
                attached.swap_remove(index);
            }
        });
    }
}

fn why_stopped(terminal: &worker::Terminal) -> Result<LoopStop, Refused> {
    match terminal.reason() {
        Reason::Unspecified => Err(Refused::Invalid("a terminal report has no reason".into())),
        Reason::Cancelled | Reason::Drained => Ok(LoopStop::AsOrdered),
        Reason::Ended => Ok(LoopStop::Failed(
            "it stopped before the turn was over".into(),
        )),
        Reason::Failed => {
            let error = gateway_text::one_line(&terminal.error, MAX_ERROR_CHARS);
            Ok(LoopStop::Failed(error))
        }
    }
}
