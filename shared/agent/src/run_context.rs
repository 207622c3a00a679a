//! What every part of one run needs.

use outrigger_protocol::worker::{LiveEvent, Scope, live_event::Event};

use crate::{backend::Backend, stop::StopSignal};

/// A run's identity, its way to the session, and its order to stop.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub backend: &'a dyn Backend,
    pub scope: &'a Scope,
    pub signal: &'a StopSignal,
}

impl RunContext<'_> {
    /// Sends an event to the session's watchers.
    pub fn publish(&self, event: Event) {
        let event = LiveEvent { event: Some(event) };
        self.backend.publish(self.scope, event);
    }
}
