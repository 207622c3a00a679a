//! A session's events as one stream, with every transcript entry exactly once.
//!
//! After a reconnect, the Gateway may start again with a snapshot. That snapshot can repeat entries
//! that were already seen, which are dropped, or start after a gap, which is fetched.

use futures_util::{Stream, stream};
use outrigger_protocol::{
    control::{Event, ListEntriesRequest, WatchRequest, WatchResponse, event},
    transport::Channel,
};
use tonic::Streaming;

use crate::cli::{
    connection::{GatewayConnection, client, rpc, socket},
    error::{Error, Result},
};

/// The most entries that the Gateway lists at once.
const MAX_PAGE_ENTRIES: u64 = 1000;

/// Where a stream of events begins.
#[derive(Default)]
pub struct ResumePoint {
    /// The cursor of the last event seen. Empty begins with a snapshot.
    pub cursor: String,
    /// The id of the last entry seen. `None` takes whichever entries the first snapshot holds.
    pub last_entry: Option<u64>,
}

/// Streams a session's events. The stream ends only with an error.
pub fn watch(
    gateway: &GatewayConnection,
    session_id: String,
    start: ResumePoint,
) -> impl Stream<Item = Result<Event>> {
    let reader = EventReader {
        gateway,
        session_id,
        position: start,
        open_watch: None,
        pending: Vec::new(),
    };
    stream::try_unfold(reader, async |mut reader| {
        let event = reader.next().await?;
        Ok(Some((event, reader)))
    })
}

struct EventReader<'a> {
    gateway: &'a GatewayConnection,
    session_id: String,
    position: ResumePoint,
    open_watch: Option<OpenWatch>,
    /// Events received and not yet given out. The next one is last.
    pending: Vec<Event>,
}

/// A `Watch` call, with the channel that it runs on.
struct OpenWatch {
    channel: Channel,
    batches: Streaming<WatchResponse>,
}

impl EventReader<'_> {
    async fn next(&mut self) -> Result<Event> {
        loop {
            let Some(mut event) = self.pending.pop() else {
                self.receive_batch().await?;
                continue;
            };
            let last_seen = self.position.last_entry;
            match &mut event.event {
                Some(event::Event::Entry(entry)) => {
                    if !is_unseen(entry.id, last_seen) {
                        continue;
                    }
                    self.position.last_entry = Some(entry.id);
                }
                Some(event::Event::Snapshot(snapshot)) => {
                    let first = snapshot.entries.first().map_or(0, |entry| entry.id);
                    if let Some(last_seen) = last_seen
                        && last_seen + 1 < first
                    {
                        // The snapshot goes back in the queue, behind the entries that it skipped.
                        self.pending.push(event);
                        self.fetch_skipped_entries(last_seen, first).await?;
                        continue;
                    }
                    snapshot
                        .entries
                        .retain(|entry| is_unseen(entry.id, last_seen));
                    let newest = snapshot.entries.last().map(|entry| entry.id);
                    self.position.last_entry = Some(newest.or(last_seen).unwrap_or(0));
                }
                _ => {}
            }
            if !event.cursor.is_empty() {
                self.position.cursor.clone_from(&event.cursor);
            }
            return Ok(event);
        }
    }

    /// Queues one page of the entries whose ids lie between `after` and `before`.
    async fn fetch_skipped_entries(&mut self, after: u64, before: u64) -> Result {
        let skipped = before - after - 1;
        let request = ListEntriesRequest {
            session: self.session_id.clone(),
            after,
            before: 0,
            limit: skipped.min(MAX_PAGE_ENTRIES) as u32,
        };
        let page = rpc!(self.gateway, sessions.list_entries(request)).await?;
        for entry in page.entries.into_iter().rev() {
            self.pending.push(Event {
                cursor: String::new(),
                event: Some(event::Event::Entry(Box::new(entry))),
            });
        }
        Ok(())
    }

    /// Queues the next batch of events, and reopens the watch as often as it breaks.
    async fn receive_batch(&mut self) -> Result {
        let mut backoff = socket::backoff();
        loop {
            let mut watch = match self.open_watch.take() {
                Some(watch) => watch,
                None => self.open().await?,
            };
            match watch.batches.message().await {
                Ok(Some(batch)) => {
                    self.pending = batch.events;
                    self.pending.reverse();
                    self.open_watch = Some(watch);
                    return Ok(());
                }
                Err(status) if !socket::is_disconnect(&watch.channel, &status).await => {
                    return Err(Error::Refused(status));
                }
                Ok(None) | Err(_) => backoff.wait().await,
            }
        }
    }

    async fn open(&self) -> Result<OpenWatch> {
        let request = WatchRequest {
            session: self.session_id.clone(),
            cursor: self.position.cursor.clone(),
        };
        self.gateway
            .call(request, async |channel: Channel, request| {
                let response = client::sessions(channel.clone()).watch(request).await?;
                Ok(response.map(|batches| OpenWatch { channel, batches }))
            })
            .await
    }
}

fn is_unseen(entry_id: u64, last_seen: Option<u64>) -> bool {
    last_seen.is_none_or(|last_seen| entry_id > last_seen)
}
