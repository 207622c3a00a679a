//! The view of a session. The control API has no optional strings, so an empty one means none.

use gateway_domain::{
    advice::Problem,
    entry::{EntryBody, Usage},
    placement::PlacementState,
    session::{Approval, InboxMessage, SessionIdentity, SessionState, Turn},
};
use outrigger_protocol::control;
use strum::{EnumString, IntoStaticStr};

/// The `checkpoint_error` of a session whose latest work is lost.
pub const WORK_LOST: &str = "the box was lost before its work was collected";

const MAX_QUEUED_TEXT_BYTES: usize = 4 << 10;

/// A session summed up in one word, for lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SessionStatus {
    /// Its stored state cannot be read.
    Damaged,
    /// Its box does not answer.
    Unreachable,
    /// It is getting a box.
    Provisioning,
    /// That box is getting the workspace, or starting its worker.
    Syncing,
    /// It is leaving its owner.
    Reconciling,
    /// It has given up its box.
    Reclaimed,
    /// It has no owner, and its last try at getting one failed.
    Failed,
    /// A turn is under way, or a message waits for one.
    Running,
    /// It has an owner, and nothing to do.
    Idle,
}

impl SessionStatus {
    /// The status's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }

    fn of(state: &SessionState) -> Self {
        if state.damaged.is_some() {
            return Self::Damaged;
        }
        if state.placement.unreachable.is_some() {
            return Self::Unreachable;
        }
        match state.placement.state() {
            PlacementState::Requested | PlacementState::Provisioning => Self::Provisioning,
            PlacementState::Syncing | PlacementState::Starting => Self::Syncing,
            PlacementState::Draining | PlacementState::Reconciling => Self::Reconciling,
            PlacementState::Reclaimed => Self::Reclaimed,
            PlacementState::Failed => Self::Failed,
            PlacementState::Local | PlacementState::Active if state.is_working() => Self::Running,
            PlacementState::Local | PlacementState::Active => Self::Idle,
        }
    }
}

/// The view of a session in this state.
pub fn session(identity: &SessionIdentity, state: &SessionState) -> control::Session {
    let last_turn = state.last_turn.as_ref();
    let last_error = last_turn.and_then(|ending| ending.error.as_ref());
    control::Session {
        id: identity.id.into(),
        name: identity.name.clone(),
        title: identity.title.clone(),
        parent_id: or_empty(identity.parent),
        dir: identity.dir.clone(),
        model: state.model.clone(),
        created_at_ms: identity.created_at,
        updated_at_ms: state.active_at,
        status: SessionStatus::of(state).word().into(),
        placement: Some(placement(state)),
        turn: state.turn.as_ref().map(turn),
        approval: state.pending_approval().map(approval),
        queued: state
            .inbox
            .iter()
            .filter_map(|message| queued(message))
            .collect(),
        messages_sent: state.messages.sent,
        messages_answered: state.messages.answered,
        messages_saved: state.messages.saved,
        messages_lost: state.messages.lost,
        last_outcome: or_empty(last_turn.map(|ending| ending.outcome.word())),
        last_error: cause(last_error),
        last_error_advice: advice(last_error),
        checkpoint_error: checkpoint_error(state),
        checkpoint_at_ms: state.workspace.checkpoint_at,
        diverged: cause(state.workspace.diverged.as_ref()),
        diverged_advice: advice(state.workspace.diverged.as_ref()),
        usage: Some(usage(state.usage)),
        last_entry: state.last_entry.get(),
        children_running: state.children.len() as u32,
        damaged: or_empty(state.damaged.as_ref()),
        effort: or_empty(state.options.effort.as_ref()),
        max_cost_micros: state.options.max_cost_micros.unwrap_or(0),
        children_cost_micros: state.children_cost_micros(),
        compaction_pending: state.compaction.is_some(),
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

/// The view of a question to the operator.
pub fn approval(approval: &Approval) -> control::Approval {
    control::Approval {
        id: approval.id.to_string(),
        call_id: approval.call_id.clone(),
        tool: approval.tool.clone(),
        summary: approval.summary.clone(),
    }
}

fn placement(state: &SessionState) -> control::Placement {
    let placement = &state.placement;
    let moving = placement.moving.as_ref();
    let word = match state.damaged {
        Some(_) => SessionStatus::Damaged.word(),
        None => placement.state().word(),
    };
    control::Placement {
        state: word.into(),
        profile: or_empty(placement.profile.as_ref()),
        environment_id: or_empty(placement.assignment().map(|owner| owner.environment)),
        owner_epoch: placement.epoch.get(),
        generation: placement.generation.get(),
        destination: or_empty(moving.map(|moving| moving.to.name())),
        step: or_empty(moving.map(|moving| moving.step.word())),
        unreachable: or_empty(placement.unreachable.as_ref()),
        not_isolated: or_empty(placement.not_isolated.as_ref()),
        error: cause(placement.error.as_ref()),
        error_advice: advice(placement.error.as_ref()),
        lost: or_empty(state.workspace.lost.as_ref()),
        keepalive_until_ms: state.keepalive_until,
    }
}

fn turn(turn: &Turn) -> control::Turn {
    control::Turn {
        run_id: turn.run.into(),
        model: turn.model.clone(),
        steps: turn.steps,
        started_at_ms: turn.started_at,
        cancelling: turn.is_cancelling(),
        helper: turn.helper.is_some(),
    }
}

/// The start of a waiting message. `None` for a child's report, which the user did not send.
fn queued(message: &InboxMessage) -> Option<control::QueuedMessage> {
    let EntryBody::User { text, .. } = &message.body else {
        return None;
    };
    let end = text.floor_char_boundary(MAX_QUEUED_TEXT_BYTES);
    Some(control::QueuedMessage {
        message: message.number,
        text: text[..end].to_owned(),
    })
}

/// A client waits until its message is saved or this says why not, so it must speak of lost work too.
fn checkpoint_error(state: &SessionState) -> String {
    if state.latest_work_is_lost() {
        WORK_LOST.into()
    } else {
        or_empty(state.workspace.checkpoint_error.as_ref())
    }
}

fn usage(usage: Usage) -> control::Usage {
    control::Usage {
        input_tokens: usage.input_tokens,
        output_tokens: usage.output_tokens,
        cache_read_tokens: usage.cache_read_tokens,
        cache_write_tokens: usage.cache_write_tokens,
        cost_micros: usage.cost_micros,
    }
}

/// The text of a problem. Empty if there is none.
pub fn cause(problem: Option<&Problem>) -> String {
    or_empty(problem.map(|problem| &problem.cause))
}

/// The advice of a problem, if there is one and it has any.
pub fn advice(problem: Option<&Problem>) -> Option<control::Advice> {
    Some(problem?.advice.as_ref()?.to_proto())
}

fn or_empty(value: Option<impl Into<String>>) -> String {
    value.map(Into::into).unwrap_or_default()
}
