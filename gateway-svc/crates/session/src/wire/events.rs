//! A loop's live events. A batch may be sent again after a break, so each event is published once.

use gateway_domain::{Refused, placement::Caller, session::RunScope};
use gateway_events::Phase;
use outrigger_protocol::{
    control::ToolOutput,
    worker::{self, StreamKind, live_event::Event},
};

use super::invalid;
use crate::{Error, Session};

const MAX_OUTPUT_BYTES: usize = 64 << 10;
const MAX_STATUS_CHARS: usize = 300;

impl Session {
    /// Publishes the events of a batch that were not seen before. Those of a run that has ended are
    /// acknowledged and dropped.
    pub fn publish_events(
        &self,
        caller: Caller,
        request: worker::PublishEventsRequest,
    ) -> Result<worker::PublishEventsResponse, Error> {
        let first = self.scope(request.scope.as_ref(), StreamKind::Events)?;
        let last = last_of_batch(first, request.events.len())?;
        let events: Option<Vec<_>> = request
            .events
            .into_iter()
            .map(|event| event.event)
            .collect();
        let events =
            events.ok_or_else(|| invalid("an event has no kind that a worker may send"))?;

        if self.state().turn_of(caller, &first).is_ok() {
            self.publish_unseen(first, last, events);
        }
        Ok(worker::PublishEventsResponse {
            acknowledged: Some(self.wire_scope(&last, StreamKind::Events)),
        })
    }

    /// Publishes one event that is known to be new and to come from the owner.
    pub fn publish_event(&self, event: Event) {
        match event {
            Event::ToolStart(call_id) => {
                let text = String::new();
                self.feed.tool_output(ToolOutput { call_id, text });
            }
            Event::ToolOutput(worker::ToolOutput { call_id, text }) => {
                let text = gateway_text::shorten(&text, MAX_OUTPUT_BYTES).into_owned();
                self.feed.tool_output(ToolOutput { call_id, text });
            }
            Event::ToolEnd(call_id) => self.feed.tool_end(call_id),
            Event::Status(line) => {
                let line = gateway_text::one_line(&line, MAX_STATUS_CHARS);
                self.feed.phase(Phase::Worker, line);
            }
        }
    }

    fn publish_unseen(&self, first: RunScope, last: RunScope, events: Vec<Event>) {
        // The lock is held while publishing, so that two copies of a batch cannot both pass the check.
        let mut ack = self.events_ack.lock();
        let seen = match *ack {
            Some(ack) if ack.run == first.run && ack.epoch == first.epoch => ack.seq,
            _ => 0,
        };

        for (seq, event) in (first.seq..=last.seq).zip(events) {
            if seq > seen {
                self.publish_event(event);
            }
        }
        *ack = Some(last.with_seq(last.seq.max(seen)));
    }
}

/// The scope of a batch's last event, given that of its first.
fn last_of_batch(first: RunScope, count: usize) -> Result<RunScope, Refused> {
    match first.seq.checked_add(count as u64) {
        Some(end) if first.seq > 0 => Ok(first.with_seq(end - 1)),
        _ => Err(invalid("events are numbered from 1")),
    }
}
