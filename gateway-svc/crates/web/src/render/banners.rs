//! A banner for each state of a session that needs its user, with the ways out as buttons.

use gateway_config::LOCAL;
use gateway_events::view::not_saved_yet;
use gateway_ops::parse;
use maud::{Markup, Render, html};
use outrigger_protocol::control::{Gateway, Placement, Session};

use super::{
    format::sentence,
    icon::Icon,
    project_dialog::advice_button,
    widgets::{ButtonStyle, button},
};
use crate::{
    action::SessionAction,
    advice::advised,
    page_route::{PageRoute, SessionTab},
};

struct Banner<'a> {
    id: &'static str,
    title: &'static str,
    /// The Gateway's own words for what is wrong.
    cause: &'a str,
    /// What happens if the user does nothing. May be empty.
    outlook: &'static str,
    ways_out: Markup,
}

impl Render for Banner<'_> {
    fn render(&self) -> Markup {
        html! {
            .banner id=(self.id) role="alert" {
                (Icon::Alert)
                .banner-text {
                    strong { (self.title) }
                    p { (sentence(&self.cause)) " " (self.outlook) }
                }
                .buttons { (self.ways_out) }
            }
        }
    }
}

pub fn banners(session: &Session, gateway: &Gateway) -> Markup {
    let placement = parse::placement(session);
    let is_moving = !placement.destination.is_empty();
    html! {
        @if !session.damaged.is_empty() { (damaged(session)) }
        @if !placement.unreachable.is_empty() { (unreachable(session, placement)) }
        @if !session.diverged.is_empty() { (diverged(session)) }
        @if !placement.lost.is_empty() { (lost(session, placement)) }
        @if !placement.error.is_empty() && !is_moving {
            (move_failed(session, placement, &advised(&placement.error, placement.error_advice.as_ref())))
        }
        @if !not_saved_yet(session).is_empty() { (unsaved(session)) }
        @if !placement.not_isolated.is_empty() { (not_isolated(session, placement, gateway)) }
    }
}

fn damaged(session: &Session) -> Banner<'_> {
    Banner {
        id: "damaged",
        title: "This session's stored state cannot be read",
        cause: &session.damaged,
        outlook: "It cannot go on. Its transcript, its last checkpoint and any box are kept until \
                  you delete it.",
        ways_out: html! {
            (link_to_changes(session))
            (way_out(session, SessionAction::AskDelete, "Delete…"))
        },
    }
}

fn unreachable<'a>(session: &Session, placement: &'a Placement) -> Banner<'a> {
    let to_new_box = SessionAction::AskForcedMove {
        to: placement.profile.clone(),
    };
    let to_gateway = SessionAction::AskForcedMove { to: LOCAL.into() };
    Banner {
        id: "unreachable",
        title: "The box is not answering",
        cause: &placement.unreachable,
        outlook: "Its lease is kept and messages wait. The session goes on by itself if the box \
                  comes back.",
        ways_out: html! {
            (way_out(session, to_new_box, "Go on with a new box…"))
            (way_out(session, to_gateway, "Go on at the Gateway…"))
        },
    }
}

fn diverged(session: &Session) -> Banner<'_> {
    let take_box = SessionAction::Resolve { take: "box".into() };
    let take_anchor = SessionAction::Resolve {
        take: "anchor".into(),
    };
    Banner {
        id: "diverged",
        title: "The box and the Gateway's copy have diverged",
        cause: &session.diverged,
        outlook: "Nothing was overwritten. Take one side, and the other is kept.",
        ways_out: html! {
            (way_out(session, take_box, "Take the box's"))
            (way_out(session, take_anchor, "Take the Gateway's"))
        },
    }
}

fn lost<'a>(session: &Session, placement: &'a Placement) -> Banner<'a> {
    Banner {
        id: "lost",
        title: "Something was lost with the last box",
        cause: &placement.lost,
        outlook: "The session goes on from its last checkpoint, and the model is told.",
        ways_out: link_to_changes(session),
    }
}

fn move_failed<'a>(session: &Session, placement: &Placement, cause: &'a str) -> Banner<'a> {
    let lacks_box = !placement.profile.is_empty() && placement.environment_id.is_empty();
    if lacks_box {
        Banner {
            id: "move-failed",
            title: "The session has no box",
            cause,
            outlook: "",
            ways_out: html! {
                (advice_button(placement.error_advice.as_ref()))
                (way_out(session, SessionAction::move_to(&placement.profile), "Try again"))
                (way_out(session, SessionAction::move_to(LOCAL), "Run on the Gateway"))
            },
        }
    } else {
        Banner {
            id: "move-failed",
            title: "The move failed",
            cause,
            outlook: "The session stayed where it was. Choose a target to try again.",
            ways_out: html! {},
        }
    }
}

fn unsaved(session: &Session) -> Banner<'_> {
    Banner {
        id: "unsaved",
        title: "The latest work is not saved yet",
        cause: not_saved_yet(session),
        outlook: "The checkpoint is tried again, after the next turn at the latest.",
        ways_out: way_out(session, SessionAction::Checkpoint, "Try now"),
    }
}

fn not_isolated<'a>(session: &Session, placement: &'a Placement, gateway: &Gateway) -> Banner<'a> {
    let isolated_profile = gateway
        .profiles
        .iter()
        .find(|profile| profile.not_isolated.is_empty());
    Banner {
        id: "not-isolated",
        title: "This box is not isolated",
        cause: &placement.not_isolated,
        outlook: "",
        ways_out: html! {
            @if let Some(profile) = isolated_profile {
                @let label = format!("Move to {}", profile.name);
                (way_out(session, SessionAction::move_to(&profile.name), &label))
            }
            (way_out(session, SessionAction::move_to(LOCAL), "Pull back"))
        },
    }
}

fn way_out(session: &Session, action: SessionAction, label: &str) -> Markup {
    button(ButtonStyle::Plain, &action.on(session), label)
}

fn link_to_changes(session: &Session) -> Markup {
    let route = PageRoute::Session(session.name.clone(), SessionTab::Changes);
    html! { a.button href=(route) { "Review changes" } }
}
