//! A session's three tabs. All follow its events, for the header and the banners that they share.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use maud::{Markup, html};
use outrigger_protocol::control::{Event, Session, SessionRef, WatchRequest, event};

use super::{POLL, chat::Chat, trail};
use crate::{
    patch::{Patch, Regions},
    render::{self, changes, header, usage},
    route::{Route, Tab},
    socket::Out,
};
use gateway_ops::{Error, Ops};

/// After sending, events are left to gather for this long, so that a fast model costs a tab 40 frames a second. The
/// first token after a pause goes at once.
const FRAME: Duration = Duration::from_millis(25);

pub async fn show(ops: &Ops, name: String, tab: Tab, out: &mut Out) -> Result<(), Error> {
    let session = ops.get_session(SessionRef { session: name }).await?;
    let followed = match tab {
        Tab::Chat => chat(ops, &session.id, out).await,
        Tab::Changes | Tab::Usage(_) => report(ops, session, tab, out).await,
    };
    if let Err(Error::NotFound(_)) = followed {
        // It was deleted while it was shown.
        out.send([Patch::go(&Route::New)]).await;
        return Ok(());
    }
    followed
}

async fn chat(ops: &Ops, id: &str, out: &Out) -> Result<(), Error> {
    let mut events = ops
        .watch(WatchRequest {
            session: id.into(),
            cursor: String::new(),
        })
        .await?;
    let mut chat = Chat::new(ops.gateway());
    while let Some(batch) = events.try_next().await? {
        out.send(chat.take(ops, batch.events).await?).await;
        tokio::time::sleep(FRAME).await;
    }
    Ok(())
}

async fn report(ops: &Ops, mut session: Session, tab: Tab, out: &mut Out) -> Result<(), Error> {
    let gateway = ops.gateway();
    let mut events = ops
        .watch(WatchRequest {
            session: session.id.clone(),
            cursor: String::new(),
        })
        .await?;
    let mut regions = Regions::default();
    let body = html! { #report.scroller tabindex="0" { (report_body(ops, &session, tab).await) } };
    out.send([Patch::fill(
        "page",
        header::page(&session, &gateway, tab, &body),
    )])
    .await;
    let mut read = (session.checkpoint_at_ms, Instant::now());
    loop {
        let acted = tokio::select! {
            batch = events.try_next() => {
                let Some(batch) = batch? else { return Ok(()) };
                session = batch.events.into_iter().rev().find_map(session_of).unwrap_or(session);
                false
            }
            acted = out.pause(POLL) => acted,
        };
        let mut patches = header::update(&mut regions, &session, &gateway, tab);
        // Changes cost git commands, so they are read again only after a checkpoint or an action.
        if acted
            || read.0 != session.checkpoint_at_ms
            || tab != Tab::Changes && read.1.elapsed() >= POLL
        {
            read = (session.checkpoint_at_ms, Instant::now());
            patches.extend(regions.update("report", report_body(ops, &session, tab).await));
        }
        out.send(patches).await;
        tokio::time::sleep(FRAME).await;
    }
}

/// A failure is shown in place, under a header that still offers the ways out.
async fn report_body(ops: &Ops, session: &Session, tab: Tab) -> Markup {
    let read = async {
        let reference = SessionRef {
            session: session.id.clone(),
        };
        if let Tab::Usage(before) = tab {
            let page = |before| Route::Session(session.name.clone(), Tab::Usage(before));
            return Ok(usage::report(
                &trail(ops, "", &session.id, before).await?,
                page,
            ));
        }
        let (changes, kept, anchor) = tokio::try_join!(
            ops.get_changes(reference.clone()),
            ops.list_checkpoints(reference.clone()),
            ops.get_path(reference)
        )?;
        Ok(changes::report(
            session,
            &changes,
            &kept.checkpoints,
            &anchor.path,
        ))
    };
    let failed = |error: Error| render::empty("Nothing to show yet", &render::sentence(&error));
    html! { .column.wide { (read.await.unwrap_or_else(failed)) } }
}

fn session_of(event: Event) -> Option<Session> {
    match event.event? {
        event::Event::Session(session) => Some(*session),
        event::Event::Snapshot(snapshot) => snapshot.session,
        _ => None,
    }
}
