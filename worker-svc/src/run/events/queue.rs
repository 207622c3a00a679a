//! Live events that the Gateway has not acknowledged, in batches. It does no I/O.
//!
//! An event gets its number only once it is kept, so dropping part of a flood leaves no gap. A
//! batch never changes after it has been sent, so a repeat is exact.

use std::collections::VecDeque;

use outrigger_protocol::{
    credit::{MAX_CHUNK_BYTES, cost},
    worker::{LiveEvent, PublishEventsRequest, Scope, StreamKind, ToolOutput, live_event::Event},
};

/// Output that would take the queue past this size is dropped.
const MAX_BYTES_WITH_OUTPUT: u64 = 512 << 10;
/// The limit for the starts and ends of calls, which are small and matter more than output.
const MAX_BYTES: u64 = 2 * MAX_BYTES_WITH_OUTPUT;
const MAX_BATCH_BYTES: u64 = MAX_CHUNK_BYTES as u64;
/// The most output in one event. It leaves room in a batch for the call's id.
const MAX_TEXT_BYTES: usize = MAX_CHUNK_BYTES / 2;

/// Consecutive events of one run.
struct EventBatch {
    /// Its scope has the number of the first event.
    request: PublishEventsRequest,
    /// The cost of its events, in credit.
    bytes: u64,
}

impl EventBatch {
    /// Whether an acknowledgement reaches the batch's last event.
    fn is_covered_by(&self, acknowledged: &Scope) -> bool {
        let Some(first) = &self.request.scope else {
            return false;
        };
        let last_seq = first.seq + self.request.events.len() as u64 - 1;
        first.same_run(acknowledged) && last_seq <= acknowledged.seq
    }
}

#[derive(Default)]
pub struct UnackedEvents {
    /// The oldest is first.
    batches: VecDeque<EventBatch>,
    /// How many of the batches the present stream has carried.
    sent: usize,
    /// How many of the batches any stream has carried. These take no more events.
    sealed: usize,
    /// The cost of all the events, in credit.
    bytes: u64,
    /// The run and the number of the newest event that was kept.
    newest: Scope,
    /// Whether someone is waiting for the queue to empty.
    is_flushing: bool,
}

impl UnackedEvents {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_unsent_batch(&self) -> bool {
        self.sent < self.batches.len()
    }

    /// Whether the next batch should not wait for more events: a flush is waiting, or a later batch
    /// has been started.
    pub fn should_send_at_once(&self) -> bool {
        self.is_flushing || self.sent + 1 < self.batches.len()
    }

    /// Has batches sent without a wait, until the queue is empty.
    pub fn request_flush(&mut self) {
        self.is_flushing = !self.is_empty();
    }

    /// Starts again from the oldest batch, for a new stream.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Adds an event if there is room. Long output becomes several events.
    pub fn publish(&mut self, run: &Scope, event: LiveEvent) {
        match &event.event {
            Some(Event::ToolOutput(output)) => self.publish_output(run, output),
            _ => self.push(run, event, MAX_BYTES),
        }
    }

    /// The next batch for the present stream.
    pub fn next_batch(&mut self) -> Option<PublishEventsRequest> {
        let batch = self.batches.get(self.sent)?;
        self.sent += 1;
        self.sealed = self.sealed.max(self.sent);
        Some(batch.request.clone())
    }

    /// Drops the batches up to the event that the Gateway has acknowledged.
    pub fn acknowledge(&mut self, acknowledged: &Scope) {
        while let Some(oldest) = self.batches.front()
            && oldest.is_covered_by(acknowledged)
        {
            self.drop_oldest_batch();
        }
    }

    pub fn drop_oldest_batch(&mut self) {
        if let Some(batch) = self.batches.pop_front() {
            self.bytes -= batch.bytes;
        }
        self.sent = self.sent.saturating_sub(1);
        self.sealed = self.sealed.saturating_sub(1);
        if self.is_empty() {
            self.is_flushing = false;
        }
    }

    fn publish_output(&mut self, run: &Scope, output: &ToolOutput) {
        let mut rest = output.text.as_str();
        while !rest.is_empty() && self.bytes < MAX_BYTES_WITH_OUTPUT {
            let (text, after) = rest.split_at(rest.floor_char_boundary(MAX_TEXT_BYTES));
            rest = after;
            let event = Event::ToolOutput(ToolOutput {
                call_id: output.call_id.clone(),
                text: text.into(),
            });
            self.push(run, LiveEvent { event: Some(event) }, MAX_BYTES_WITH_OUTPUT);
        }
    }

    /// Numbers and keeps an event, unless that would take the queue past `max_bytes`.
    fn push(&mut self, run: &Scope, event: LiveEvent, max_bytes: u64) {
        let bytes = cost(&event);
        if bytes > MAX_BATCH_BYTES || self.bytes + bytes > max_bytes {
            return;
        }
        self.bytes += bytes;

        let is_same_run = self.newest.same_run(run);
        if !is_same_run {
            self.newest = Scope {
                stream_kind: StreamKind::Events.into(),
                seq: 0,
                ..run.clone()
            };
        }
        self.newest.seq += 1;

        let is_last_batch_open = is_same_run && self.batches.len() > self.sealed;
        match self.batches.back_mut() {
            Some(batch) if is_last_batch_open && batch.bytes + bytes <= MAX_BATCH_BYTES => {
                batch.request.events.push(event);
                batch.bytes += bytes;
            }
            _ => {
                let request = PublishEventsRequest {
                    scope: Some(self.newest.clone()),
                    events: vec![event],
                };
                self.batches.push_back(EventBatch { request, bytes });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn run(name: &str) -> Scope {
        Scope {
            run_id: name.into(),
            owner_epoch: 1,
            ..Scope::default()
        }
    }

    fn output(text: String) -> LiveEvent {
        LiveEvent {
            event: Some(Event::ToolOutput(ToolOutput {
                call_id: "call".into(),
                text,
            })),
        }
    }

    fn end() -> LiveEvent {
        LiveEvent {
            event: Some(Event::ToolEnd("call".into())),
        }
    }

    /// Takes batches as the Gateway does, and passes over the events that it already has.
    #[derive(Default)]
    struct BatchReceiver {
        taken: Vec<LiveEvent>,
        /// The number of the last event taken, for each run.
        cursors: HashMap<String, u64>,
        acks_in_flight: VecDeque<Scope>,
    }

    impl BatchReceiver {
        fn receive(&mut self, batch: PublishEventsRequest, seed: u64) {
            let first = batch.scope.unwrap();
            let cursor = self.cursors.entry(first.run_id.clone()).or_default();
            assert!(first.seq <= *cursor + 1, "seed {seed}: a gap");

            let last_seq = first.seq + batch.events.len() as u64 - 1;
            let repeats = (*cursor + 1 - first.seq) as usize;
            self.taken.extend(batch.events.into_iter().skip(repeats));
            *cursor = last_seq.max(*cursor);
            self.acks_in_flight.push_back(Scope {
                seq: last_seq,
                ..first
            });
        }
    }

    #[test]
    fn a_flood_is_bounded_and_leaves_room_for_the_end_of_the_call() {
        let mut queue = UnackedEvents::default();
        for _ in 0..100 {
            queue.publish(&run("a"), output("é".repeat(50_000)));
        }
        queue.publish(&run("a"), end());

        let batches: Vec<_> = std::iter::from_fn(|| queue.next_batch()).collect();
        assert!(batches.iter().all(|batch| cost(batch) < 32 << 10));
        assert!(batches.iter().map(cost).sum::<u64>() < MAX_BYTES_WITH_OUTPUT + (8 << 10));
        assert_eq!(batches.last().unwrap().events.last(), Some(&end()));
    }

    #[test]
    fn every_event_arrives_once_and_in_order_whatever_breaks() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = UnackedEvents::default();
            let mut gateway = BatchReceiver::default();
            let mut published = Vec::new();

            for step in 0..400 {
                // The second half only sends and acknowledges, so that the queue empties.
                let action = if step < 200 {
                    rng.u8(..8)
                } else {
                    rng.u8(4..8)
                };
                match action {
                    0..3 => {
                        published.push(output(step.to_string()));
                        queue.publish(&run(&(step / 50).to_string()), output(step.to_string()));
                    }
                    // The stream breaks.
                    3 => {
                        queue.rewind();
                        gateway.acks_in_flight.clear();
                    }
                    4 | 5 => {
                        if let Some(ack) = gateway.acks_in_flight.pop_front() {
                            queue.acknowledge(&ack);
                        }
                    }
                    _ => {
                        if let Some(batch) = queue.next_batch() {
                            gateway.receive(batch, seed);
                        }
                    }
                }
            }
            assert_eq!(gateway.taken, published, "seed {seed}");
            assert_eq!(queue.bytes, 0, "seed {seed}");
        }
    }
}
