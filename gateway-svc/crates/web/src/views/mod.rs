//! Keeping a tab's page up to date: each view reads from `ops`, and sends what changed until it is aborted.

mod chat;
mod fragment;
mod reply;
mod session;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use maud::{Markup, html};
use outrigger_protocol::control::{
    EnvironmentRef, ListAuditRequest, ListEnvironmentsRequest, ListSessionsRequest, SessionRef,
};

pub use self::fragment::Fragment;
use super::{
    patch::{Patch, Regions},
    render::{self, environments, new_session, sidebar, usage},
    route::{Before, Route},
    socket::Out,
};
use gateway_ops::{Error, Ops};

/// Boxes, load and the audit trail have no events, so a page that shows them looks this often.
const POLL: Duration = Duration::from_secs(2);
/// However busy the sessions are, the list is read at most this often.
const LIST_INTERVAL: Duration = Duration::from_millis(200);

/// Shows the page at a URL. A failure becomes the page, and one that may pass is tried again.
pub async fn page(ops: Arc<Ops>, url: String, mut out: Out) {
    while let Err(error) = show(&ops, &url, &mut out).await {
        out.send([Patch::fill("page", render::failure(&error))])
            .await;
        if !matches!(error, Error::Unavailable(_) | Error::Limit(_)) {
            return;
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn show(ops: &Ops, url: &str, out: &mut Out) -> Result<(), Error> {
    match Route::parse(url) {
        None => Err(Error::NotFound("there is no page at this address".into())),
        Some(Route::New) => new_session(ops, out).await,
        Some(Route::Session(name, tab)) => session::show(ops, name, tab, out).await,
        Some(Route::Environments(before)) => poll(out, || all_environments(ops, before)).await,
        Some(Route::Environment(id, before)) => {
            poll(out, || one_environment(ops, &id, before)).await
        }
    }
}

/// Shows the sidebar.
pub async fn list(ops: Arc<Ops>, search: String, limit: u32, out: Out) {
    let mut changes = ops.sessions.subscribe();
    let mut regions = Regions::default();
    let request = ListSessionsRequest {
        limit,
        search: search.trim().into(),
        page: String::new(),
    };
    let mut stale = true;
    loop {
        let mut patches =
            Vec::from_iter(regions.update("gateway", sidebar::gateway(&ops.gateway())));
        if stale {
            // Listing covers every change so far, including any that the receiver missed.
            changes = changes.resubscribe();
            let listed = ops.list_sessions(request.clone()).await;
            stale = listed.is_err();
            let html = match listed {
                Ok(listed) => sidebar::sessions(&listed, &request),
                Err(error) => html! { p.list-note { (render::sentence(&error)) } },
            };
            patches.extend(regions.update("sessions", html));
        }
        out.send(patches).await;
        tokio::time::sleep(LIST_INTERVAL).await;
        stale |= tokio::time::timeout(POLL, changes.recv()).await.is_ok();
    }
}

async fn poll<F: Future<Output = Result<Markup, Error>>>(
    out: &mut Out,
    render: impl Fn() -> F,
) -> Result<(), Error> {
    let mut regions = Regions::default();
    loop {
        out.send(regions.update("page", render().await?)).await;
        out.pause(POLL).await;
    }
}

async fn new_session(ops: &Ops, out: &Out) -> Result<(), Error> {
    let recent = ops
        .list_sessions(ListSessionsRequest::default())
        .await?
        .sessions;
    let mut seen = BTreeSet::new();
    let folders: Vec<_> = recent
        .iter()
        .map(|session| session.dir.as_str())
        .filter(|dir| seen.insert(*dir))
        .collect();
    out.send([Patch::fill(
        "page",
        new_session::page(&ops.gateway(), &folders),
    )])
    .await;
    Ok(())
}

async fn all_environments(ops: &Ops, before: Before) -> Result<Markup, Error> {
    let live = ops
        .list_environments(ListEnvironmentsRequest { ended: false })
        .await?
        .environments;
    Ok(environments::all(
        &ops.gateway(),
        &live,
        &trail(ops, "", "", before).await?,
    ))
}

async fn one_environment(ops: &Ops, id: &str, before: Before) -> Result<Markup, Error> {
    let environment = ops
        .get_environment(EnvironmentRef {
            environment: id.into(),
        })
        .await?;
    Ok(environments::one(
        &environment,
        &trail(ops, &environment.id, "", before).await?,
    ))
}

async fn trail(
    ops: &Ops,
    environment: &str,
    session: &str,
    before: Before,
) -> Result<usage::Trail, Error> {
    let environment = environment.into();
    let session = session.into();
    let audit = ops
        .list_audit(ListAuditRequest {
            environment,
            session,
            limit: usage::AUDIT_ROWS,
            before,
        })
        .await?;
    let mut names = HashMap::new();
    for id in BTreeSet::from_iter(
        audit
            .rows
            .iter()
            .map(|row| &row.session_id)
            .filter(|id| !id.is_empty()),
    ) {
        names.insert(
            id.clone(),
            ops.get_session(SessionRef {
                session: id.clone(),
            })
            .await
            .ok()
            .map(|it| it.name),
        );
    }
    Ok(usage::Trail {
        audit,
        before,
        names,
    })
}
