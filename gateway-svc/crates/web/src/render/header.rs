//! What a session's tabs share: its title, status, menu and banners.

use std::mem::discriminant;

use gateway_config::LOCAL;
use gateway_ops::parse::{self, SessionStatus, TurnOutcome};
use gateway_support::clock;
use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, ProjectRef, Session};

use super::{
    banners::banners,
    format,
    icon::Icon,
    widgets::{TimeStyle, badge, not_isolated_tag, sidebar_button, time},
};
use crate::{
    action::{ProjectAction, SessionAction},
    page_route::{NEWEST, PageRoute, SessionTab},
    patch::{DomPatch, SentRegions},
};

/// A whole page: the header and the banners, and then the tab's `body`.
pub fn page(session: &Session, gateway: &Gateway, tab: SessionTab, body: &Markup) -> Markup {
    html! {
        header #head.top data-session=(session.id) { (header_rows(session, tab)) }
        #banners { (banners(session, gateway)) }
        (body)
    }
}

/// The patches that bring the header and the banners up to date.
pub fn update(
    regions: &mut SentRegions,
    session: &Session,
    gateway: &Gateway,
    tab: SessionTab,
) -> Vec<DomPatch> {
    let mut patches = Vec::new();
    patches.extend(regions.update("head", header_rows(session, tab)));
    patches.extend(regions.update("banners", banners(session, gateway)));
    patches
}

/// The session's title, or its name if its first message had only images.
pub(super) fn title(session: &Session) -> &str {
    if session.title.is_empty() {
        &session.name
    } else {
        &session.title
    }
}

/// The session's status, unless something else matters more to its user.
pub(super) fn status_badge(session: &Session) -> Markup {
    let has_diverged = !session.diverged.is_empty();
    let has_failed = parse::turn_outcome(&session.last_outcome) == Some(TurnOutcome::Failed);
    let word = match parse::session_status(session) {
        _ if session.approval.is_some() => "needs approval",
        Some(SessionStatus::Idle | SessionStatus::Reclaimed) if has_diverged => "diverged",
        Some(SessionStatus::Idle) if has_failed => "failed",
        _ => &session.status,
    };
    badge(word)
}

fn header_rows(session: &Session, shown: SessionTab) -> Markup {
    let placement = parse::placement(session);
    html! {
        .top-row {
            (sidebar_button())
            (titles(session))
            #status role="status" {
                (not_isolated_tag(&placement.not_isolated)) (status_badge(session))
            }
            (menu(session))
        }
        .top-row.tab-row {
            nav.tabs aria-label="Session" {
                (tab_link(session, SessionTab::Chat, shown))
                (tab_link(session, SessionTab::Changes, shown))
                (tab_link(session, SessionTab::Usage(NEWEST), shown))
            }
            (facts(session))
        }
    }
}

fn titles(session: &Session) -> Markup {
    html! {
        .titles {
            h1 title=(session.title) { (title(session)) }
            p.subtitle {
                span { (session.name) }
                span.folder title=(session.dir) {
                    (Icon::Folder) span { (format::folder(&session.dir)) }
                }
                @if !session.parent_id.is_empty() {
                    a href=(PageRoute::chat(&session.parent_id)) { "Parent session" }
                }
            }
        }
    }
}

fn tab_link(session: &Session, tab: SessionTab, shown: SessionTab) -> Markup {
    let label = match tab {
        SessionTab::Chat => "Chat",
        SessionTab::Changes => "Changes",
        SessionTab::Usage(_) => "Usage",
    };
    // Every page of the audit trail is the same tab.
    let is_shown = discriminant(&tab) == discriminant(&shown);
    let route = PageRoute::Session(session.name.clone(), tab);
    html! { a href=(route) aria-current=[is_shown.then_some("page")] { (label) } }
}

fn facts(session: &Session) -> Markup {
    let usage = session.usage.unwrap_or_default();
    let cost_micros = usage
        .cost_micros
        .saturating_add(session.children_cost_micros);
    let keepalive_until = parse::placement(session).keepalive_until_ms;
    html! {
        p.subtitle.facts {
            @if is_kept_alive(session) {
                span #held { "Kept alive until " (time(keepalive_until, TimeStyle::Clock)) }
            }
            @if usage.input_tokens > 0 {
                span { (format::count(usage.input_tokens + usage.output_tokens)) " tokens" }
            }
            @if cost_micros > 0 || session.max_cost_micros > 0 {
                span #cost {
                    (format::dollars(cost_micros))
                    @if session.max_cost_micros > 0 {
                        " of " (format::dollars(session.max_cost_micros))
                    }
                }
            }
            @if !session.effort.is_empty() { span { (session.effort) " effort" } }
        }
    }
}

fn is_kept_alive(session: &Session) -> bool {
    parse::placement(session).keepalive_until_ms > clock::now()
}

fn menu(session: &Session) -> Markup {
    let environment_id = &parse::placement(session).environment_id;
    let delete = SessionAction::AskDelete.on(session);
    let show_project = ProjectAction::Show.on(&ProjectRef {
        dir: session.dir.clone(),
        placement: parse::placement(session).profile.clone(),
        ..ProjectRef::default()
    });
    html! {
        details #session-menu.menu {
            summary.icon-button aria-label="Session actions" title="Session actions" {
                (Icon::More)
            }
            .menu-items {
                @if !environment_id.is_empty() { (box_menu_items(session, environment_id)) }
                (menu_item(session, SessionAction::AskSettings, "Settings…"))
                (menu_item(session, SessionAction::Compact, "Summarise the conversation"))
                button type="button" data-action=(show_project) { "Project…" }
                (export_item(session, "markdown", "md", "Markdown"))
                (export_item(session, "jsonl", "jsonl", "JSON Lines"))
                hr;
                button.danger-text type="button" data-action=(delete) { "Delete…" }
            }
        }
    }
}

fn box_menu_items(session: &Session, environment_id: &str) -> Markup {
    html! {
        (menu_item(session, SessionAction::move_to(LOCAL), "Pull back to the Gateway"))
        a href=(PageRoute::environment(environment_id)) { "Show its box" }
        hr;
        (menu_item(session, SessionAction::KeepAlive { hours: 4 }, "Keep alive for 4 hours"))
        (menu_item(session, SessionAction::KeepAlive { hours: 24 }, "Keep alive for a day"))
        (menu_item(session, SessionAction::KeepAlive { hours: 168 }, "Keep alive for a week"))
        @if is_kept_alive(session) {
            (menu_item(session, SessionAction::KeepAlive { hours: 0 }, "Stop keeping alive"))
        }
        hr;
    }
}

fn menu_item(session: &Session, action: SessionAction, label: &str) -> Markup {
    html! { button type="button" data-action=(action.on(session)) { (label) } }
}

fn export_item(session: &Session, format: &str, extension: &str, label: &str) -> Markup {
    html! {
        button type="button" data-do="download"
            data-url={ "/api/sessions/" (session.id) "/export/" (format) }
            data-name={ (session.name) "." (extension) } { "Export as " (label) }
    }
}
