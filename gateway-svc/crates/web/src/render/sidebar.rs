//! The list of sessions, and the Gateway's load under it.

use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, ListSessionsRequest, ListSessionsResponse, Session};

use super::{Icon, badge, not_isolated_tag, placement, time};
use crate::{action::Verb, route::Route};

pub fn sessions(listed: &ListSessionsResponse, request: &ListSessionsRequest) -> Markup {
    let all = &listed.sessions;
    let has_parent = |child: &Session| {
        !child.parent_id.is_empty() && all.iter().any(|it| it.id == child.parent_id)
    };
    html! {
        ul {
            @for session in all.iter().filter(|session| !has_parent(session)) {
                li id={ "listed-" (session.id) } {
                    (row(session))
                    @let mut children = all.iter().filter(|child| child.parent_id == session.id).peekable();
                    @if children.peek().is_some() {
                        ul.children aria-label="Dispatched sessions" {
                            @for child in children { li id={ "listed-" (child.id) } { (row(child)) } }
                        }
                    }
                }
            }
        }
        @if all.is_empty() {
            p.list-note { @if request.search.is_empty() { "No sessions yet." } @else { "No session matches." } }
        } @else if !listed.next_page.is_empty() {
            // A page that is shorter than we asked for, with more to come, is the largest that there is.
            @if all.len() < request.limit as usize {
                p.list-note { "Search to find older sessions." }
            } @else {
                button #more-sessions.nav-link type="button" data-do="more" { "Show more" }
            }
        }
    }
}

pub fn gateway(gateway: &Gateway) -> Markup {
    html! {
        @if gateway.shedding {
            p.pressure role="status" { (Icon::Alert) "The Gateway is at capacity. New model calls are waiting." }
        }
        @if gateway.queued > 0 {
            p.pressure role="status" {
                (Icon::Alert) (gateway.queued) " waiting for a box, at the limit of max_workers."
            }
        }
        a.nav-link href=(Route::Environments(0)) {
            @if gateway.profiles.is_empty() { (Icon::Chart) "Usage" } @else {
                (Icon::Box) "Environments"
                span.count title="Boxes in use, and the limit" { (gateway.workers) " / " (gateway.max_workers) }
            }
        }
    }
}

/// `assets/unread.js` reads the data attributes.
fn row(session: &Session) -> Markup {
    let place = placement::of(session);
    html! {
        .row data-session=(session.id) data-answered=(session.messages_answered) data-updated=(session.updated_at_ms)
            data-waiting[session.approval.is_some()] {
            a href=(Route::chat(&session.name)) title=(session.name) {
                span.row-title { span.unread role="img" aria-label="Unread" {} (placement::title(session)) }
                span.row-facts {
                    (badge(placement::status(session)))
                    @if !place.profile.is_empty() { span.where { (Icon::Box) span { (place.profile) } } }
                    (not_isolated_tag(&place.not_isolated))
                    (time(session.updated_at_ms, "span"))
                }
            }
            button.icon-button type="button" data-action=(Verb::AskDelete.on(session))
                aria-label={ "Delete " (session.name) } title="Delete" { (Icon::Trash) }
        }
    }
}
