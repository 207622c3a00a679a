//! Sends the agent's live events to the Gateway, across links.
//!
//! `queue` numbers the events, batches them, and keeps them until they are acknowledged.

mod queue;

use std::{sync::Arc, time::Duration};

use outrigger_protocol::{
    credit::{Outflow, cost},
    worker::{
        LiveEvent, PublishEventsRequest, Scope, session_service_client::SessionServiceClient,
    },
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use self::queue::UnackedEvents;
use super::{current_link::CurrentLink, link::AdmittedLink};

/// How long a batch waits for more events. So a quick tool costs one message, and that message does
/// not delay the next step's model call.
const BATCH_WAIT: Duration = Duration::from_millis(10);
/// Events are only for show, so the end of a run waits no longer than this for them.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// The pause after the Gateway refuses a batch.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);

/// The way in for live events. Clones share one queue.
#[derive(Clone, Default)]
pub struct EventPublisher(watch::Sender<UnackedEvents>);

impl EventPublisher {
    /// Never blocks. In a flood, the event may be dropped.
    pub fn publish(&self, run: &Scope, event: LiveEvent) {
        self.0.send_modify(|queue| queue.publish(run, event));
    }

    /// Waits, for a bounded time, until every event is acknowledged.
    pub async fn flush(&self) {
        self.0.send_modify(UnackedEvents::request_flush);
        let emptied = self.wait_until(UnackedEvents::is_empty);
        timeout(FLUSH_DEADLINE, emptied).await.ok();
    }

    /// The task that sends the events.
    pub async fn send_for_ever(self, current_link: CurrentLink) {
        loop {
            self.wait_until(|queue| !queue.is_empty()).await;
            current_link
                .call_with_retry(|link| self.send_on(link))
                .await
                .ok();
            // Transient faults have been retried, so the Gateway will never take the oldest batch.
            self.0.send_modify(UnackedEvents::drop_oldest_batch);
            sleep(PAUSE_AFTER_REFUSAL).await;
        }
    }

    /// Runs one stream, from the oldest unacknowledged batch on. It ends only with an error.
    async fn send_on(&self, link: Arc<AdmittedLink>) -> Result<(), Status> {
        self.0.send_modify(UnackedEvents::rewind);
        let (outgoing, batches) = mpsc::channel(1);
        let stream = link.open_stream(ReceiverStream::new(batches));
        tokio::select! {
            never = self.send_batches(outgoing, stream.outflow) => never,
            outcome = self.receive_acks(&link, stream.request) => outcome,
        }
    }

    async fn send_batches(
        &self,
        outgoing: mpsc::Sender<PublishEventsRequest>,
        mut outflow: Outflow,
    ) -> ! {
        loop {
            self.wait_until(UnackedEvents::has_unsent_batch).await;
            let ready = self.wait_until(UnackedEvents::should_send_at_once);
            timeout(BATCH_WAIT, ready).await.ok();

            let mut next = None;
            self.0.send_modify(|queue| next = queue.next_batch());
            if let Some(batch) = next {
                outflow.spend(cost(&batch)).await;
                outgoing.send(batch).await.ok();
            }
        }
    }

    async fn receive_acks(
        &self,
        link: &AdmittedLink,
        request: Request<ReceiverStream<PublishEventsRequest>>,
    ) -> Result<(), Status> {
        let mut client = SessionServiceClient::new(link.channel.clone());
        let mut acks = client.publish_events(request).await?.into_inner();
        while let Some(ack) = acks.message().await? {
            let acknowledged = ack.acknowledged.unwrap_or_default();
            self.0.send_modify(|queue| queue.acknowledge(&acknowledged));
        }
        Err(Status::unavailable("the Gateway ended the stream"))
    }

    async fn wait_until(&self, condition: impl FnMut(&UnackedEvents) -> bool) {
        self.0.subscribe().wait_for(condition).await.ok();
    }
}
