//! Sessions and entries as operators see them.

use outrigger_protocol::control;
use serde_json::Value;

use gateway_domain::{
    entry::{Body, Entry, ToolCall, Usage},
    placement::{self, Placement},
    session::{Approval, Identity, SessionState},
};
use gateway_text::{one_line, shorten};

pub const WORK_LOST: &str = "the box was lost before its work was collected";
const DAMAGED: &str = "damaged";

const MAX_PROSE: usize = 256 << 10;
const MAX_TOOL_TEXT: usize = 32 << 10;
const MAX_QUEUED_TEXT: usize = 4 << 10;
const MAX_SUMMARY: usize = 200;
/// The arguments that say most about a call, best first.
const TELLING: [&str; 7] = [
    "command", "pattern", "query", "path", "prompt", "title", "action",
];

pub fn session(identity: &Identity, state: &SessionState) -> control::Session {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let queued = state
        .inbox
        .iter()
        .filter_map(|message| match &message.body {
            Body::User { text, .. } => {
                let text = text[..text.floor_char_boundary(MAX_QUEUED_TEXT)].to_owned();
                Some(control::QueuedMessage {
                    message: message.number,
                    text,
                })
            }
            _ => None,
        });
    let Placement { moving, .. } = &state.placement;
    let assignment = state.placement.assignment();
    let placement_state = if state.damaged.is_some() {
        DAMAGED
    } else {
        state.placement.state().word()
    };
    // A client waits until its message is saved or this says why not, so it must speak of lost work too.
    let checkpoint_error = if state.latest_work_is_lost() {
        WORK_LOST.into()
    } else {
        text(&state.workspace.checkpoint_error)
    };
    control::Session {
        id: identity.id.into(),
        name: identity.name.clone(),
        title: identity.title.clone(),
        parent_id: identity.parent.map(String::from).unwrap_or_default(),
        dir: identity.dir.clone(),
        model: state.model.clone(),
        created_at_ms: identity.created_at,
        updated_at_ms: state.active_at,
        status: status(state).into(),
        placement: Some(control::Placement {
            state: placement_state.into(),
            profile: text(&state.placement.profile),
            environment_id: assignment
                .map(|assignment| assignment.environment.into())
                .unwrap_or_default(),
            owner_epoch: state.placement.epoch.get(),
            generation: state.placement.generation.get(),
            destination: moving
                .as_ref()
                .map(|moving| moving.to.name().into())
                .unwrap_or_default(),
            step: moving
                .as_ref()
                .map(|moving| moving.step.word().into())
                .unwrap_or_default(),
            unreachable: text(&state.placement.unreachable),
            not_isolated: text(&state.placement.not_isolated),
            error: text(&state.placement.error),
            lost: text(&state.workspace.lost),
            keepalive_until_ms: state.keepalive_until,
        }),
        turn: state.turn.as_ref().map(|turn| control::Turn {
            run_id: turn.run.into(),
            model: turn.model.clone(),
            steps: turn.steps,
            started_at_ms: turn.started_at,
            cancelling: turn.cancel_through.is_some(),
        }),
        approval: state.pending_approval().map(approval),
        queued: queued.collect(),
        messages_sent: state.messages.sent,
        messages_answered: state.messages.answered,
        messages_saved: state.messages.saved,
        last_outcome: state
            .last_turn
            .as_ref()
            .map(|ending| ending.outcome.word().into())
            .unwrap_or_default(),
        last_error: state
            .last_turn
            .as_ref()
            .and_then(|ending| ending.error.clone())
            .unwrap_or_default(),
        checkpoint_error,
        checkpoint_at_ms: state.workspace.checkpoint_at,
        diverged: text(&state.workspace.diverged),
        usage: Some(usage(state.usage)),
        last_entry: state.last_entry.get(),
        children_running: state.children.len() as u32,
        messages_lost: state.messages.lost,
        damaged: text(&state.damaged),
    }
}

/// Why work that a checkpoint can still save is not saved. Empty when it is saved, and when it is lost.
pub fn not_saved_yet(session: &control::Session) -> &str {
    if session.messages_lost == session.messages_sent {
        ""
    } else {
        &session.checkpoint_error
    }
}

pub fn approval(approval: &Approval) -> control::Approval {
    let Approval {
        id,
        call_id,
        tool,
        summary,
        ..
    } = approval.clone();
    control::Approval {
        id: id.to_string(),
        call_id,
        tool,
        summary,
    }
}

pub fn entry(entry: &Entry) -> control::Entry {
    let prose = |text: &str| shorten(text, MAX_PROSE).into_owned();
    let base = |kind: &str, text: String| control::Entry {
        id: entry.id.get(),
        parent_id: entry.parent.get(),
        kind: kind.into(),
        created_at_ms: entry.at,
        run_id: entry.run.map(String::from).unwrap_or_default(),
        text,
        ..Default::default()
    };
    match &entry.body {
        Body::User { text, images } => control::Entry {
            images: images.len() as u32,
            ..base("user", prose(text))
        },
        Body::Assistant(reply) => control::Entry {
            thinking: prose(&reply.thinking),
            calls: reply.calls.iter().map(call).collect(),
            model: reply.model.clone(),
            ..base("assistant", prose(&reply.text))
        },
        Body::ToolResult(result) => control::Entry {
            call_id: result.call_id.clone(),
            tool: result.tool.clone(),
            outcome: result.outcome.word().into(),
            images: result.images.len() as u32,
            ..base(
                "tool_result",
                shorten(&result.text, MAX_TOOL_TEXT).into_owned(),
            )
        },
        Body::ModelNote { text } => base("note", prose(text)),
        Body::Summary { text } => base("summary", prose(text)),
        Body::UserNotice { level, text } => control::Entry {
            outcome: level.word().into(),
            ..base("notice", prose(text))
        },
    }
}

fn status(state: &SessionState) -> &'static str {
    use placement::PlacementState::*;
    match state.placement.state() {
        _ if state.damaged.is_some() => DAMAGED,
        _ if state.placement.unreachable.is_some() => "unreachable",
        Requested | Provisioning => "provisioning",
        Syncing | Starting => "syncing",
        Draining | Reconciling => "reconciling",
        Reclaimed => "reclaimed",
        Failed => "failed",
        Local | Active if state.working() => "running",
        Local | Active => "idle",
    }
}

fn usage(usage: Usage) -> control::Usage {
    let Usage {
        input_tokens,
        output_tokens,
        cache_read_tokens,
        cache_write_tokens,
        cost_micros,
    } = usage;
    control::Usage {
        input_tokens,
        output_tokens,
        cache_read_tokens,
        cache_write_tokens,
        cost_micros,
    }
}

fn call(call: &ToolCall) -> control::ToolCall {
    let (arguments, summary) = match serde_json::from_str(&call.arguments) {
        Ok(Value::Object(mut fields)) => {
            let summary = TELLING.iter().find_map(|name| fields.get(*name)?.as_str());
            let summary = one_line(summary.unwrap_or_default(), MAX_SUMMARY);
            for value in fields.values_mut() {
                if let Value::String(text) = value {
                    *text = shorten(text, MAX_TOOL_TEXT).into_owned();
                }
            }
            (Value::Object(fields).to_string(), summary)
        }
        _ => (call.arguments.clone(), String::new()),
    };
    let arguments = shorten(&arguments, MAX_PROSE).into_owned();
    control::ToolCall {
        id: call.id.clone(),
        name: call.name.clone(),
        arguments,
        summary,
    }
}
