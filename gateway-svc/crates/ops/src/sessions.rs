//! Steering, moving, reading and deleting sessions.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use outrigger_protocol::control::{
    Approval, DecideRequest, DeleteSessionRequest, DeleteSessionResponse, ExportSessionRequest,
    GetMessageRequest, GetMessageResponse, KeepAliveRequest, ListEntriesRequest,
    ListEntriesResponse, ListSessionsRequest, ListSessionsResponse, MoveRequest, Session,
    SessionRef, WatchRequest, WatchResponse,
};

use super::{Error, Ops, export, given};
use gateway_anchor::Reason;
use gateway_domain::{
    entry::{Body, EntryId, Image},
    placement::{Destination, MoveMode},
    session::Decision,
};
use gateway_environment::Environment;
use gateway_events::view;
use gateway_placement::Driver;
use gateway_store::sessions::Page;
use gateway_support::clock::Millis;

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
        let decision = if request.approve {
            Decision::Approved
        } else {
            Decision::Denied
        };
        Ok(view::approval(
            &session
                .change("approval.decide", |draft| draft.decide(id, decision))
                .await?,
        ))
    }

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
        if !self.hosted {
            return Ok(events.boxed());
        }
        // The host waits for its watchers, so one that waited for an abandoned session would keep both for ever.
        let placements = self.placements.clone();
        let abandoned = async move {
            placements.abandoned(&session).await;
            let name = &session.identity.name;
            Err(Error::NotNow(format!(
                "session {name} has work to do, but no Gateway is running it; `gateway-svc serve` resumes it"
            )))
        };
        Ok(stream::select(events, stream::once(abandoned)).boxed())
    }

    pub async fn move_session(&self, request: MoveRequest) -> Result<Session, Error> {
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;
        let to = match self.config.placement(&request.to).map_err(Error::Invalid)? {
            None => Destination::Gateway,
            Some(_) => {
                let is_there = session
                    .state()
                    .placement
                    .assignment()
                    .is_some_and(|assignment| assignment.profile == request.to);
                if request.force || !is_there {
                    gateway_placement::check_sync_rules(&self.config, &session, &request.to)
                        .await?;
                }
                self.environments.preflight(&request.to).await?;
                Destination::Profile(request.to)
            }
        };
        self.placements.owe(session.id());
        self.placements
            .drive(&session)
            .move_to(to, mode(request.force))
            .await?;
        Ok(session.view())
    }

    pub async fn get_session(&self, request: SessionRef) -> Result<Session, Error> {
        Ok(self.sessions.find(&request.session).await?.view())
    }

    pub async fn get_message(
        &self,
        request: GetMessageRequest,
    ) -> Result<GetMessageResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;
        // Read before the ending, so that a message is never called saved without its outcome.
        let messages = session.state().messages;
        let message = request.message;
        if !(1..=messages.sent).contains(&message) {
            return Err(Error::NotFound(format!(
                "the session's messages are numbered 1 to {}",
                messages.sent
            )));
        }
        let ending = self
            .store
            .ending(session.id(), message)
            .await?
            .unwrap_or_default();
        let work = if ending.work_lost || (messages.saved + 1..=messages.lost).contains(&message) {
            "lost"
        } else if message <= messages.saved {
            "saved"
        } else {
            "pending"
        };
        Ok(GetMessageResponse {
            message,
            outcome: ending.outcome,
            error: ending.error.unwrap_or_default(),
            last_entry: ending.last_entry.get(),
            work: work.into(),
        })
    }

    pub async fn list_sessions(
        &self,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse, Error> {
        let below = match request.page.as_str() {
            "" => Some((i64::MAX, "")),
            page => page
                .split_once('-')
                .and_then(|(at, id)| Some((at.parse().ok()?, id))),
        };
        let below = below
            .ok_or_else(|| Error::Invalid("that page is not one that a listing gave".into()))?;
        let limit = page_size(request.limit, SESSIONS_PAGE);
        let mut found = self
            .store
            .sessions(below, &request.search, limit + 1)
            .await?;
        let more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let next_page = found
            .last()
            .filter(|_| more)
            .map(|last| format!("{}-{}", last.listed_at, last.identity.id));
        let sessions = found
            .iter()
            .map(|stored| view::session(&stored.identity, &stored.state))
            .collect();
        Ok(ListSessionsResponse {
            sessions,
            next_page: next_page.unwrap_or_default(),
        })
    }

    pub async fn list_entries(
        &self,
        request: ListEntriesRequest,
    ) -> Result<ListEntriesResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        let page = if request.before > 0 {
            Page::Before(EntryId::new(request.before))
        } else {
            Page::After(EntryId::new(request.after))
        };
        let entries = self
            .store
            .entries(
                session.id(),
                page,
                page_size(request.limit, ENTRIES_PAGE).into(),
            )
            .await?;
        Ok(ListEntriesResponse {
            entries: entries.iter().map(view::entry).collect(),
        })
    }

    /// One image of a user message or a tool result.
    pub async fn image(&self, session: &str, entry: u64, index: usize) -> Result<Image, Error> {
        let images = match &self
            .sessions
            .find(session)
            .await?
            .entry(EntryId::new(entry))
            .await?
            .body
        {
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
        let session = self.sessions.find(&request.session).await?;
        let duration = request.duration_ms as Millis;
        let hold = session.change("session.keepalive", |draft| {
            draft.keep_alive_for(duration);
            Ok(())
        });
        hold.await?;
        Ok(session.view())
    }

    pub async fn export_session(
        &self,
        request: ExportSessionRequest,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        export::export(
            self.store.clone(),
            self.sessions.find(&request.session).await?,
            &request.format,
        )
    }

    pub async fn delete_session(
        &self,
        request: DeleteSessionRequest,
    ) -> Result<DeleteSessionResponse, Error> {
        let session = self.sessions.find(&request.session).await?;
        let discard = request.discard || request.force;
        if session.state().damaged.is_some() {
            return self.delete_damaged(&session, discard).await;
        }
        let driver = self.placements.drive(&session);
        let unkept = || async {
            let Some(anchor) = self.anchors.open(session.id()).await?.filter(|_| !discard) else {
                return Ok(None);
            };
            Ok::<_, Error>(anchor.unkept_work().await?)
        };
        let kept = |unkept_work| {
            Ok(DeleteSessionResponse {
                deleted: false,
                unkept_work,
            })
        };
        // Asked before anything is stopped, so that saying no leaves the session as it was.
        if !discard && session.state().anchored {
            driver.save(Reason::Delete).await?;
        }
        if let Some(work) = unkept().await? {
            return kept(work);
        }
        let boxes = self.environments.held_by(session.id());
        driver.vacate(mode(request.force)).await?;
        if let Some(work) = unkept().await? {
            return kept(work);
        }
        self.finish_deleting(&driver, boxes).await
    }

    /// Nothing can be collected for a damaged session, so its box counts as work that would be lost.
    async fn delete_damaged(
        &self,
        session: &Arc<gateway_session::Session>,
        discard: bool,
    ) -> Result<DeleteSessionResponse, Error> {
        let boxes = self.environments.held_by(session.id());
        if !discard {
            let mut unkept = Vec::new();
            if let Some(anchor) = self.anchors.open(session.id()).await? {
                unkept.extend(anchor.unkept_work().await?);
            }
            for environment in &boxes {
                unkept.push(format!(
                    "the box {}, which may hold changes that cannot be collected",
                    environment.id()
                ));
            }
            if !unkept.is_empty() {
                return Ok(DeleteSessionResponse {
                    deleted: false,
                    unkept_work: unkept.join(", and "),
                });
            }
        }
        self.finish_deleting(&self.placements.drive(session), boxes)
            .await
    }

    async fn finish_deleting(
        &self,
        driver: &Arc<Driver>,
        boxes: Vec<Arc<Environment>>,
    ) -> Result<DeleteSessionResponse, Error> {
        driver.delete().await?;
        for environment in boxes {
            environment.ended().await;
        }
        Ok(DeleteSessionResponse {
            deleted: true,
            unkept_work: String::new(),
        })
    }
}

pub(super) fn mode(force: bool) -> MoveMode {
    if force {
        MoveMode::Forced
    } else {
        MoveMode::Orderly
    }
}

pub(super) fn page_size(asked: u32, (default, most): (u32, u32)) -> u32 {
    if asked == 0 { default } else { asked.min(most) }
}
