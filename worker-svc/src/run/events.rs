//! Live events on their way to the Gateway: numbered, batched, and kept until they are acknowledged.
//!
//! An event gets its number only once it is kept, so dropping a flood leaves no gap. A batch never changes after it
//! has been sent, so a repeat is exact.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use outrigger_protocol::{
    credit::{MAX_PIECE, cost},
    worker::{
        LiveEvent, PublishEventsRequest, Scope, StreamKind, ToolOutput, live_event::Event,
        session_service_client::SessionServiceClient,
    },
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::link::{Link, Links};

/// How long an event waits for company, so that a quick tool costs one message and none during the next step's call.
const GATHER: Duration = Duration::from_millis(10);
/// Past this, output is dropped. Starts and ends are small and matter more, so they have as much again.
const MAX_KEPT_BYTES: u64 = 512 << 10;
/// Events are only for show, so the end of a run does not wait long for them.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// The most output in one event, which leaves room for the call's id.
const MAX_TEXT: usize = MAX_PIECE / 2;
/// The pause after the Gateway refuses a batch.
const REFUSED_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Events(watch::Sender<Queue>);

#[derive(Default)]
struct Queue {
    /// Each with the cost of its events.
    batches: VecDeque<(PublishEventsRequest, u64)>,
    /// How many of them the present stream has carried, and how many any stream has.
    sent: usize,
    sealed: usize,
    bytes: u64,
    /// The scope of the latest event.
    latest: Scope,
    /// Someone is waiting for the queue to empty.
    urgent: bool,
}

impl Events {
    pub fn publish(&self, run: &Scope, event: LiveEvent) {
        self.0.send_modify(|queue| queue.publish(run, event));
    }

    pub async fn flush(&self) {
        self.0
            .send_modify(|queue| queue.urgent = !queue.batches.is_empty());
        timeout(FLUSH_DEADLINE, self.until(|queue| queue.batches.is_empty()))
            .await
            .ok();
    }

    /// Sends events for as long as the job lasts.
    pub async fn send(self, links: Links) {
        loop {
            self.until(|queue| !queue.batches.is_empty()).await;
            // `repeat` outlasts passing faults, so the Gateway will never take this batch.
            links.repeat(|link| self.stream(link)).await.ok();
            self.0.send_modify(Queue::pop);
            sleep(REFUSED_PAUSE).await;
        }
    }

    async fn stream(&self, link: Arc<Link>) -> Result<(), Status> {
        self.0.send_modify(|queue| queue.sent = 0);
        let (out, batches) = mpsc::channel(1);
        let (request, mut outflow, _) = link.stream(ReceiverStream::new(batches));
        let sending = async {
            loop {
                self.until(|queue| queue.sent < queue.batches.len()).await;
                timeout(
                    GATHER,
                    self.until(|queue| queue.urgent || queue.sent + 1 < queue.batches.len()),
                )
                .await
                .ok();
                let mut next = None;
                self.0.send_modify(|queue| next = queue.next_batch());
                if let Some(batch) = next {
                    outflow.spend(cost(&batch)).await;
                    out.send(batch).await.ok();
                }
            }
        };
        let acknowledging = async {
            let mut acks = SessionServiceClient::new(link.channel.clone())
                .publish_events(request)
                .await?
                .into_inner();
            while let Some(ack) = acks.message().await? {
                self.0
                    .send_modify(|queue| queue.acknowledge(&ack.acknowledged.unwrap_or_default()));
            }
            Err(Status::unavailable("the Gateway ended the stream"))
        };
        tokio::select! {
            outcome = sending => outcome,
            outcome = acknowledging => outcome,
        }
    }

    async fn until(&self, holds: impl FnMut(&Queue) -> bool) {
        self.0.subscribe().wait_for(holds).await.ok();
    }
}

impl Queue {
    fn publish(&mut self, run: &Scope, event: LiveEvent) {
        let Some(Event::ToolOutput(ToolOutput { call_id, text })) = &event.event else {
            return self.push(run, event, 2 * MAX_KEPT_BYTES);
        };
        let mut rest = text.as_str();
        while !rest.is_empty() && self.bytes < MAX_KEPT_BYTES {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(MAX_TEXT));
            let output = ToolOutput {
                call_id: call_id.clone(),
                text: piece.into(),
            };
            self.push(
                run,
                LiveEvent {
                    event: Some(Event::ToolOutput(output)),
                },
                MAX_KEPT_BYTES,
            );
        }
    }

    fn push(&mut self, run: &Scope, event: LiveEvent, limit: u64) {
        let size = cost(&event);
        if size > MAX_PIECE as u64 || self.bytes + size > limit {
            return;
        }
        let continues = self.latest.same_run(run);
        if !continues {
            self.latest = Scope {
                stream_kind: StreamKind::Events.into(),
                seq: 0,
                ..run.clone()
            };
        }
        self.latest.seq += 1;
        self.bytes += size;
        let is_open = continues && self.batches.len() > self.sealed;
        match self
            .batches
            .back_mut()
            .filter(|(_, bytes)| is_open && bytes + size <= MAX_PIECE as u64)
        {
            Some((batch, bytes)) => {
                batch.events.push(event);
                *bytes += size;
            }
            None => {
                let batch = PublishEventsRequest {
                    scope: Some(self.latest.clone()),
                    events: vec![event],
                };
                self.batches.push_back((batch, size));
            }
        }
    }

    fn next_batch(&mut self) -> Option<PublishEventsRequest> {
        let (batch, _) = self.batches.get(self.sent)?;
        self.sent += 1;
        self.sealed = self.sealed.max(self.sent);
        Some(batch.clone())
    }

    fn acknowledge(&mut self, ack: &Scope) {
        let is_covered = |batch: &PublishEventsRequest| {
            let count = batch.events.len() as u64;
            batch
                .scope
                .as_ref()
                .is_some_and(|first| first.same_run(ack) && first.seq + count - 1 <= ack.seq)
        };
        while self
            .batches
            .front()
            .is_some_and(|(batch, _)| is_covered(batch))
        {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.batches.pop_front().map_or(0, |(_, bytes)| bytes);
        self.sent = self.sent.saturating_sub(1);
        self.sealed = self.sealed.saturating_sub(1);
        self.urgent &= !self.batches.is_empty();
    }
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn a_flood_is_bounded_and_leaves_room_for_the_end_of_the_call() {
        let mut queue = Queue::default();
        (0..100).for_each(|_| queue.publish(&run("a"), output("é".repeat(50_000))));
        queue.publish(&run("a"), end());
        let batches: Vec<_> = std::iter::from_fn(|| queue.next_batch()).collect();
        assert!(batches.iter().all(|batch| cost(batch) < 32 << 10));
        assert!(batches.iter().map(cost).sum::<u64>() < MAX_KEPT_BYTES + (8 << 10));
        assert_eq!(batches.last().unwrap().events.last(), Some(&end()));
    }

    #[test]
    fn every_event_arrives_once_and_in_order_whatever_breaks() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = Queue::default();
            let mut published = Vec::new();
            let mut taken = Vec::new();
            let mut acks = VecDeque::new();
            let mut cursors = std::collections::HashMap::<String, u64>::new();
            for step in 0..400 {
                match if step < 200 {
                    rng.u8(..8)
                } else {
                    rng.u8(4..8)
                } {
                    0..3 => {
                        published.push(output(step.to_string()));
                        queue.publish(&run(&(step / 50).to_string()), output(step.to_string()));
                    }
                    3 => {
                        queue.sent = 0;
                        acks.clear();
                    }
                    4 | 5 => acks
                        .pop_front()
                        .iter()
                        .for_each(|ack| queue.acknowledge(ack)),
                    _ => {
                        let Some(PublishEventsRequest {
                            scope: Some(scope),
                            events,
                        }) = queue.next_batch()
                        else {
                            continue;
                        };
                        let cursor = cursors.entry(scope.run_id.clone()).or_default();
                        assert!(scope.seq <= *cursor + 1, "seed {seed}: a gap");
                        let last = scope.seq + events.len() as u64 - 1;
                        taken.extend(events.into_iter().skip((*cursor + 1 - scope.seq) as usize));
                        *cursor = last.max(*cursor);
                        acks.push_back(Scope { seq: last, ..scope });
                    }
                }
            }
            assert_eq!((taken, queue.bytes), (published, 0), "seed {seed}");
        }
    }
}
