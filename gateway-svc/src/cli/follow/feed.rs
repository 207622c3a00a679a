//! A session's events, across broken connections and snapshots, with every transcript entry exactly once.

use futures_util::{Stream, stream};
use outrigger_protocol::{
    control::{Event, ListEntriesRequest, WatchRequest, WatchResponse, event::Event as Kind},
    transport::Channel,
};
use tonic::Streaming;

use crate::cli::{
    error::{Error, Result},
    link::{self, Link, client, rpc},
};

/// Where to begin.
#[derive(Default)]
pub struct Position {
    /// Empty begins with a snapshot.
    pub cursor: String,
    /// The last entry that is not wanted. `None` takes whichever the first snapshot holds.
    pub entry: Option<u64>,
}

struct Feed<'a> {
    link: &'a Link,
    session: String,
    position: Position,
    open: Option<(Channel, Streaming<WatchResponse>)>,
    /// Received and not yet given out, newest first.
    waiting: Vec<Event>,
}

/// The stream ends only with an error.
pub fn events(
    link: &Link,
    session: String,
    position: Position,
) -> impl Stream<Item = Result<Event>> {
    let feed = Feed {
        link,
        session,
        position,
        open: None,
        waiting: Vec::new(),
    };
    stream::try_unfold(feed, async |mut feed| Ok(Some((feed.next().await?, feed))))
}

impl Feed<'_> {
    async fn next(&mut self) -> Result<Event> {
        loop {
            let Some(mut event) = self.waiting.pop() else {
                self.receive().await?;
                continue;
            };
            let seen = self.position.entry;
            match &mut event.event {
                Some(Kind::Entry(entry)) if Some(entry.id) <= seen => continue,
                Some(Kind::Entry(entry)) => self.position.entry = Some(entry.id),
                Some(Kind::Snapshot(snapshot)) => {
                    let first = snapshot.entries.first().map_or(0, |entry| entry.id);
                    if let Some(seen) = seen.filter(|seen| seen + 1 < first) {
                        self.waiting.push(event);
                        self.fetch_missed(seen, first).await?;
                        continue;
                    }
                    snapshot.entries.retain(|entry| Some(entry.id) > seen);
                    self.position.entry = snapshot
                        .entries
                        .last()
                        .map(|entry| entry.id)
                        .or(seen)
                        .or(Some(0));
                }
                _ => {}
            }
            if !event.cursor.is_empty() {
                self.position.cursor.clone_from(&event.cursor);
            }
            return Ok(event);
        }
    }

    /// Puts the next page of the entries between these two ahead of the snapshot that skipped them.
    async fn fetch_missed(&mut self, after: u64, before: u64) -> Result {
        let limit = u32::try_from(before - after - 1)
            .unwrap_or(u32::MAX)
            .min(1000);
        let request = ListEntriesRequest {
            session: self.session.clone(),
            after,
            before: 0,
            limit,
        };
        let entries = rpc!(self.link, sessions.list_entries(request))
            .await?
            .entries;
        let event = |entry| Event {
            cursor: String::new(),
            event: Some(Kind::Entry(Box::new(entry))),
        };
        self.waiting.extend(entries.into_iter().rev().map(event));
        Ok(())
    }

    async fn receive(&mut self) -> Result {
        let mut backoff = link::retries();
        loop {
            let (channel, mut stream) = match self.open.take() {
                Some(open) => open,
                None => {
                    let request = WatchRequest {
                        session: self.session.clone(),
                        cursor: self.position.cursor.clone(),
                    };
                    let watch = async |channel: Channel, request| {
                        let response = client::sessions(channel.clone()).watch(request).await?;
                        Ok(response.map(|stream| (channel, stream)))
                    };
                    self.link.call(request, watch).await?
                }
            };
            match stream.message().await {
                Ok(Some(batch)) => {
                    self.waiting = batch.events;
                    self.waiting.reverse();
                    self.open = Some((channel, stream));
                    return Ok(());
                }
                Err(status) if !link::is_break(&channel, &status).await => {
                    return Err(Error::Refused(status));
                }
                Ok(None) | Err(_) => backoff.wait().await,
            }
        }
    }
}
