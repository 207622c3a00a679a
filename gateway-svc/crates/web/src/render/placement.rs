//! The bar of targets that a session can run on: the Gateway, and each profile.

use gateway_config::LOCAL;
use gateway_ops::parse;
use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, Session};

use super::{icon::Icon, widgets::not_isolated_tag};
use crate::action::SessionAction;

/// The target that a new session's bar starts on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstTarget {
    DefaultPlacement,
    /// A further target, which leaves the choice to the project's `profile`.
    ProjectsChoice,
}

/// The bar for a new session, as radio buttons.
pub fn new_session_targets(gateway: &Gateway, first: FirstTarget) -> Markup {
    let chosen = match first {
        FirstTarget::DefaultPlacement => gateway.default_placement.as_str(),
        FirstTarget::ProjectsChoice => "",
    };
    let radio = |name: &str, label: Markup| {
        html! {
            label.target {
                input type="radio" name="placement" value=(name) checked[name == chosen];
                (label)
            }
        }
    };
    target_bar(gateway, "Run on", |name, label| {
        html! {
            @if name == LOCAL && first == FirstTarget::ProjectsChoice {
                (radio("", html! { (Icon::Folder) "Project's choice" }))
            }
            (radio(name, label))
        }
    })
}

/// The bar for an existing session, in which choosing a target moves it.
pub fn move_targets(session: &Session, gateway: &Gateway) -> Markup {
    if !session.damaged.is_empty() {
        return html! {};
    }
    target_bar(gateway, "Runs on", |name, label| {
        move_button(session, name, &label)
    })
}

fn move_button(session: &Session, target: &str, label: &Markup) -> Markup {
    let placement = parse::placement(session);
    let current = if placement.profile.is_empty() {
        LOCAL
    } else {
        &placement.profile
    };
    let is_current = target == current;
    // A session with no box is only due to wake on its profile, so choosing that gets it a box.
    let is_there = is_current && (target == LOCAL || !placement.environment_id.is_empty());
    let is_moving = !placement.destination.is_empty();

    let content = html! { @if target == placement.destination { span.spinner {} } (label) };
    html! {
        @if is_there || is_moving {
            button.target type="button" data-target=(target) aria-pressed=(is_current)
                aria-disabled="true" { (content) }
        } @else {
            button.target type="button" data-target=(target) aria-pressed=(is_current)
                data-action=(SessionAction::move_to(target).on(session))
                title="Move the session here" { (content) }
        }
    }
}

/// `target` makes the control for one target from its name and label. With no profile there is no
/// choice, and so no bar.
fn target_bar(gateway: &Gateway, title: &str, target: impl Fn(&str, Markup) -> Markup) -> Markup {
    if gateway.profiles.is_empty() {
        return html! {};
    }
    html! {
        .targets role="group" aria-label=(title) {
            (target(LOCAL, html! { (Icon::Gateway) "Gateway" }))
            @for profile in &gateway.profiles {
                @let tag = not_isolated_tag(&profile.not_isolated);
                (target(&profile.name, html! { (Icon::Box) (profile.name) (tag) }))
            }
        }
    }
}
