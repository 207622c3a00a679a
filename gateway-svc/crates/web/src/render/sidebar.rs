//! The list of sessions, and the Gateway's load under it.

use gateway_ops::{Error, parse};
use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, ListSessionsRequest, ListSessionsResponse, Session};

use super::{
    header,
    icon::Icon,
    widgets::{TimeStyle, not_isolated_tag, time},
};
use crate::{
    action::SessionAction,
    advice::explain,
    page_route::{NEWEST, PageRoute},
};

/// A child session is shown under its parent, if the parent is listed too.
pub fn session_list(listed: &ListSessionsResponse, request: &ListSessionsRequest) -> Markup {
    let sessions = &listed.sessions;
    html! {
        ul {
            @for session in sessions {
                @if !has_listed_parent(session, sessions) {
                    li id={ "listed-" (session.id) } {
                        (row(session))
                        (children(session, sessions))
                    }
                }
            }
        }
        (list_footer(listed, request))
    }
}

/// Stands in for a list that could not be read.
pub fn failure(error: &Error) -> Markup {
    list_note(&explain(error))
}

fn has_listed_parent(child: &Session, sessions: &[Session]) -> bool {
    !child.parent_id.is_empty() && sessions.iter().any(|session| session.id == child.parent_id)
}

fn children(parent: &Session, sessions: &[Session]) -> Markup {
    let children: Vec<_> = sessions
        .iter()
        .filter(|session| session.parent_id == parent.id)
        .collect();
    html! {
        @if !children.is_empty() {
            ul.children aria-label="Dispatched sessions" {
                @for child in children { li id={ "listed-" (child.id) } { (row(child)) } }
            }
        }
    }
}

/// `assets/unread.js` reads the data attributes.
fn row(session: &Session) -> Markup {
    let placement = parse::placement(session);
    let delete = SessionAction::AskDelete.on(session);
    html! {
        .row data-session=(session.id) data-answered=(session.messages_answered)
            data-updated=(session.updated_at_ms) data-waiting[session.approval.is_some()] {
            a href=(PageRoute::chat(&session.name)) title=(session.name) {
                span.row-title {
                    span.unread role="img" aria-label="Unread" {}
                    (header::title(session))
                }
                span.row-facts {
                    (header::status_badge(session))
                    @if !placement.profile.is_empty() {
                        span.where { (Icon::Box) span { (placement.profile) } }
                    }
                    (not_isolated_tag(&placement.not_isolated))
                    (time(session.updated_at_ms, TimeStyle::Elapsed))
                }
            }
            button.icon-button type="button" data-action=(delete)
                aria-label={ "Delete " (session.name) } title="Delete" { (Icon::Trash) }
        }
    }
}

fn list_footer(listed: &ListSessionsResponse, request: &ListSessionsRequest) -> Markup {
    if listed.sessions.is_empty() && request.search.is_empty() {
        list_note("No sessions yet.")
    } else if listed.sessions.is_empty() {
        list_note("No session matches.")
    } else if listed.next_page.is_empty() {
        html! {}
    } else if listed.sessions.len() < request.limit as usize {
        // There are more, yet the page is shorter than was asked for. So it cannot grow any larger.
        list_note("Search to find older sessions.")
    } else {
        html! { button #more-sessions.nav-link type="button" data-do="more" { "Show more" } }
    }
}

fn list_note(text: &str) -> Markup {
    html! { p.list-note { (text) } }
}

pub fn gateway_load(gateway: &Gateway) -> Markup {
    html! {
        @if !gateway.config_error.is_empty() {
            p #config-error.pressure role="status" {
                (Icon::Alert)
                span { "The last good config stays in force: " (gateway.config_error) }
            }
        }
        @if !gateway.needs_restart.is_empty() {
            p #needs-restart.pressure role="status" {
                (Icon::Alert)
                span { "Restart the Gateway to apply " (gateway.needs_restart.join(", ")) "." }
            }
        }
        @if gateway.shedding {
            p.pressure role="status" {
                (Icon::Alert) "The Gateway is at capacity. New model calls are waiting."
            }
        }
        @if gateway.queued > 0 {
            p.pressure role="status" {
                (Icon::Alert) (gateway.queued) " waiting for a box, at the limit of max_workers."
            }
        }
        a.nav-link href=(PageRoute::Environments(NEWEST)) {
            @if gateway.profiles.is_empty() {
                (Icon::Chart) "Usage"
            } @else {
                (Icon::Box) "Environments"
                span.count title="Boxes in use, and the limit" {
                    (gateway.workers) " / " (gateway.max_workers)
                }
            }
        }
    }
}
