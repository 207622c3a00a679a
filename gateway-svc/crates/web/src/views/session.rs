//! A session's three tabs. All follow its events, for the header and the banners that they share.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use gateway_ops::{Error, Ops};
use maud::{Markup, html};
use outrigger_protocol::control::{Event, Session, SessionRef, WatchRequest, event};

use super::{
    POLL_INTERVAL,
    chat::ChatView,
    reads::{AuditScope, read_audit_page},
};
use crate::{
    advice::explain,
    frame::ViewSender,
    page_route::{AuditCursor, PageRoute, SessionTab},
    patch::{DomPatch, SentRegions},
    render::{self, changes, header, usage},
};

/// After a frame, events are left to gather for this long, so that a fast model costs a tab at most
/// 40 frames a second. The first token after a pause goes at once.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(25);

pub async fn show(
    ops: &Ops,
    name: String,
    tab: SessionTab,
    sender: &mut ViewSender,
) -> Result<(), Error> {
    let session = ops.get_session(SessionRef { session: name }).await?;
    let result = match tab {
        SessionTab::Chat => show_chat(ops, &session, sender).await,
        SessionTab::Changes | SessionTab::Usage(_) => show_report(ops, session, tab, sender).await,
    };
    if let Err(Error::NotFound(_)) = result {
        // The session was deleted while it was shown.
        sender.send([DomPatch::go(&PageRoute::NewSession)]).await;
        return Ok(());
    }
    result
}

fn watch_from_snapshot(session: &Session) -> WatchRequest {
    WatchRequest {
        session: session.id.clone(),
        cursor: String::new(),
    }
}

async fn show_chat(ops: &Ops, session: &Session, sender: &ViewSender) -> Result<(), Error> {
    let mut batches = ops.watch(watch_from_snapshot(session)).await?;
    let mut chat = ChatView::new(ops.gateway());
    while let Some(batch) = batches.try_next().await? {
        let patches = chat.apply_events(ops, batch.events).await?;
        sender.send(patches).await;
        tokio::time::sleep(MIN_FRAME_INTERVAL).await;
    }
    Ok(())
}

/// Shows the Changes or the Usage tab, whose body is read whole each time.
async fn show_report(
    ops: &Ops,
    mut session: Session,
    tab: SessionTab,
    sender: &mut ViewSender,
) -> Result<(), Error> {
    let gateway = ops.gateway();
    let mut batches = ops.watch(watch_from_snapshot(&session)).await?;
    let report = report_or_failure(ops, &session, tab).await;
    let body = html! { #report.scroller tabindex="0" { (report) } };
    let page = header::page(&session, &gateway, tab, &body);
    sender.send([DomPatch::fill("page", page)]).await;

    let mut regions = SentRegions::default();
    let mut shown_checkpoint_at = session.checkpoint_at_ms;
    let mut last_read = Instant::now();
    loop {
        let has_action_ended = tokio::select! {
            batch = batches.try_next() => {
                let Some(batch) = batch? else { return Ok(()) };
                if let Some(newest) = batch.events.into_iter().rev().find_map(session_in) {
                    session = newest;
                }
                false
            }
            has_ended = sender.wait_for_action(POLL_INTERVAL) => has_ended,
        };
        let mut patches = header::update(&mut regions, &session, &gateway, tab);

        // Reading the changes runs git, so that tab is not polled.
        let is_poll_due = tab != SessionTab::Changes && last_read.elapsed() >= POLL_INTERVAL;
        let has_new_checkpoint = shown_checkpoint_at != session.checkpoint_at_ms;
        if has_action_ended || has_new_checkpoint || is_poll_due {
            shown_checkpoint_at = session.checkpoint_at_ms;
            last_read = Instant::now();
            let report = report_or_failure(ops, &session, tab).await;
            patches.extend(regions.update("report", report));
        }
        sender.send(patches).await;
        tokio::time::sleep(MIN_FRAME_INTERVAL).await;
    }
}

/// A failure is shown in place of the report, under a header that still offers the ways out.
async fn report_or_failure(ops: &Ops, session: &Session, tab: SessionTab) -> Markup {
    let report = match tab {
        SessionTab::Usage(cursor) => usage_report(ops, session, cursor).await,
        _ => changes_report(ops, session).await,
    };
    let report =
        report.unwrap_or_else(|error| render::empty_state("Nothing to show yet", &explain(&error)));
    html! { .column.wide { (report) } }
}

async fn usage_report(ops: &Ops, session: &Session, cursor: AuditCursor) -> Result<Markup, Error> {
    let audit = read_audit_page(ops, AuditScope::Session(&session.id), cursor).await?;
    Ok(usage::report(&audit, |cursor| {
        PageRoute::Session(session.name.clone(), SessionTab::Usage(cursor))
    }))
}

async fn changes_report(ops: &Ops, session: &Session) -> Result<Markup, Error> {
    let reference = SessionRef {
        session: session.id.clone(),
    };
    let (changes, listed, anchor) = tokio::try_join!(
        ops.get_changes(reference.clone()),
        ops.list_checkpoints(reference.clone()),
        ops.get_path(reference)
    )?;
    Ok(changes::report(
        session,
        &changes,
        &listed.checkpoints,
        &anchor.path,
    ))
}

fn session_in(event: Event) -> Option<Session> {
    match event.event? {
        event::Event::Session(session) => Some(*session),
        event::Event::Snapshot(snapshot) => snapshot.session,
        _ => None,
    }
}
