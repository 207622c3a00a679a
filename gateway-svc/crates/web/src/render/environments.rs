//! The boxes, together and one at a time.

use maud::{Markup, html};
use outrigger_protocol::control::{Environment, Gateway};

use super::{
    Icon, badge, button, empty,
    format::{sentence, short},
    lazy, not_isolated_tag, time, top_bar,
    usage::{self, Trail},
};
use crate::{action::Action, route::Route, views::Fragment};

/// With no profile and no box left from an earlier one, this is only the usage.
pub fn all(gateway: &Gateway, live: &[Environment], trail: &Trail) -> Markup {
    let workers = !gateway.profiles.is_empty() || !live.is_empty();
    html! {
        (top_bar(if workers { "Environments" } else { "Usage" }, &create_menu(gateway)))
        #environments.scroller tabindex="0" { .column.wide {
            @if workers {
                h2 { "Boxes" span.hint { (gateway.workers) " of at most " (gateway.max_workers) } }
                #boxes.card {
                    @if live.is_empty() {
                        (empty("No boxes", "A box is leased when a session needs one. One made ahead saves time."))
                    } @else { (table(live)) }
                }
                details #ended.card {
                    summary { (Icon::Chevron) "Ended boxes" }
                    (lazy("ended-boxes", Fragment::EndedEnvironments { live: live.len() }))
                }
            }
            (usage::report(trail, Route::Environments))
        } }
    }
}

pub fn ended(mut environments: Vec<Environment>) -> Markup {
    environments.retain(has_ended);
    html! { @if environments.is_empty() { p.hunk { "None yet." } } @else { (table(&environments)) } }
}

pub fn one(environment: &Environment, trail: &Trail) -> Markup {
    html! {
        (top_bar(&format!("Box {}", environment.id), &html! { a.button href=(Route::Environments(0)) { "All boxes" } }))
        #environment.scroller tabindex="0" { .column.wide {
            #boxes.card { (table(std::slice::from_ref(environment))) }
            @if !environment.not_isolated.is_empty() {
                p.callout { strong { "Not isolated. " } (sentence(&environment.not_isolated)) }
            }
            @if environment.expires_at_ms > 0 && !has_ended(environment) {
                p.hint { "Its lease ends at " (time(environment.expires_at_ms, "clock")) " unless it is renewed." }
            }
            (usage::report(trail, |before| Route::Environment(environment.id.clone(), before)))
        } }
    }
}

fn create_menu(gateway: &Gateway) -> Markup {
    html! {
        @if !gateway.profiles.is_empty() {
            details #new-box.menu {
                summary.button { (Icon::Plus) "New box" }
                .menu-items {
                    @for profile in &gateway.profiles {
                        button type="button" data-action=(Action::CreateEnvironment { profile: profile.name.clone() }) {
                            (profile.name) span.hint { (profile.provider) } (not_isolated_tag(&profile.not_isolated))
                        }
                    }
                }
            }
        }
    }
}

/// At phone width each row becomes a card, with its cells named by `data-label`.
fn table(environments: &[Environment]) -> Markup {
    html! {
        table.grid.stacks {
            thead { tr {
                @for title in ["Box", "State", "Profile", "Provider", "Lease", "Session", "Age", "Idle"] {
                    th { (title) }
                }
                th { span.unseen { "Actions" } }
            } }
            @for it in environments {
                tbody id={ "box-" (it.id) } {
                    tr {
                        td data-label="Box" {
                            a href=(Route::Environment(it.id.clone(), 0)) { code { (short(&it.id)) } }
                        }
                        td data-label="State" { (badge(&it.state)) }
                        td data-label="Profile" { (it.profile) " " (not_isolated_tag(&it.not_isolated)) }
                        td data-label="Provider" { (it.provider) }
                        td.clipped data-label="Lease" title=(it.lease) {
                            @if !it.lease.is_empty() { code { (it.lease) } }
                        }
                        td.clipped data-label="Session" {
                            @if !it.session_name.is_empty() {
                                a href=(Route::chat(&it.session_name)) { (it.session_name) }
                            }
                        }
                        td data-label="Age" { (time(it.created_at_ms, "span")) }
                        td data-label="Idle" { @if it.idle_since_ms > 0 { (time(it.idle_since_ms, "span")) } }
                        td.figure {
                            @if !has_ended(it) {
                                (button("small", &Action::AskDestroy { environment: it.id.clone() }, "Destroy…"))
                            }
                        }
                    }
                    @if !it.error.is_empty() { tr { td.problem colspan="9" { (sentence(&it.error)) } } }
                }
            }
        }
    }
}

fn has_ended(environment: &Environment) -> bool {
    matches!(environment.state.as_str(), "destroyed" | "failed")
}
