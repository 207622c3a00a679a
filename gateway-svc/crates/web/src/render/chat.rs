//! The Chat tab: the transcript, what is under way below it, and the composer.

use gateway_ops::parse::{self, Phase, SessionStatus, TurnOutcome};
use gateway_text::printable;
use maud::{Markup, html};
use outrigger_protocol::control::{Approval, Gateway, Progress, Session};

use super::{
    composer::{self, Composer},
    format::bytes,
    icon::Icon,
    placement, tool, transcript,
    widgets::{ButtonStyle, button},
};
use crate::action::{MessageForm, SessionAction};

pub fn body(session: &Session, gateway: &Gateway, entries: &Markup) -> Markup {
    let composer = Composer {
        draft_name: &session.id,
        action: SessionAction::Send(MessageForm::default()).on(session),
        placeholder: "Send a message",
        fields: html! {},
        controls: controls(session, gateway),
    };
    html! {
        o-transcript.scroller id={ "chat-" (session.id) } tabindex="0" role="region"
            aria-label="Conversation" {
            .column {
                #entries { (entries) }
                #live {}
                #queued { (queued_messages(session)) }
                (composer::outbox())
                #activity {}
            }
        }
        #dock.column {
            button.round.to-end type="button" data-do="end" aria-label="Go to the newest message" {
                (Icon::Down)
            }
            #approval { (approval(session)) }
            (composer.render())
        }
    }
}

/// The empty elements that a streaming reply fills.
pub fn live_reply() -> Markup {
    html! { .reply { #live-thinking {} .prose { #live-done {} #live-tail {} } } }
}

/// The empty element that a streaming reply's thinking fills.
pub fn live_thinking() -> Markup {
    transcript::thinking(&html! { #live-thoughts.verbatim {} })
}

/// The messages that are stored, but that the model has not been given yet.
pub fn queued_messages(session: &Session) -> Markup {
    html! {
        @for message in &session.queued {
            .user.waiting {
                .bubble { @if message.text.is_empty() { (Icon::Image) } @else { (message.text) } }
                @if session.turn.is_some() { span.hint { "The agent gets this at its next step" } }
            }
        }
    }
}

struct ApprovalWording {
    question: &'static str,
    warning: &'static str,
}

/// The pending approval, if there is one.
pub fn approval(session: &Session) -> Markup {
    let Some(approval) = &session.approval else {
        return html! {};
    };
    let wording = approval_wording(approval);
    let deny = SessionAction::Decide {
        approval_id: approval.id.clone(),
        approve: false,
    };
    let approve = SessionAction::Decide {
        approval_id: approval.id.clone(),
        approve: true,
    };
    let line_count = approval.summary.lines().count();
    html! {
        // The id keeps the next request from inheriting these buttons, and with them the focus.
        section.approval id={ "approval-" (approval.id) } role="alert" aria-label="Approval" {
            h2 {
                (Icon::Shield) (wording.question)
                // Blank lines could otherwise push the real command out of sight.
                @if line_count > 1 { span.tag { (line_count) " lines" } }
            }
            pre tabindex="0" { (printable(&approval.summary)) }
            .buttons {
                span.hint { (wording.warning) }
                (button(ButtonStyle::Plain, &deny.on(session), "Deny"))
                (button(ButtonStyle::Primary, &approve.on(session), "Approve"))
            }
        }
    }
}

fn approval_wording(approval: &Approval) -> ApprovalWording {
    match approval.tool.as_str() {
        "exec" | "process" => ApprovalWording {
            question: "Run this on the Gateway's machine?",
            warning: "It can read and change whatever you can.",
        },
        "publish" => ApprovalWording {
            question: "Publish this commit?",
            warning: "It is pushed with the Gateway's credentials.",
        },
        tool if tool.starts_with("mcp__") => ApprovalWording {
            question: "Make this call of an MCP server?",
            warning: "The server acts outside the box, with your credentials.",
        },
        _ => ApprovalWording {
            question: "Allow this?",
            warning: "",
        },
    }
}

/// The controls under the composer's text: where the session runs, its model, and Stop.
pub fn controls(session: &Session, gateway: &Gateway) -> Markup {
    let cancel = SessionAction::Cancel.on(session);
    html! {
        (placement::move_targets(session, gateway))
        (composer::model_choice(&gateway.models, &session.model))
        @if parse::is_working(session) || session.children_running > 0 {
            button #stop.round.stop type="button" data-action=(cancel) aria-label="Stop"
                title="Stop" { (Icon::Stop) }
        }
    }
}

/// What is under way, or else how the last turn ended.
pub fn activity(session: &Session, progress: &Progress) -> Markup {
    if session.turn.as_ref().is_some_and(|turn| turn.cancelling) {
        return busy("Stopping", progress);
    }
    if session.approval.is_some() {
        return html! { .doing { (Icon::Shield) "Waiting for your approval" } };
    }
    match activity_label(session, progress) {
        Some(label) => busy(label, progress),
        None => at_rest(session),
    }
}

/// The most specific thing that the session is doing. `None` if it is doing nothing.
fn activity_label(session: &Session, progress: &Progress) -> Option<&'static str> {
    let placement = parse::placement(session);
    if !placement.unreachable.is_empty() {
        Some("Waiting for the box to answer")
    } else if let Some(label) = phase_label(progress) {
        Some(label)
    } else if !placement.destination.is_empty() {
        Some("Moving")
    } else if session.turn.as_ref().is_some_and(|turn| turn.helper) {
        Some("A helper is working")
    } else if parse::is_working(session) {
        Some("Working")
    } else if session.children_running > 0 {
        Some("Waiting for dispatched sessions")
    } else {
        None
    }
}

fn phase_label(progress: &Progress) -> Option<&'static str> {
    let label = match parse::phase(progress)? {
        Phase::Copying => "Copying the folder",
        Phase::Queued => "Waiting for a free box",
        Phase::Provisioning => "Provisioning a box",
        Phase::Bootstrapping => "Connecting to the box",
        Phase::Syncing => "Sending the workspace",
        Phase::Setup => "Running the set-up",
        Phase::Starting => "Starting the agent",
        Phase::Draining => "Finishing the step before the move",
        Phase::Reconciling => "Collecting the work",
        Phase::Checkpoint => "Saving a checkpoint",
        Phase::Compacting => "Summarising the conversation",
        Phase::Retrying => "Retrying",
        // This phase is only a remark from the worker, shown beside whatever else is under way.
        Phase::Worker => return None,
    };
    Some(label)
}

fn busy(label: &str, progress: &Progress) -> Markup {
    // In the set-up phase, the detail is the command's output.
    let is_setup = parse::phase(progress) == Some(Phase::Setup);
    html! {
        .doing data-phase=(progress.phase) {
            span.spinner {}
            span { (label) "…" }
            @if !is_setup { span.hint { (progress.detail) } }
            @if progress.total > 0 {
                progress value=(progress.done) max=(progress.total) aria-label=(label) {}
                span.hint { (bytes(progress.done)) " of " (bytes(progress.total)) }
            }
        }
        @if is_setup && !progress.detail.is_empty() {
            .live-output { pre { (tool::plain_output(&progress.detail)) } }
        }
    }
}

fn at_rest(session: &Session) -> Markup {
    let unfinished = match parse::turn_outcome(&session.last_outcome) {
        Some(TurnOutcome::Failed) => Some("The turn failed."),
        Some(TurnOutcome::Paused) => Some("The turn is paused."),
        Some(TurnOutcome::Cancelled) => Some("Stopped."),
        Some(TurnOutcome::Completed) | None => None,
    };
    let resume = SessionAction::Send(MessageForm {
        text: "Continue.".into(),
        // The key belongs to the turn that ended, so that a double click sends one message.
        key: format!("continue-{}", session.last_entry),
        ..MessageForm::default()
    });
    html! {
        @if let Some(ending) = unfinished {
            .doing title=(session.last_error) {
                (ending) (button(ButtonStyle::Small, &resume.on(session), "Continue"))
            }
        }
        @if parse::session_status(session) == Some(SessionStatus::Reclaimed) {
            .doing { (Icon::Info) "Its box has been released. Your next message gets a new one." }
        }
    }
}
