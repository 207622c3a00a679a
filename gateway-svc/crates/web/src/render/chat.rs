//! The chat tab: the transcript, what is under way below it, and the composer.

use maud::{Markup, html};
use outrigger_protocol::control::{Gateway, Progress, Session};

use super::{
    Icon, button,
    composer::{self, Composer},
    format, placement, tool, transcript,
};
use crate::action::{Message, Verb};
use gateway_text::printable;

pub fn body(session: &Session, gateway: &Gateway, entries: &Markup) -> Markup {
    let composer = Composer {
        draft: &session.id,
        action: Verb::Send(Message::default()).on(session),
        placeholder: "Send a message",
        fields: html! {},
        controls: controls(session, gateway),
    };
    html! {
        o-transcript.scroller id={ "chat-" (session.id) } tabindex="0" role="region" aria-label="Conversation" {
            .column {
                #entries { (entries) }
                #live {}
                #queued { (queued(session)) }
                (composer::outbox())
                #activity {}
            }
        }
        #dock.column {
            button.round.to-end type="button" data-do="end" aria-label="Go to the newest message" { (Icon::Down) }
            #approval { (approval(session)) }
            (composer.render())
        }
    }
}

pub fn live_reply() -> Markup {
    html! { .reply { #live-thinking {} .prose { #live-done {} #live-tail {} } } }
}

pub fn live_thinking() -> Markup {
    transcript::thinking(&html! { #live-thoughts.verbatim {} })
}

pub fn queued(session: &Session) -> Markup {
    html! {
        @for message in &session.queued {
            .user.waiting {
                .bubble { @if message.text.is_empty() { (Icon::Image) } @else { (message.text) } }
                @if session.turn.is_some() { span.hint { "The agent gets this at its next step" } }
            }
        }
    }
}

pub fn approval(session: &Session) -> Markup {
    let Some(approval) = &session.approval else {
        return html! {};
    };
    let decide = |approve| {
        Verb::Decide {
            approval_id: approval.id.clone(),
            approve,
        }
        .on(session)
    };
    let (question, warning) = match approval.tool.as_str() {
        "exec" | "process" => (
            "Run this on the Gateway's machine?",
            "It can read and change whatever you can.",
        ),
        "publish" => (
            "Publish this commit?",
            "It is pushed with the Gateway's credentials.",
        ),
        _ => ("Allow this?", ""),
    };
    let lines = approval.summary.lines().count();
    // The id keeps the next request from inheriting this one's buttons, and with them the focus.
    html! {
        section.approval id={ "approval-" (approval.id) } role="alert" aria-label="Approval" {
            h2 {
                (Icon::Shield) (question)
                // Blank lines could otherwise push the real command out of sight.
                @if lines > 1 { span.tag { (lines) " lines" } }
            }
            pre tabindex="0" { (printable(&approval.summary)) }
            .buttons {
                span.hint { (warning) }
                (button("", &decide(false), "Deny"))
                (button("primary", &decide(true), "Approve"))
            }
        }
    }
}

pub fn controls(session: &Session, gateway: &Gateway) -> Markup {
    html! {
        (placement::move_target(session, gateway))
        (composer::model_choice(&gateway.models, &session.model))
        @if is_working(session) || session.children_running > 0 {
            button #stop.round.stop type="button" data-action=(Verb::Cancel.on(session)) aria-label="Stop"
                title="Stop" { (Icon::Stop) }
        }
    }
}

/// What is under way, or else how things stand.
pub fn activity(session: &Session, progress: &Progress) -> Markup {
    let place = placement::of(session);
    let doing = match progress.phase.as_str() {
        _ if session.turn.as_ref().is_some_and(|turn| turn.cancelling) => "Stopping",
        _ if session.approval.is_some() => {
            return html! { .doing { (Icon::Shield) "Waiting for your approval" } };
        }
        _ if !place.unreachable.is_empty() => "Waiting for the box to answer",
        "copying" => "Copying the folder",
        "queued" => "Waiting for a free box",
        "provisioning" => "Provisioning a box",
        "bootstrapping" => "Connecting to the box",
        "syncing" => "Sending the workspace",
        "setup" => "Running the set-up",
        "starting" => "Starting the agent",
        "draining" => "Finishing the step before the move",
        "reconciling" => "Collecting the work",
        "checkpoint" => "Saving a checkpoint",
        "compacting" => "Summarising the conversation",
        "retrying" => "Retrying",
        _ if !place.destination.is_empty() => "Moving",
        _ if is_working(session) => "Working",
        _ if session.children_running > 0 => "Waiting for dispatched sessions",
        _ => return at_rest(session),
    };
    html! {
        .doing data-phase=(progress.phase) {
            span.spinner {}
            span { (doing) "…" }
            @if progress.phase != "setup" { span.hint { (progress.detail) } }
            @if progress.total > 0 {
                progress value=(progress.done) max=(progress.total) aria-label=(doing) {}
                span.hint { (format::bytes(progress.done)) " of " (format::bytes(progress.total)) }
            }
        }
        @if progress.phase == "setup" && !progress.detail.is_empty() {
            .live-output { pre { (tool::plain(&progress.detail)) } }
        }
    }
}

fn at_rest(session: &Session) -> Markup {
    // Keyed by the turn that ended, so that a double click sends it once.
    let key = format!("continue-{}", session.last_entry);
    let resume = Verb::Send(Message {
        text: "Continue.".into(),
        key,
        ..Message::default()
    })
    .on(session);
    let ending = match session.last_outcome.as_str() {
        "failed" => "The turn failed.",
        "paused" => "The turn is paused.",
        "cancelled" => "Stopped.",
        _ => "",
    };
    html! {
        @if !ending.is_empty() { .doing title=(session.last_error) { (ending) (button("small", &resume, "Continue")) } }
        @if session.status == "reclaimed" {
            .doing { (Icon::Info) "Its box has been released. Your next message gets a new one." }
        }
    }
}

fn is_working(session: &Session) -> bool {
    session.turn.is_some() || session.messages_answered < session.messages_sent
}
