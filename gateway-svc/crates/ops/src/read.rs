//! Reading sessions, their events and their transcripts. Nothing here resumes a session.

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use gateway_domain::{
    advice::{Problem, Remedy},
    entry::{EntryBody, EntryId, Image},
};
use gateway_events::view;
use gateway_store::transcript::EntryPage;
use outrigger_protocol::control::{
    GetMessageRequest, GetMessageResponse, ListEntriesRequest, ListEntriesResponse,
    ListSessionsRequest, ListSessionsResponse, Session, SessionRef, WatchRequest, WatchResponse,
};
use tokio::sync::broadcast;

use crate::{Error, Ops, parse::MessageWork, request::PageLimits};

const SESSIONS_PAGE: PageLimits = PageLimits {
    default: 50,
    max: 500,
};
const ENTRIES_PAGE: PageLimits = PageLimits {
    default: 100,
    max: 1000,
};

/// Tells when the list of sessions should be read again.
pub struct SessionListWatcher {
    changes: broadcast::Receiver<gateway_session::SessionListChange>,
}

impl SessionListWatcher {
    /// Forgets the changes so far. Call it just before the list is read.
    pub fn mark_seen(&mut self) {
        self.changes = self.changes.resubscribe();
    }

    /// Waits for a change to any session. It is cancel-safe.
    pub async fn changed(&mut self) {
        // An error means that changes were missed, which is a change too.
        self.changes.recv().await.ok();
    }
}

impl Ops {
    /// Reads the session that has this name, or whose id starts with it.
    pub async fn get_session(&self, request: SessionRef) -> Result<Session, Error> {
        Ok(self.sessions.find(&request.session).await?.view())
    }

    /// Lists one page of sessions, most recently active first.
    pub async fn list_sessions(
        &self,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse, Error> {
        let below = parse_page_token(&request.page)
            .ok_or_else(|| Error::invalid("that page is not one that a listing gave"))?;
        let limit = SESSIONS_PAGE.size_for(request.limit);

        // One row more than the limit shows whether there is another page.
        let mut found = self
            .store
            .sessions(below, &request.search, limit + 1)
            .await?;
        let has_more = found.len() > limit as usize;
        found.truncate(limit as usize);

        let next_page = match found.last() {
            Some(last) if has_more => format!("{}-{}", last.listed_at, last.identity.id),
            _ => String::new(),
        };
        let sessions = found
            .iter()
            .map(|stored| view::session(&stored.identity, &stored.state))
            .collect();
        Ok(ListSessionsResponse {
            sessions,
            next_page,
        })
    }

    /// Starts to watch for changes that [`Self::list_sessions`] would show.
    pub fn watch_session_list(&self) -> SessionListWatcher {
        SessionListWatcher {
            changes: self.sessions.subscribe(),
        }
    }

    /// Streams a session's events after the cursor. An unknown cursor gets a snapshot first.
    pub async fn watch(
        &self,
        request: WatchRequest,
    ) -> Result<BoxStream<'static, Result<WatchResponse, Error>>, Error> {
        let session = self.sessions.find(&request.session).await?;
        let events = session
            .clone()
            .watch(&request.cursor)
            .map_ok(|events| WatchResponse { events })
            .err_into();
        if !self.is_embedded {
            return Ok(events.boxed());
        }

        // An embedded Gateway waits for its watchers to leave, and a watcher waits for its session
        // to finish. If no command is running that session, both would wait for ever.
        let placements = self.placements.clone();
        let fail_when_abandoned = async move {
            placements.abandoned(&session).await;
            let name = &session.identity.name;
            let cause = format!("session {name} has work to do, but no Gateway is running it");
            Err(Error::NotNow(Problem::new(cause, Remedy::ServeToResume)))
        };
        Ok(stream::select(events, stream::once(fail_when_abandoned)).boxed())
    }

    /// Says how one message's own turn ended, whatever has happened since.
    pub async fn get_message(
        &self,
        request: GetMessageRequest,
    ) -> Result<GetMessageResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;
        // Read the counts before the ending. In the other order, the turn could end and be saved
        // between the two reads, and the message would be called saved but have no outcome.
        let counts = session.state().messages;
        let message = request.message;
        if !(1..=counts.sent).contains(&message) {
            return Err(Error::NotFound(
                format!("the session's messages are numbered 1 to {}", counts.sent).into(),
            ));
        }
        let ending = self
            .store
            .turn_that_answered(session.id(), message)
            .await?
            .unwrap_or_default();

        let work = if ending.work_lost || (counts.saved + 1..=counts.lost).contains(&message) {
            MessageWork::Lost
        } else if message <= counts.saved {
            MessageWork::Saved
        } else {
            MessageWork::Pending
        };
        Ok(GetMessageResponse {
            message,
            outcome: ending.outcome,
            error: view::cause(ending.error.as_ref()),
            error_advice: view::advice(ending.error.as_ref()),
            last_entry: ending.last_entry.get(),
            work: <&str>::from(work).into(),
        })
    }

    /// Reads one page of a transcript, with long texts cut for display.
    pub async fn list_entries(
        &self,
        request: ListEntriesRequest,
    ) -> Result<ListEntriesResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        let page = if request.before > 0 {
            EntryPage::Before(EntryId::new(request.before))
        } else {
            EntryPage::After(EntryId::new(request.after))
        };
        let limit = ENTRIES_PAGE.size_for(request.limit);
        let entries = self.store.entries(session.id(), page, limit.into()).await?;
        Ok(ListEntriesResponse {
            entries: entries
                .iter()
                .map(|entry| view::entry(entry, gateway_tools::tool_display))
                .collect(),
        })
    }

    /// Reads one image of a user message or a tool result. `index` counts from 0.
    pub async fn image(&self, session: &str, entry: u64, index: usize) -> Result<Image, Error> {
        let session = self.sessions.find(session).await?;
        let entry = session.entry(EntryId::new(entry)).await?;
        let image = match &entry.body {
            EntryBody::User { images, .. } => images.get(index),
            EntryBody::ToolResult(result) => result.images.get(index),
            _ => None,
        };
        image
            .cloned()
            .ok_or_else(|| Error::NotFound("that entry has no such image".into()))
    }
}

/// A page token is `TIME-ID`: the sort key of the last session on the page before.
fn parse_page_token(token: &str) -> Option<(i64, &str)> {
    if token.is_empty() {
        return Some((i64::MAX, ""));
    }
    let (listed_at, id) = token.split_once('-')?;
    Some((listed_at.parse().ok()?, id))
}
