//! A session's state.

use std::{collections::BTreeMap, sync::Arc};

use gateway_domain::{
    Millis,
    entry::EntryId,
    session::{
        CallResult, Facts, MessageCounts, SessionOptions, SessionState, Turn, TurnEnding,
        WorkspaceStatus,
    },
};
use outrigger_protocol::ids::SessionId;
use serde::{Deserialize, Serialize};

use super::{
    DecodeError, FormatV1,
    advice::{self, AdviceRecord},
    context::{CompactionRecord, FactSheetRecord, RefusedImagesRecord, decode_facts, encode_facts},
    entry::UsageRecord,
    from_json, is_default,
    placement::PlacementRecord,
    to_json,
    turn::{CallResultRecord, EndingRecord, TurnRecord},
};

/// Encodes all of a state but its inbox, whose messages have rows of their own.
pub fn encode_state(state: &SessionState) -> String {
    to_json(&SessionStateRecord::from(state))
}

/// Decodes a state, and leaves its inbox empty.
pub fn decode_state(bytes: &[u8]) -> Result<SessionState, DecodeError> {
    from_json::<SessionStateRecord>(bytes).map(SessionState::from)
}

/// The `data` of a row of `placements`.
#[derive(Serialize, Deserialize)]
struct SessionStateRecord {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    /// The number of commits so far. It is not the version of the format.
    version: u64,
    active_at: Millis,
    keepalive_until: Millis,
    model: String,
    placement: PlacementRecord,
    anchored: bool,
    leaf: u64,
    last_entry: u64,
    summary: u64,
    usage: UsageRecord,
    notes: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    facts_told: FactSheetRecord,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    facts_untold: FactSheetRecord,
    messages: MessageCountsRecord,
    turn: Option<TurnRecord>,
    last_turn: Option<EndingRecord>,
    last_call: Option<CallResultRecord>,
    work: WorkspaceStatusRecord,
    children: Vec<SessionId>,
    owes_report: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    effort: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    max_cost_micros: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    child_costs: BTreeMap<SessionId, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    compaction: Option<CompactionRecord>,
    #[serde(default, skip_serializing_if = "is_default")]
    tools_entry: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    refused_images: Vec<RefusedImagesRecord>,
    #[serde(default, skip_serializing_if = "is_default")]
    instructions_told: Vec<String>,
}

impl From<&SessionState> for SessionStateRecord {
    fn from(state: &SessionState) -> Self {
        Self {
            _format: FormatV1,
            version: state.version,
            active_at: state.active_at,
            keepalive_until: state.keepalive_until,
            model: state.model.clone(),
            placement: PlacementRecord::from(&state.placement),
            anchored: state.anchored,
            leaf: state.leaf.get(),
            last_entry: state.last_entry.get(),
            summary: state.summary.get(),
            usage: state.usage.into(),
            notes: state.notes.clone(),
            facts_told: encode_facts(&state.facts.told),
            facts_untold: encode_facts(&state.facts.untold),
            messages: MessageCountsRecord::from(&state.messages),
            turn: state.turn.as_ref().map(TurnRecord::from),
            last_turn: state.last_turn.as_ref().map(EndingRecord::from),
            last_call: state.last_call.as_ref().map(CallResultRecord::from),
            work: WorkspaceStatusRecord::from(&state.workspace),
            children: state.children.clone(),
            owes_report: state.owes_report,
            effort: state.options.effort.clone(),
            max_cost_micros: state.options.max_cost_micros,
            child_costs: state.child_costs.clone(),
            compaction: state.compaction.map(Into::into),
            tools_entry: state.tools_entry.get(),
            refused_images: state.refused_images.iter().map(Into::into).collect(),
            instructions_told: state.instructions_told.clone(),
        }
    }
}

impl From<SessionStateRecord> for SessionState {
    fn from(record: SessionStateRecord) -> Self {
        Self {
            version: record.version,
            active_at: record.active_at,
            keepalive_until: record.keepalive_until,
            model: record.model,
            placement: record.placement.into(),
            anchored: record.anchored,
            leaf: EntryId::new(record.leaf),
            last_entry: EntryId::new(record.last_entry),
            summary: EntryId::new(record.summary),
            usage: record.usage.into(),
            notes: record.notes,
            facts: Facts {
                told: Arc::new(decode_facts(record.facts_told)),
                untold: decode_facts(record.facts_untold),
            },
            messages: record.messages.into(),
            turn: record.turn.map(Turn::from),
            last_turn: record.last_turn.map(TurnEnding::from),
            last_call: record.last_call.map(CallResult::from),
            workspace: record.work.into(),
            children: record.children,
            owes_report: record.owes_report,
            options: SessionOptions {
                effort: record.effort,
                max_cost_micros: record.max_cost_micros,
            },
            child_costs: record.child_costs,
            compaction: record.compaction.map(Into::into),
            tools_entry: EntryId::new(record.tools_entry),
            refused_images: record.refused_images.into_iter().map(Into::into).collect(),
            instructions_told: record.instructions_told,
            inbox: Vec::new(),
            damaged: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct MessageCountsRecord {
    sent: u64,
    delivered: u64,
    answered: u64,
    saved: u64,
    #[serde(default)]
    lost: u64,
}

impl From<&MessageCounts> for MessageCountsRecord {
    fn from(messages: &MessageCounts) -> Self {
        Self {
            sent: messages.sent,
            delivered: messages.delivered,
            answered: messages.answered,
            saved: messages.saved,
            lost: messages.lost,
        }
    }
}

impl From<MessageCountsRecord> for MessageCounts {
    fn from(record: MessageCountsRecord) -> Self {
        Self {
            sent: record.sent,
            delivered: record.delivered,
            answered: record.answered,
            saved: record.saved,
            lost: record.lost,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct WorkspaceStatusRecord {
    turns_ended: u64,
    turns_saved: u64,
    checkpoint_at: Millis,
    checkpoint_error: Option<String>,
    diverged: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    diverged_advice: Option<AdviceRecord>,
    held: Option<String>,
    aside: Option<String>,
    #[serde(default)]
    ignored_files_stayed: bool,
    lost: Option<String>,
    unsent: bool,
}

impl From<&WorkspaceStatus> for WorkspaceStatusRecord {
    fn from(workspace: &WorkspaceStatus) -> Self {
        Self {
            turns_ended: workspace.turns_ended,
            turns_saved: workspace.turns_saved,
            checkpoint_at: workspace.checkpoint_at,
            checkpoint_error: workspace.checkpoint_error.clone(),
            diverged: advice::cause_of(workspace.diverged.as_ref()),
            diverged_advice: AdviceRecord::of(workspace.diverged.as_ref()),
            held: workspace.uncollected_files.clone(),
            aside: workspace.side_refs_told.clone(),
            ignored_files_stayed: workspace.ignored_files_stayed,
            lost: workspace.lost.clone(),
            unsent: workspace.box_needs_resync,
        }
    }
}

impl From<WorkspaceStatusRecord> for WorkspaceStatus {
    fn from(record: WorkspaceStatusRecord) -> Self {
        Self {
            turns_ended: record.turns_ended,
            turns_saved: record.turns_saved,
            checkpoint_at: record.checkpoint_at,
            checkpoint_error: record.checkpoint_error,
            diverged: advice::problem(record.diverged, record.diverged_advice),
            uncollected_files: record.held,
            side_refs_told: record.aside,
            ignored_files_stayed: record.ignored_files_stayed,
            lost: record.lost,
            box_needs_resync: record.unsent,
        }
    }
}
