//! Sessions: their table, their details, and the way out of each kind of trouble.

use gateway_config::LOCAL;
use gateway_events::view::not_saved_yet;
use gateway_ops::parse::{self, PlacementState};
use gateway_text::{dollars, one_line, plural};
use outrigger_protocol::control::{Approval, Placement, Session, Turn};

use super::{
    format::{self, FieldList},
    suggest::SuggestedCommands,
};

const MAX_TITLE_CHARS: usize = 50;
const MAX_QUEUED_MESSAGE_CHARS: usize = 100;

pub fn table(sessions: &[Session]) -> String {
    let rows = sessions.iter().map(|session| {
        [
            session.name.clone(),
            format!("{:.8}", session.id),
            status(session),
            location_cell(session),
            format::relative_time(session.updated_at_ms),
            one_line(&session.title, MAX_TITLE_CHARS),
        ]
    });
    format::table(["NAME", "ID", "STATUS", "ON", "ACTIVE", "TITLE"], rows)
}

fn status(session: &Session) -> String {
    if session.approval.is_some() {
        "needs approval".into()
    } else if !session.diverged.is_empty() {
        format!("{}, diverged", session.status)
    } else {
        session.status.clone()
    }
}

/// The profile that a session is on or is going to, or `local`.
pub fn location(session: &Session) -> &str {
    let placement = parse::placement(session);
    if !placement.profile.is_empty() {
        &placement.profile
    } else if !placement.destination.is_empty() {
        &placement.destination
    } else {
        LOCAL
    }
}

fn location_cell(session: &Session) -> String {
    if !session.damaged.is_empty() {
        "unknown".into()
    } else if parse::placement(session).not_isolated.is_empty() {
        location(session).into()
    } else {
        format!("{} (not isolated)", location(session))
    }
}

/// All that `sessions show` prints.
pub fn details(session: &Session, suggest: &SuggestedCommands) -> String {
    if !session.damaged.is_empty() {
        return details_of_damaged(session, suggest);
    }
    let placement = parse::placement(session);
    let mut fields = FieldList::default();
    fields.add("Name", &session.name);
    fields.add("Id", &session.id);
    fields.add("Title", &session.title);
    fields.add("Parent", &session.parent_id);
    fields.add("Folder", &session.dir);
    add_settings(&mut fields, session);
    fields.add("Status", status(session));
    fields.add("On", format!("{} ({})", location(session), placement.state));
    add_box(&mut fields, placement);
    add_activity(&mut fields, session, suggest);
    add_troubles(&mut fields, session, suggest);
    fields.add(
        "Keep-alive ends",
        format::relative_time(placement.keepalive_until_ms),
    );
    fields.add("Used", format::usage(session.usage));
    if session.children_cost_micros > 0 {
        fields.add("Children used", dollars(session.children_cost_micros));
    }
    fields.add("Created", format::relative_time(session.created_at_ms));
    fields.add("Active", format::relative_time(session.updated_at_ms));
    fields.render()
}

/// What `sessions set` prints.
pub fn settings(session: &Session) -> String {
    let mut fields = FieldList::default();
    add_settings(&mut fields, session);
    fields.render()
}

fn add_settings(fields: &mut FieldList, session: &Session) {
    fields.add("Model", &session.model);
    fields.add("Effort", &session.effort);
    if session.max_cost_micros > 0 {
        fields.add("Cost limit", dollars(session.max_cost_micros));
    }
}

fn add_box(fields: &mut FieldList, placement: &Placement) {
    if parse::placement_state(placement) == Some(PlacementState::Reclaimed) {
        fields.add("Box", "released; the next message gets a new one");
    } else {
        fields.add("Box", &placement.environment_id);
    }
    fields.add("Not isolated", &placement.not_isolated);
    if !placement.destination.is_empty() {
        fields.add(
            "Moving",
            format!("to {} {}", placement.destination, placement.step),
        );
    }
}

fn add_activity(fields: &mut FieldList, session: &Session, suggest: &SuggestedCommands) {
    if let Some(turn) = &session.turn {
        fields.add("Turn", running_turn(turn));
    }
    if session.children_running > 0 {
        fields.add("Children", format!("{} running", session.children_running));
    }

    let queued: Vec<_> = session
        .queued
        .iter()
        .map(|message| one_line(&message.text, MAX_QUEUED_MESSAGE_CHARS))
        .collect();
    fields.add("Waiting", queued.join("\n"));

    if let Some(approval) = &session.approval {
        let approve = suggest.command(&format!("approve {}", session.name));
        let advice = format!("Answer with `{approve}`, or `deny`.");
        add_with_advice(fields, "Approval", &approval_request(approval), &advice);
    }

    let last_turn = format!("{}\n{}", session.last_outcome, session.last_error);
    fields.add("Last turn", last_turn.trim());
    fields.add(
        "Checkpoint",
        format::relative_time(session.checkpoint_at_ms),
    );
}

fn running_turn(turn: &Turn) -> String {
    let steps = plural(turn.steps, "step");
    let begun = format::relative_time(turn.started_at_ms);
    let stopping = if turn.cancelling { ", stopping" } else { "" };
    let helper = if turn.helper {
        ", with a helper at work"
    } else {
        ""
    };
    format!("{steps}, begun {begun}{helper}{stopping}")
}

fn add_troubles(fields: &mut FieldList, session: &Session, suggest: &SuggestedCommands) {
    let name = &session.name;
    let placement = parse::placement(session);

    let checkpoint = suggest.command(&format!("checkpoint {name}"));
    let advice = format!("Try again with `{checkpoint}`.");
    add_with_advice(fields, "Not saved", not_saved_yet(session), &advice);
    if parse::has_unsaved_work(session) && not_saved_yet(session).is_empty() {
        fields.add(
            "Not saved",
            "the last turn's work is not in a checkpoint yet",
        );
    }

    if !session.diverged.is_empty() {
        fields.add("Diverged", divergence(session, suggest));
    }

    let force_move = suggest.command(&format!("move {name} --to local --force"));
    let advice = format!("Wait, or give the box up: `{force_move}`.");
    add_with_advice(fields, "Unreachable", &placement.unreachable, &advice);

    let move_to_local = suggest.command(&format!("move {name} --to local"));
    let advice = format!("A message tries again, or: `{move_to_local}`.");
    add_with_advice(fields, "Move failed", &placement.error, &advice);

    fields.add("Lost", &placement.lost);
}

/// Adds nothing if `trouble` is empty.
fn add_with_advice(fields: &mut FieldList, label: &'static str, trouble: &str, advice: &str) {
    if !trouble.is_empty() {
        fields.add(label, format!("{}\n{advice}", trouble.trim_end()));
    }
}

fn details_of_damaged(session: &Session, suggest: &SuggestedCommands) -> String {
    let name = &session.name;
    let export = suggest.command(&format!("sessions export {name}"));
    let apply = suggest.command(&format!("apply {name}"));
    let delete = suggest.command(&format!("sessions delete {name}"));
    let damage = format!(
        "Its stored state cannot be read: {}\n\
         Keep its transcript with `{export}`, and its last checkpoint with `{apply}`.\n\
         Any box that it has is kept until `{delete}`.",
        session.damaged
    );

    let mut fields = FieldList::default();
    fields.add("Name", name);
    fields.add("Id", &session.id);
    fields.add("Title", &session.title);
    fields.add("Folder", &session.dir);
    fields.add("Status", status(session));
    fields.add("Damaged", damage);
    fields.add("Created", format::relative_time(session.created_at_ms));
    fields.render()
}

/// What has diverged between the box and the anchor, and how to settle it.
pub fn divergence(session: &Session, suggest: &SuggestedCommands) -> String {
    let resolve = suggest.command(&format!("resolve {} --take box", session.name));
    format!(
        "{}\nBoth sides are kept. Choose one with `{resolve}`, or `--take anchor`.",
        session.diverged
    )
}

/// What the agent asks to do. Each of its lines gets a margin, so that none can pass for ours.
pub fn approval_request(approval: &Approval) -> String {
    let summary = format::indent("  | ", &approval.summary);
    format!("{}:\n{summary}", approval.tool)
}
