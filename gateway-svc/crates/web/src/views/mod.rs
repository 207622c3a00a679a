//! Keeping a tab's page up to date. Each view reads from `ops`, and sends what has changed, until
//! its task is aborted.
//!
//! - [`session`]: a session's three tabs, with [`chat`] and [`live_reply`] for the first of them.
//! - [`environments`]: the pages of boxes.
//! - [`sidebar`]: the list of sessions.
//! - [`fragment`]: the parts of a page that load on demand.
//! - [`reads`]: the reads that several of these share.

mod chat;
mod environments;
mod fragment;
mod live_reply;
mod reads;
mod session;
mod sidebar;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::ListSessionsRequest;

pub use self::{fragment::load_fragment, sidebar::show_sidebar};
use crate::{
    frame::ViewSender,
    page_route::PageRoute,
    patch::DomPatch,
    render::{self, FirstTarget},
};

/// Boxes, load and the audit trail have no events, so a page that shows them reads them this often.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Shows the page at a URL. A failure becomes the page, and a transient one is retried.
pub async fn show_page(ops: Arc<Ops>, url: String, mut sender: ViewSender) {
    while let Err(error) = try_show_page(&ops, &url, &mut sender).await {
        sender
            .send([DomPatch::fill("page", render::failure_page(&error))])
            .await;
        let is_transient = matches!(error, Error::Unavailable(_) | Error::Limit(_));
        if !is_transient {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn try_show_page(ops: &Ops, url: &str, sender: &mut ViewSender) -> Result<(), Error> {
    let Some(route) = PageRoute::parse(url) else {
        return Err(Error::NotFound("there is no page at this address".into()));
    };
    match route {
        PageRoute::NewSession => show_new_session(ops, sender).await,
        PageRoute::Session(name, tab) => session::show(ops, name, tab, sender).await,
        PageRoute::Environments(cursor) => environments::show_all(ops, cursor, sender).await,
        PageRoute::Environment(id, cursor) => {
            environments::show_one(ops, &id, cursor, sender).await
        }
    }
}

async fn show_new_session(ops: &Ops, sender: &ViewSender) -> Result<(), Error> {
    let recent = ops.list_sessions(ListSessionsRequest::default()).await?;
    let mut seen = BTreeSet::new();
    let mut folders = Vec::new();
    for session in &recent.sessions {
        if seen.insert(&session.dir) {
            folders.push(session.dir.as_str());
        }
    }
    let first_target = if ops.any_project_chooses_profile().await? {
        FirstTarget::ProjectsChoice
    } else {
        FirstTarget::DefaultPlacement
    };
    let page = render::new_session::page(&ops.gateway(), &folders, first_target);
    sender.send([DomPatch::fill("page", page)]).await;
    Ok(())
}
