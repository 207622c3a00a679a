//! The pages of boxes, together and one at a time.

use gateway_ops::parse::has_ended;
use maud::{Markup, html};
use outrigger_protocol::control::{Environment, Gateway, SetUpSnapshot};

use super::{
    format::{sentence, short_id},
    icon::Icon,
    snapshots,
    usage::{self, AuditPage},
    widgets::{
        ButtonStyle, TimeStyle, badge, button, empty_state, lazy, not_isolated_tag, time, top_bar,
    },
};
use crate::{
    action::{LazyFragment, UiAction},
    advice::advised,
    page_route::{NEWEST, PageRoute},
};

const COLUMNS: [&str; 8] = [
    "Box", "State", "Profile", "Provider", "Lease", "Session", "Age", "Idle",
];

/// With no profile, and no box left from an earlier one, this page shows only the usage.
pub fn page_of_all(
    gateway: &Gateway,
    live: &[Environment],
    snapshots: &[SetUpSnapshot],
    audit: &AuditPage,
) -> Markup {
    let uses_boxes = !gateway.profiles.is_empty() || !live.is_empty();
    let title = if uses_boxes { "Environments" } else { "Usage" };
    html! {
        (top_bar(title, &create_menu(gateway)))
        #environments.scroller tabindex="0" { .column.wide {
            @if uses_boxes { (boxes_section(gateway, live)) }
            (snapshots::section(snapshots))
            (usage::report(audit, PageRoute::Environments))
        } }
    }
}

fn boxes_section(gateway: &Gateway, live: &[Environment]) -> Markup {
    html! {
        h2 { "Boxes" span.hint { (gateway.workers) " of at most " (gateway.max_workers) } }
        #boxes.card {
            @if live.is_empty() {
                (empty_state(
                    "No boxes",
                    "A box is leased when a session needs one. One made ahead saves time.",
                ))
            } @else {
                (table(live))
            }
        }
        details #ended.card {
            summary { (Icon::Chevron) "Ended boxes" }
            (lazy("ended-boxes", LazyFragment::EndedEnvironments { live: live.len() }))
        }
    }
}

/// Leaves out those of `environments` that have not ended.
pub fn table_of_ended(mut environments: Vec<Environment>) -> Markup {
    environments.retain(has_ended);
    if environments.is_empty() {
        return html! { p.hunk { "None yet." } };
    }
    table(&environments)
}

pub fn page_of_one(environment: &Environment, audit: &AuditPage) -> Markup {
    let id = &environment.id;
    let link_to_all = html! { a.button href=(PageRoute::Environments(NEWEST)) { "All boxes" } };
    html! {
        (top_bar(&format!("Box {id}"), &link_to_all))
        #environment.scroller tabindex="0" { .column.wide {
            #boxes.card { (table(std::slice::from_ref(environment))) }
            @if !environment.not_isolated.is_empty() {
                p.callout { strong { "Not isolated. " } (sentence(&environment.not_isolated)) }
            }
            @if environment.expires_at_ms > 0 && !has_ended(environment) {
                p.hint {
                    "Its lease ends at " (time(environment.expires_at_ms, TimeStyle::Clock))
                    " unless it is renewed."
                }
            }
            @if !environment.limits.is_empty() {
                h2 { "Limits" }
                ul #limits.paths {
                    @for limit in &environment.limits {
                        li { (limit.text) " " span.hint { (limit.mechanism) } }
                    }
                }
            }
            (usage::report(audit, |cursor| PageRoute::Environment(id.clone(), cursor)))
        } }
    }
}

fn create_menu(gateway: &Gateway) -> Markup {
    if gateway.profiles.is_empty() {
        return html! {};
    }
    html! {
        details #new-box.menu {
            summary.button { (Icon::Plus) "New box" }
            .menu-items {
                @for profile in &gateway.profiles {
                    @let create = UiAction::CreateEnvironment { profile: profile.name.clone() };
                    button type="button" data-action=(create) {
                        (profile.name)
                        span.hint { (profile.provider) }
                        (not_isolated_tag(&profile.not_isolated))
                    }
                }
            }
        }
    }
}

fn table(environments: &[Environment]) -> Markup {
    html! {
        table.grid.stacks {
            thead { tr {
                @for title in COLUMNS { th { (title) } }
                th { span.unseen { "Actions" } }
            } }
            @for environment in environments {
                tbody id={ "box-" (environment.id) } {
                    (row(environment))
                    @if !environment.error.is_empty() {
                        tr { td.problem colspan="9" { (sentence(&advised(&environment.error, environment.error_advice.as_ref()))) } }
                    }
                }
            }
        }
    }
}

/// At a phone's width each row becomes a card, with its cells named by `data-label`.
fn row(environment: &Environment) -> Markup {
    let Environment {
        id,
        lease,
        session_name,
        ..
    } = environment;
    let destroy = UiAction::AskDestroy {
        environment: id.clone(),
    };
    html! {
        tr {
            td data-label="Box" { a href=(PageRoute::environment(id)) { code { (short_id(id)) } } }
            td data-label="State" { (badge(&environment.state)) }
            td data-label="Profile" {
                (environment.profile) " " (not_isolated_tag(&environment.not_isolated))
            }
            td data-label="Provider" { (environment.provider) }
            td.clipped data-label="Lease" title=(lease) {
                @if !lease.is_empty() { code { (lease) } }
            }
            td.clipped data-label="Session" {
                @if !session_name.is_empty() {
                    a href=(PageRoute::chat(session_name)) { (session_name) }
                }
            }
            td data-label="Age" { (time(environment.created_at_ms, TimeStyle::Elapsed)) }
            td data-label="Idle" {
                @if environment.idle_since_ms > 0 {
                    (time(environment.idle_since_ms, TimeStyle::Elapsed))
                }
            }
            td.figure {
                @if !has_ended(environment) { (button(ButtonStyle::Small, &destroy, "Destroy…")) }
            }
        }
    }
}
