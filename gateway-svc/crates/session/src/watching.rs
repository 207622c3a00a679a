//! One watcher's stream.

use gateway_domain::entry::EntryId;
use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use outrigger_protocol::control::{Event, event};
use tokio::sync::watch;

use super::{Error, Session};
use gateway_events::{Cursor, Read, view};
use gateway_store::sessions::Page;

const SNAPSHOT_ENTRIES: u64 = 100;

impl Session {
    /// Batches of the events after a cursor, starting with a snapshot if the cursor is not known. It ends with an
    /// error if the session is deleted.
    pub fn watch(self: Arc<Self>, cursor: &str) -> BoxStream<'static, Result<Vec<Event>, Error>> {
        let start = (self.feed.parse(cursor), self.feed.subscribe(), self);
        futures_util::stream::try_unfold(start, |(cursor, mut published, session)| async move {
            let (events, cursor) = session.next_events(cursor, &mut published).await?;
            Ok(Some((events, (Some(cursor), published, session))))
        })
        .boxed()
    }

    async fn next_events(
        &self,
        after: Option<Cursor>,
        published: &mut watch::Receiver<()>,
    ) -> Result<(Vec<Event>, Cursor), Error> {
        loop {
            published.mark_unchanged();
            match self.feed.read(after) {
                Read::Events(events, cursor) if !events.is_empty() => return Ok((events, cursor)),
                Read::Events(..) => tokio::select! {
                    _ = published.changed() => {}
                    () = self.deleted() => return Err(Error::NotFound(self.identity.name.clone())),
                },
                Read::Snapshot(mut snapshot, cursor) => {
                    // Entries never change, so reading them later still gives the snapshot's instant.
                    let end = snapshot
                        .session
                        .as_ref()
                        .map_or(0, |session| session.last_entry)
                        + 1;
                    let entries = self
                        .store()
                        .entries(self.id(), Page::Before(EntryId::new(end)), SNAPSHOT_ENTRIES)
                        .await?;
                    snapshot.entries = entries.iter().map(view::entry).collect();
                    let event = Event {
                        cursor: self.feed.format(cursor),
                        event: Some(event::Event::Snapshot(snapshot)),
                    };
                    return Ok((vec![event], cursor));
                }
            }
        }
    }
}
