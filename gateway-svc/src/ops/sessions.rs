//! Steering, moving, reading and deleting sessions.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use outrigger_protocol::control::{
    Approval, DecideRequest, DeleteSessionRequest, DeleteSessionResponse, ExportSessionRequest, KeepAliveRequest,
    ListEntriesRequest, ListEntriesResponse, ListSessionsRequest, ListSessionsResponse, MoveRequest, Session,
    SessionRef, WatchRequest, WatchResponse,
};

use super::{Error, Ops, export, given};
use crate::{
    anchor::Reason,
    clock::Millis,
    domain::{
        entry::{Body, EntryId, Image},
        placement::{Destination, Manner},
        session::Decision,
    },
    events::view,
    store::sessions::Page,
};

/// The default and the largest page of each list.
const SESSIONS_PAGE: (u32, u32) = (50, 500);
const ENTRIES_PAGE: (u32, u32) = (100, 1000);
/// A hold is for a piece of work. One that is forgotten must still end.
const MAX_KEEPALIVE_DAYS: u64 = 365;

impl Ops {
    pub async fn cancel(&self, request: SessionRef) -> Result<Session, Error> {
        let session = self.sessions.find(&request.session).await?;
        self.placements.drive(&session).cancel().await?;
        Ok(session.view())
    }

    pub async fn decide(&self, request: DecideRequest) -> Result<Approval, Error> {
        let session = self.sessions.find(&request.session).await?;
        let id = given(request.approval_id).map(|id| id.parse()).transpose();
        let id = id.map_err(|_| Error::Invalid("that is not an approval's id".into()))?;
        let decision = if request.approve { Decision::Approved } else { Decision::Denied };
        Ok(view::approval(&session.change("approval.decide", |draft| draft.decide(id, decision)).await?))
    }

    pub async fn watch(
        &self,
        request: WatchRequest,
    ) -> Result<BoxStream<'static, Result<WatchResponse, Error>>, Error> {
        let events = self.sessions.find(&request.session).await?.watch(&request.cursor);
        Ok(events.map_ok(|events| WatchResponse { events }).err_into().boxed())
    }

    pub async fn move_session(&self, request: MoveRequest) -> Result<Session, Error> {
        let session = self.sessions.find(&request.session).await?;
        let to = match self.config.placement(&request.to).map_err(Error::Invalid)? {
            None => Destination::Gateway,
            Some(profile) => {
                if session.state().placement.profile.as_ref() != Some(&request.to) {
                    session.frozen().await?.sync.suit(&request.to, &profile.sync).map_err(Error::NotNow)?;
                }
                self.environments.preflight(&request.to).await?;
                Destination::Profile(request.to)
            }
        };
        self.placements.owe(session.id());
        self.placements.drive(&session).move_to(to, manner(request.force)).await?;
        Ok(session.view())
    }

    pub async fn get_session(&self, request: SessionRef) -> Result<Session, Error> {
        Ok(self.sessions.find(&request.session).await?.view())
    }

    pub async fn list_sessions(&self, request: ListSessionsRequest) -> Result<ListSessionsResponse, Error> {
        let below = match request.page.as_str() {
            "" => Some((i64::MAX, "")),
            page => page.split_once('-').and_then(|(at, id)| Some((at.parse().ok()?, id))),
        };
        let below = below.ok_or_else(|| Error::Invalid("that page is not one that a listing gave".into()))?;
        let limit = page_size(request.limit, SESSIONS_PAGE);
        let mut found = self.store.sessions(below, &request.search, limit + 1).await?;
        let more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let next_page = found.last().filter(|_| more).map(|last| format!("{}-{}", last.listed_at, last.identity.id));
        let sessions = found.iter().map(|stored| view::session(&stored.identity, &stored.state)).collect();
        Ok(ListSessionsResponse { sessions, next_page: next_page.unwrap_or_default() })
    }

    pub async fn list_entries(&self, request: ListEntriesRequest) -> Result<ListEntriesResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        let page = if request.before > 0 { Page::Before(request.before) } else { Page::After(request.after) };
        let entries = self.store.entries(session.id(), page, page_size(request.limit, ENTRIES_PAGE).into()).await?;
        Ok(ListEntriesResponse { entries: entries.iter().map(view::entry).collect() })
    }

    /// One image of a user message or a tool result.
    pub async fn image(&self, session: &str, entry: EntryId, index: usize) -> Result<Image, Error> {
        let images = match &self.sessions.find(session).await?.entry(entry).await?.body {
            Body::User { images, .. } => images.get(index).cloned(),
            Body::ToolResult(result) => result.images.get(index).cloned(),
            _ => None,
        };
        images.ok_or_else(|| Error::NotFound("that entry has no such image".into()))
    }

    pub async fn keep_alive(&self, request: KeepAliveRequest) -> Result<Session, Error> {
        if request.duration_ms > MAX_KEEPALIVE_DAYS * 86_400_000 {
            return Err(Error::Invalid(format!(
                "a keep-alive lasts at most {MAX_KEEPALIVE_DAYS} days; give a shorter one"
            )));
        }
        let (session, duration) = (self.sessions.find(&request.session).await?, request.duration_ms as Millis);
        let hold = session.change("session.keepalive", |draft| {
            draft.state.keepalive_until = if duration == 0 { 0 } else { draft.now + duration };
            Ok(())
        });
        hold.await?;
        Ok(session.view())
    }

    pub async fn export_session(
        &self,
        request: ExportSessionRequest,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        export::export(self.store.clone(), self.sessions.find(&request.session).await?, &request.format)
    }

    pub async fn delete_session(&self, request: DeleteSessionRequest) -> Result<DeleteSessionResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        let (driver, discard) = (self.placements.drive(&session), request.discard || request.force);
        let unkept = || async {
            let Some(anchor) = self.anchors.open(session.id()).await?.filter(|_| !discard) else { return Ok(None) };
            Ok::<_, Error>(anchor.unkept_work().await?)
        };
        let kept = |unkept_work| Ok(DeleteSessionResponse { deleted: false, unkept_work });
        // Asked before anything is stopped, so that saying no leaves the session as it was.
        if !discard && session.state().anchored {
            driver.save(Reason::Delete).await?;
        }
        if let Some(work) = unkept().await? {
            return kept(work);
        }
        let boxes = self.environments.held_by(session.id());
        driver.vacate(manner(request.force)).await?;
        if let Some(work) = unkept().await? {
            return kept(work);
        }
        driver.delete().await?;
        for environment in boxes {
            environment.ended().await;
        }
        Ok(DeleteSessionResponse { deleted: true, unkept_work: String::new() })
    }
}

pub(super) fn manner(force: bool) -> Manner {
    if force { Manner::Forced } else { Manner::Orderly }
}

pub(super) fn page_size(asked: u32, (default, most): (u32, u32)) -> u32 {
    if asked == 0 { default } else { asked.min(most) }
}
