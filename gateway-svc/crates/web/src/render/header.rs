//! What a session's tabs share: its title, state, menu and banners.

use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, Session};

use super::{Icon, badge, format, not_isolated_tag, placement, sidebar_button, time};
use crate::{
    action::Verb,
    patch::{Patch, Regions},
    route::{Route, Tab},
};
use gateway_support::clock;

const HOLDS: [(u32, &str); 3] = [(4, "4 hours"), (24, "a day"), (168, "a week")];

pub fn page(session: &Session, gateway: &Gateway, tab: Tab, body: &Markup) -> Markup {
    html! {
        header #head.top data-session=(session.id) { (head(session, tab)) }
        #banners { (placement::banners(session, gateway)) }
        (body)
    }
}

pub fn update(regions: &mut Regions, session: &Session, gateway: &Gateway, tab: Tab) -> Vec<Patch> {
    let banners = regions.update("banners", placement::banners(session, gateway));
    regions
        .update("head", head(session, tab))
        .into_iter()
        .chain(banners)
        .collect()
}

fn head(session: &Session, shown: Tab) -> Markup {
    let place = placement::of(session);
    let usage = session.usage.unwrap_or_default();
    let held = place.keepalive_until_ms > clock::now();
    html! {
        .top-row {
            (sidebar_button())
            .titles {
                h1 title=(session.title) { (placement::title(session)) }
                p.subtitle {
                    span { (session.name) }
                    span.folder title=(session.dir) { (Icon::Folder) span { (format::folder(&session.dir)) } }
                    @if !session.parent_id.is_empty() { a href=(Route::chat(&session.parent_id)) { "Parent session" } }
                }
            }
            #status role="status" { (not_isolated_tag(&place.not_isolated)) (badge(placement::status(session))) }
            (menu(session, held))
        }
        .top-row.tab-row {
            nav.tabs aria-label="Session" {
                @for (tab, label) in [(Tab::Chat, "Chat"), (Tab::Changes, "Changes"), (Tab::Usage(0), "Usage")] {
                    @let current = std::mem::discriminant(&tab) == std::mem::discriminant(&shown);
                    a href=(Route::Session(session.name.clone(), tab)) aria-current=[current.then_some("page")] {
                        (label)
                    }
                }
            }
            p.subtitle.facts {
                @if held { span #held { "Kept alive until " (time(place.keepalive_until_ms, "clock")) } }
                @if usage.input_tokens > 0 {
                    span { (format::count(usage.input_tokens + usage.output_tokens)) " tokens" }
                }
                @if usage.cost_micros > 0 { span { (format::dollars(usage.cost_micros)) } }
            }
        }
    }
}

fn menu(session: &Session, held: bool) -> Markup {
    let place = placement::of(session);
    let item = |verb: Verb, label: &str| html! { button type="button" data-action=(verb.on(session)) { (label) } };
    html! {
        details #session-menu.menu {
            summary.icon-button aria-label="Session actions" title="Session actions" { (Icon::More) }
            .menu-items {
                @if !place.environment_id.is_empty() {
                    (item(Verb::Move { to: gateway_config::LOCAL.into(), force: false }, "Pull back to the Gateway"))
                    a href=(Route::Environment(place.environment_id.clone(), 0)) { "Show its box" }
                    hr;
                    @for (hours, span) in HOLDS { (item(Verb::KeepAlive { hours }, &format!("Keep alive for {span}"))) }
                    @if held { (item(Verb::KeepAlive { hours: 0 }, "Stop keeping alive")) }
                    hr;
                }
                @for (format, extension, label) in [("markdown", "md", "Markdown"), ("jsonl", "jsonl", "JSON Lines")] {
                    button type="button" data-do="download"
                        data-url={ "/api/sessions/" (session.id) "/export/" (format) }
                        data-name={ (session.name) "." (extension) } { "Export as " (label) }
                }
                hr;
                button.danger-text type="button" data-action=(Verb::AskDelete.on(session)) { "Delete…" }
            }
        }
    }
}
