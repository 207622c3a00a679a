//! Working out which orders a loop has yet to be given.
//!
//! Orders are not stored. They follow from the session's state and from what one stream has said so
//! far, so a new stream repeats those that still apply.

use std::collections::VecDeque;

use gateway_domain::{
    Generation,
    placement::{Caller, MoveStep},
    session::{LoopDirective, RunScope, SessionState, Turn},
};
use outrigger_protocol::worker::{self, StreamKind, order::Order};

use crate::Session;

/// The orders of one stream.
pub(crate) struct OrderLog {
    /// The run that the loop has, or has been told to start.
    run: Option<RunScope>,
    /// How the loop has been told to stop that run.
    stop: Option<StopOrder>,
    /// The move for which the loop has been told to end its processes.
    close: Option<Generation>,
    unsent: VecDeque<Order>,
}

#[derive(Clone, Copy, PartialEq)]
enum StopOrder {
    /// Stop after the running step. A cancel may still follow.
    Drain,
    /// Stop at once.
    Cancel,
}

impl OrderLog {
    /// `run` is the run that the loop says it already has.
    pub fn new(run: Option<RunScope>) -> Self {
        Self {
            run,
            stop: None,
            close: None,
            unsent: VecDeque::new(),
        }
    }

    /// The move for which Close was ordered, if it was.
    pub fn closing_for(&self) -> Option<Generation> {
        self.close
    }

    /// Takes the next order that this state calls for, if there is one.
    pub fn next(
        &mut self,
        session: &Session,
        caller: Caller,
        state: &SessionState,
    ) -> Option<Order> {
        if self.unsent.is_empty() {
            let is_writer = state.placement.writer() == Some(caller);
            let turn = match &state.turn {
                Some(turn) if is_writer && !turn.is_parked() => Some(turn),
                _ => None,
            };

            self.switch_run(session, state, turn);
            if let Some(turn) = turn {
                self.stop_run(session, state, turn);
            }
            if is_writer {
                self.close(state);
            }
        }
        self.unsent.pop_front()
    }

    /// If the loop should have another run than it has, cancels the old one and starts the new.
    fn switch_run(&mut self, session: &Session, state: &SessionState, turn: Option<&Turn>) {
        let run = turn.map(Turn::scope);
        if self.run == run {
            return;
        }

        if let Some(old) = self.run
            && self.stop != Some(StopOrder::Cancel)
            && !was_ended_by_model_call(state, old)
        {
            self.unsent
                .push_back(Order::Cancel(run_scope(session, old)));
        }
        if let Some(turn) = turn {
            self.unsent.push_back(Order::StartTurn(worker::StartTurn {
                scope: Some(run_scope(session, turn.scope())),
                leaf: state.leaf.get(),
                model: turn.model.clone(),
                traceparent: session.traceparent(),
            }));
        }
        self.run = run;
        self.stop = None;
    }

    /// Orders a cancel or a drain, if the run must stop. Each is ordered once.
    fn stop_run(&mut self, session: &Session, state: &SessionState, turn: &Turn) {
        if turn.is_stopping() && self.stop != Some(StopOrder::Cancel) {
            self.stop = Some(StopOrder::Cancel);
            self.unsent
                .push_back(Order::Cancel(run_scope(session, turn.scope())));
        } else if state.placement.is_in_barrier() && self.stop.is_none() {
            self.stop = Some(StopOrder::Drain);
            self.unsent
                .push_back(Order::Drain(run_scope(session, turn.scope())));
        }
    }

    /// Orders the loop to end its processes, once for each move that comes to that step.
    fn close(&mut self, state: &SessionState) {
        let generation = state.placement.generation;
        if state.placement.step() == Some(MoveStep::EndProcesses) && self.close != Some(generation)
        {
            self.close = Some(generation);
            self.unsent.push_back(Order::Close(worker::Close {}));
        }
    }
}

/// Whether the result of a model call has already told the loop that this run is over.
fn was_ended_by_model_call(state: &SessionState, run: RunScope) -> bool {
    state
        .last_call
        .is_some_and(|call| call.next != LoopDirective::Step && call.scope.of_run() == run)
}

fn run_scope(session: &Session, run: RunScope) -> worker::Scope {
    session.wire_scope(&run, StreamKind::Unspecified)
}
