//! Where a session runs: its status, the target bar, and a banner for each state that needs the user.

use std::sync::LazyLock;

use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, Placement, Profile, Session};

use super::{Icon, button, format::sentence, not_isolated_tag};
use crate::{
    action::Verb,
    route::{Route, Tab},
};
use gateway_config::LOCAL;
use gateway_events::view::not_saved_yet;

pub fn of(session: &Session) -> &Placement {
    static NONE: LazyLock<Placement> = LazyLock::new(Placement::default);
    session.placement.as_ref().unwrap_or(&NONE)
}

/// A first message of only images leaves no title.
pub fn title(session: &Session) -> &str {
    if session.title.is_empty() {
        &session.name
    } else {
        &session.title
    }
}

/// The session's status, unless something matters more to its user.
pub fn status(session: &Session) -> &str {
    match session.status.as_str() {
        _ if session.approval.is_some() => "needs approval",
        "idle" | "reclaimed" if !session.diverged.is_empty() => "diverged",
        "idle" if session.last_outcome == "failed" => "failed",
        status => status,
    }
}

/// The target bar of a new session.
pub fn choose_target(gateway: &Gateway) -> Markup {
    target_bar(gateway, "Run on", |name, label| {
        html! {
            label.target {
                input type="radio" name="placement" value=(name) checked[name == gateway.default_placement];
                (label)
            }
        }
    })
}

/// The target bar of a session, where choosing moves it.
pub fn move_target(session: &Session, gateway: &Gateway) -> Markup {
    if !session.damaged.is_empty() {
        return Markup::default();
    }
    let place = of(session);
    let current = if place.profile.is_empty() {
        LOCAL
    } else {
        &place.profile
    };
    target_bar(gateway, "Runs on", |name, label| {
        // With no box, the profile is only where the session would wake, and choosing it gets it one.
        let there = name == current && (name == LOCAL || !place.environment_id.is_empty());
        let action = Verb::Move {
            to: name.into(),
            force: false,
        }
        .on(session);
        let movable = !there && place.destination.is_empty();
        html! {
            button.target type="button" data-target=(name) aria-pressed=(name == current)
                aria-disabled=[(!movable).then_some("true")] data-action=[movable.then_some(action)]
                title=[movable.then_some("Move the session here")] {
                @if name == place.destination { span.spinner {} }
                (label)
            }
        }
    })
}

fn target_bar(gateway: &Gateway, label: &str, target: impl Fn(&str, Markup) -> Markup) -> Markup {
    html! {
        @if !gateway.profiles.is_empty() {
            .targets role="group" aria-label=(label) {
                (target(LOCAL, html! { (Icon::Gateway) "Gateway" }))
                @for profile in &gateway.profiles {
                    @let label = html! { (Icon::Box) (profile.name) (not_isolated_tag(&profile.not_isolated)) };
                    (target(&profile.name, label))
                }
            }
        }
    }
}

pub fn banners(session: &Session, gateway: &Gateway) -> Markup {
    let place = of(session);
    let act = |verb: Verb, label: &str| button("", &verb.on(session), label);
    let move_to = |to: &str, label: &str| {
        act(
            Verb::Move {
                to: to.into(),
                force: false,
            },
            label,
        )
    };
    let changes = html! { a.button href=(Route::Session(session.name.clone(), Tab::Changes)) { "Review changes" } };
    let isolated = gateway
        .profiles
        .iter()
        .find(|profile| profile.not_isolated.is_empty());
    html! {
        @if !session.damaged.is_empty() {
            (banner("damaged", "This session's stored state cannot be read", &session.damaged,
                "It cannot go on. Its transcript, its last checkpoint and any box are kept until you delete it.",
                &html! { (changes) (act(Verb::AskDelete, "Delete…")) }))
        }
        @if !place.unreachable.is_empty() {
            (banner("unreachable", "The box is not answering", &place.unreachable,
                "Its lease is kept and messages wait. The session goes on by itself if the box comes back.", &html! {
                (act(Verb::AskForcedMove { to: place.profile.clone() }, "Go on with a new box…"))
                (act(Verb::AskForcedMove { to: LOCAL.into() }, "Go on at the Gateway…"))
            }))
        }
        @if !session.diverged.is_empty() {
            (banner("diverged", "The box and the Gateway's copy have diverged", &session.diverged,
                "Nothing was overwritten. Take one side, and the other is kept.", &html! {
                (act(Verb::Resolve { take: "box".into() }, "Take the box's"))
                (act(Verb::Resolve { take: "anchor".into() }, "Take the Gateway's"))
            }))
        }
        @if !place.lost.is_empty() {
            (banner("lost", "Something was lost with the last box", &place.lost,
                "The session goes on from its last checkpoint, and the model is told.", &changes))
        }
        @if !place.error.is_empty() && place.destination.is_empty() {
            @let boxless = !place.profile.is_empty() && place.environment_id.is_empty();
            (banner("move-failed", if boxless { "The session has no box" } else { "The move failed" }, &place.error,
                if boxless { "" } else { "The session stayed where it was. Choose a target to try again." }, &html! {
                @if boxless { (move_to(&place.profile, "Try again")) (move_to(LOCAL, "Run on the Gateway")) }
            }))
        }
        @if !not_saved_yet(session).is_empty() {
            (banner("unsaved", "The latest work is not saved yet", not_saved_yet(session),
                "The checkpoint is tried again, after the next turn at the latest.", &act(Verb::Checkpoint, "Try now")))
        }
        @if !place.not_isolated.is_empty() {
            (banner("not-isolated", "This box is not isolated", &place.not_isolated, "", &html! {
                @if let Some(Profile { name, .. }) = isolated { (move_to(name, &format!("Move to {name}"))) }
                (move_to(LOCAL, "Pull back"))
            }))
        }
    }
}

fn banner(id: &str, title: &str, cause: &str, outlook: &str, ways_out: &Markup) -> Markup {
    html! {
        .banner id=(id) role="alert" {
            (Icon::Alert)
            .banner-text { strong { (title) } p { (sentence(&cause)) " " (outlook) } }
            .buttons { (ways_out) }
        }
    }
}
