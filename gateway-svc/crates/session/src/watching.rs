//! One client's stream of a session's events.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use gateway_domain::entry::EntryId;
use gateway_events::{FeedCursor, FeedRead, view};
use gateway_store::transcript::EntryPage;
use outrigger_protocol::control::{Event, Snapshot, event};
use tokio::sync::watch;

use crate::{Error, Session};

/// A snapshot holds at most this many of the latest entries.
const SNAPSHOT_ENTRIES: u64 = 100;

impl Session {
    /// Batches of the events after a cursor, starting with a snapshot if the cursor is not known. The
    /// stream ends with an error if the session is deleted.
    pub fn watch(self: Arc<Self>, cursor: &str) -> BoxStream<'static, Result<Vec<Event>, Error>> {
        let watcher = FeedWatcher {
            cursor: self.feed.parse(cursor),
            published: self.feed.subscribe(),
            session: self,
        };
        futures_util::stream::try_unfold(watcher, |mut watcher| async move {
            let batch = watcher.next_batch().await?;
            Ok(Some((batch, watcher)))
        })
        .boxed()
    }
}

struct FeedWatcher {
    session: Arc<Session>,
    /// `None` if the client needs a snapshot.
    cursor: Option<FeedCursor>,
    published: watch::Receiver<()>,
}

impl FeedWatcher {
    /// Waits until there is at least one event to give.
    async fn next_batch(&mut self) -> Result<Vec<Event>, Error> {
        loop {
            self.published.mark_unchanged();
            match self.session.feed.read(self.cursor) {
                FeedRead::Events(events, _) if events.is_empty() => self.wait_for_more().await?,
                FeedRead::Events(events, cursor) => {
                    self.cursor = Some(cursor);
                    return Ok(events);
                }
                FeedRead::Snapshot(mut snapshot, cursor) => {
                    self.add_entries(&mut snapshot).await?;
                    self.cursor = Some(cursor);
                    return Ok(vec![Event {
                        cursor: self.session.feed.format(cursor),
                        event: Some(event::Event::Snapshot(snapshot)),
                    }]);
                }
            }
        }
    }

    async fn wait_for_more(&mut self) -> Result<(), Error> {
        tokio::select! {
            _ = self.published.changed() => Ok(()),
            () = self.session.deleted() => Err(self.session.not_found()),
        }
    }

    /// Entries never change, so reading them after the snapshot was taken still gives its instant.
    async fn add_entries(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let last_entry = snapshot.session.as_ref().map_or(0, |view| view.last_entry);
        let page = EntryPage::Before(EntryId::new(last_entry).next());

        let session = &self.session;
        let entries = session
            .store()
            .entries(session.id(), page, SNAPSHOT_ENTRIES)
            .await?;
        snapshot.entries = entries
            .iter()
            .map(|entry| view::entry(entry, session.services.tool_display))
            .collect();
        Ok(())
    }
}
