//! A loop's order stream. Orders are derived from the stored state, so a new stream repeats those that still apply.

use gateway_domain::Generation;
use std::{collections::VecDeque, sync::Arc};

use outrigger_protocol::worker::{self, StreamKind, order::Order, terminal::Reason};
use parking_lot::Mutex;

use super::{Caller, Error, Session};
use gateway_domain::{
    Refused,
    placement::{Event, Step},
    session::{Next, Scope, SessionState, Stopped},
};

const MAX_ERROR_CHARS: usize = 1000;

/// A loop that is connected. It counts as attached until this is dropped.
pub struct Attachment {
    session: Arc<Session>,
    caller: Caller,
    told: Mutex<Told>,
}

/// What this stream has said so far.
#[derive(Default)]
struct Told {
    run: Option<Scope>,
    cancel: bool,
    drain: bool,
    /// The move for which it was told to close.
    close: Option<Generation>,
    unsent: VecDeque<Order>,
}

impl Session {
    /// Opens the order stream. `running` is the run that the loop says it has, from its Resume.
    pub fn attach(
        self: &Arc<Self>,
        caller: Caller,
        running: Option<&worker::Scope>,
    ) -> Result<Attachment, Error> {
        let running = running
            .map(|scope| self.scope(Some(scope), StreamKind::Unspecified))
            .transpose()?;
        self.attached.send_modify(|attached| attached.push(caller));
        Ok(Attachment {
            session: self.clone(),
            caller,
            told: Mutex::new(Told {
                run: running,
                ..Told::default()
            }),
        })
    }

    /// Waits until this loop has an order stream open.
    pub async fn attached(&self, caller: Caller) {
        self.attached
            .subscribe()
            .wait_for(|attached| attached.contains(&caller))
            .await
            .ok();
    }

    /// Waits until it has none.
    pub async fn detached(&self, caller: Caller) {
        self.attached
            .subscribe()
            .wait_for(|attached| !attached.contains(&caller))
            .await
            .ok();
    }
}

impl Attachment {
    /// The next order. Safe to cancel.
    pub async fn next_order(&self) -> worker::Order {
        let order = self.session.until(|state| {
            let mut told = self.told.lock();
            if told.unsent.is_empty() {
                self.derive(&mut told, state);
            }
            told.unsent.pop_front()
        });
        worker::Order {
            order: Some(order.await),
        }
    }

    /// Stores a terminal report, and gives its acknowledgement. One for a run that has ended changes nothing.
    pub async fn terminal(&self, terminal: worker::Terminal) -> Result<worker::Order, Error> {
        let scope = self
            .session
            .scope(terminal.scope.as_ref(), StreamKind::Unspecified)?;
        let why = match terminal.reason() {
            Reason::Unspecified => {
                return Err(Refused::Invalid("a terminal report has no reason".into()).into());
            }
            Reason::Cancelled | Reason::Drained => Stopped::AsOrdered,
            Reason::Ended => Stopped::Failed("it stopped before the turn was over".into()),
            Reason::Failed => {
                Stopped::Failed(gateway_text::one_line(&terminal.error, MAX_ERROR_CHARS))
            }
        };
        match self
            .session
            .change("turn.terminal", |draft| {
                draft.stopped(self.caller, &scope, why)
            })
            .await
        {
            Ok(()) | Err(Error::Refused(Refused::Fenced)) => {}
            Err(error) => return Err(error),
        }
        Ok(worker::Order {
            order: terminal.scope.map(Order::TerminalAck),
        })
    }

    /// Takes the answer to Close, which completes that step of the move.
    pub async fn closed(&self, closed: worker::Closed) -> Result<(), Error> {
        let generation = self
            .told
            .lock()
            .close
            .ok_or_else(|| Refused::NotNow("Close was not ordered".into()))?;
        let change = self.session.change("move.end_processes", |draft| {
            draft.processes_ended(&closed.ended_processes);
            // The step may have run out of time, or the move been given up; the processes ended all the same.
            draft
                .place(Event::Done {
                    generation,
                    step: Step::EndProcesses,
                })
                .ok();
            Ok(())
        });
        change.await
    }

    fn derive(&self, told: &mut Told, state: &SessionState) {
        let wire = |scope: &Scope| self.session.wire_scope(scope, StreamKind::Unspecified);
        let owner = state.placement.writer() == Some(self.caller);
        let turn = state.turn.as_ref().filter(|turn| owner && !turn.parked);
        let run = turn.map(|turn| turn.scope());
        if told.run != run {
            // A loop learns from its model call that the run is over, if that is how it ended.
            let told_by_call = |old: &Scope| {
                state.last_call.is_some_and(|call| {
                    call.next != Next::Step
                        && Scope {
                            seq: 0,
                            ..call.scope
                        } == *old
                })
            };
            if let Some(old) = told.run.filter(|old| !told.cancel && !told_by_call(old)) {
                told.unsent.push_back(Order::Cancel(wire(&old)));
            }
            if let Some(turn) = turn {
                let scope = Some(wire(&turn.scope()));
                let model = turn.model.clone();
                let start = worker::StartTurn {
                    scope,
                    leaf: state.leaf.get(),
                    model,
                    traceparent: self.session.traceparent(),
                };
                told.unsent.push_back(Order::StartTurn(start));
            }
            told.run = run;
            told.cancel = false;
            told.drain = false;
        }
        if let Some(turn) = turn {
            if (turn.cancel_through.is_some() || turn.interrupted)
                && !std::mem::replace(&mut told.cancel, true)
            {
                told.unsent.push_back(Order::Cancel(wire(&turn.scope())));
            } else if state.placement.in_barrier()
                && !told.cancel
                && !std::mem::replace(&mut told.drain, true)
            {
                told.unsent.push_back(Order::Drain(wire(&turn.scope())));
            }
        }
        let closing = Some(state.placement.generation)
            .filter(|_| state.placement.step() == Some(Step::EndProcesses));
        if owner && closing.is_some() && told.close != closing {
            told.close = closing;
            told.unsent.push_back(Order::Close(worker::Close {}));
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.session.attached.send_modify(|attached| {
            if let Some(index) = attached.iter().position(|caller| *caller == self.caller) {
                attached.swap_remove(index);
            }
        });
    }
}
