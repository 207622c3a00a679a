//! The turn inside a session's state, and what is left of the last turn and the last model call.

use gateway_domain::{
    Epoch, Generation, Millis,
    entry::EntryId,
    session::{
        Approval, ApprovalDecision, BoxLosses, CallResult, LoopDirective, OpenCall, RunScope,
        TranscriptAck, Turn, TurnEnding, TurnOutcome, TurnPhase,
    },
};
use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};

use super::{
    advice::{self, AdviceRecord},
    context::HelperFrameRecord,
    words::{DecisionWord, NextWord, OutcomeWord},
};

#[derive(Serialize, Deserialize)]
pub(super) struct TurnRecord {
    run: RunId,
    model: String,
    started_at: Millis,
    steps: u32,
    retries: u32,
    #[serde(default)]
    losses: BoxLossesRecord,
    /// This and `calling` together give the turn's phase.
    parked: bool,
    epoch: u64,
    revision: u64,
    transcript_ack: TranscriptAckRecord,
    inference_ack: u64,
    calling: bool,
    attempts: u32,
    calls_entry: u64,
    open: Vec<OpenCallRecord>,
    approval: Option<ApprovalRecord>,
    #[serde(default)]
    unapproved: Vec<String>,
    cancel_through: Option<u64>,
    interrupted: bool,
    #[serde(default)]
    prompt_entry: u64,
    #[serde(default)]
    cost_micros: u64,
    #[serde(default)]
    worker_restarts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    helper: Option<HelperFrameRecord>,
}

impl From<&Turn> for TurnRecord {
    fn from(turn: &Turn) -> Self {
        Self {
            run: turn.run,
            model: turn.model.clone(),
            started_at: turn.started_at,
            steps: turn.steps,
            retries: turn.retries,
            losses: BoxLossesRecord::from(&turn.losses),
            parked: turn.is_parked(),
            epoch: turn.epoch.get(),
            revision: turn.generation.get(),
            transcript_ack: TranscriptAckRecord::from(&turn.transcript_ack),
            inference_ack: turn.inference_ack,
            calling: turn.phase == TurnPhase::CallingModel,
            attempts: turn.attempts,
            calls_entry: turn.calls_entry.get(),
            open: turn.open.iter().map(OpenCallRecord::from).collect(),
            approval: turn.approval.as_ref().map(ApprovalRecord::from),
            unapproved: turn.unapproved.clone(),
            cancel_through: turn.cancel_through,
            interrupted: turn.interrupted,
            prompt_entry: turn.prompt_entry.get(),
            cost_micros: turn.cost_micros,
            worker_restarts: turn.worker_restarts,
            helper: turn.helper.as_ref().map(Into::into),
        }
    }
}

impl From<TurnRecord> for Turn {
    fn from(record: TurnRecord) -> Self {
        let phase = if record.parked {
            TurnPhase::Parked
        } else if record.calling {
            TurnPhase::CallingModel
        } else {
            TurnPhase::WithLoop
        };
        Self {
            phase,
            run: record.run,
            model: record.model,
            started_at: record.started_at,
            steps: record.steps,
            retries: record.retries,
            losses: record.losses.into(),
            epoch: Epoch::new(record.epoch),
            generation: Generation::new(record.revision),
            transcript_ack: record.transcript_ack.into(),
            inference_ack: record.inference_ack,
            attempts: record.attempts,
            calls_entry: EntryId::new(record.calls_entry),
            open: record.open.into_iter().map(OpenCall::from).collect(),
            approval: record.approval.map(Approval::from),
            unapproved: record.unapproved,
            cancel_through: record.cancel_through,
            interrupted: record.interrupted,
            prompt_entry: EntryId::new(record.prompt_entry),
            cost_micros: record.cost_micros,
            worker_restarts: record.worker_restarts,
            helper: record.helper.map(Into::into),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct BoxLossesRecord {
    in_a_row: u32,
    at_step: u32,
}

impl From<&BoxLosses> for BoxLossesRecord {
    fn from(losses: &BoxLosses) -> Self {
        Self {
            in_a_row: losses.in_a_row,
            at_step: losses.at_step,
        }
    }
}

impl From<BoxLossesRecord> for BoxLosses {
    fn from(record: BoxLossesRecord) -> Self {
        Self {
            in_a_row: record.in_a_row,
            at_step: record.at_step,
        }
    }
}

/// A batch's sequence number and the leaf after it. It is stored as an array of the two.
#[derive(Serialize, Deserialize)]
struct TranscriptAckRecord(u64, u64);

impl From<&TranscriptAck> for TranscriptAckRecord {
    fn from(ack: &TranscriptAck) -> Self {
        Self(ack.seq, ack.leaf.get())
    }
}

impl From<TranscriptAckRecord> for TranscriptAck {
    fn from(TranscriptAckRecord(seq, leaf): TranscriptAckRecord) -> Self {
        Self {
            seq,
            leaf: EntryId::new(leaf),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct OpenCallRecord {
    id: String,
    tool: String,
    on_gateway: bool,
    started: bool,
}

impl From<&OpenCall> for OpenCallRecord {
    fn from(call: &OpenCall) -> Self {
        Self {
            id: call.id.clone(),
            tool: call.tool.clone(),
            on_gateway: call.on_gateway,
            started: call.started,
        }
    }
}

impl From<OpenCallRecord> for OpenCall {
    fn from(record: OpenCallRecord) -> Self {
        Self {
            id: record.id,
            tool: record.tool,
            on_gateway: record.on_gateway,
            started: record.started,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ApprovalRecord {
    id: u64,
    call_id: String,
    tool: String,
    summary: String,
    decision: Option<DecisionRecord>,
}

impl From<&Approval> for ApprovalRecord {
    fn from(approval: &Approval) -> Self {
        Self {
            id: approval.id,
            call_id: approval.call_id.clone(),
            tool: approval.tool.clone(),
            summary: approval.summary.clone(),
            decision: approval.decision.map(DecisionRecord),
        }
    }
}

impl From<ApprovalRecord> for Approval {
    fn from(record: ApprovalRecord) -> Self {
        Self {
            id: record.id,
            call_id: record.call_id,
            tool: record.tool,
            summary: record.summary,
            decision: record.decision.map(|DecisionRecord(decision)| decision),
        }
    }
}

/// A wrapper, since `#[serde(with)]` does not reach into an `Option`.
#[derive(Serialize, Deserialize)]
struct DecisionRecord(#[serde(with = "DecisionWord")] ApprovalDecision);

#[derive(Serialize, Deserialize)]
pub(super) struct EndingRecord {
    #[serde(with = "OutcomeWord")]
    outcome: TurnOutcome,
    error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error_advice: Option<AdviceRecord>,
}

impl From<&TurnEnding> for EndingRecord {
    fn from(ending: &TurnEnding) -> Self {
        Self {
            outcome: ending.outcome,
            error: advice::cause_of(ending.error.as_ref()),
            error_advice: AdviceRecord::of(ending.error.as_ref()),
        }
    }
}

impl From<EndingRecord> for TurnEnding {
    fn from(record: EndingRecord) -> Self {
        Self {
            outcome: record.outcome,
            error: advice::problem(record.error, record.error_advice),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct CallResultRecord {
    scope: ScopeRecord,
    #[serde(with = "NextWord")]
    next: LoopDirective,
    leaf: u64,
}

impl From<&CallResult> for CallResultRecord {
    fn from(result: &CallResult) -> Self {
        Self {
            scope: ScopeRecord::from(&result.scope),
            next: result.next,
            leaf: result.leaf.get(),
        }
    }
}

impl From<CallResultRecord> for CallResult {
    fn from(record: CallResultRecord) -> Self {
        Self {
            scope: record.scope.into(),
            next: record.next,
            leaf: EntryId::new(record.leaf),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ScopeRecord {
    revision: u64,
    run: RunId,
    epoch: u64,
    seq: u64,
}

impl From<&RunScope> for ScopeRecord {
    fn from(scope: &RunScope) -> Self {
        Self {
            revision: scope.generation.get(),
            run: scope.run,
            epoch: scope.epoch.get(),
            seq: scope.seq,
        }
    }
}

impl From<ScopeRecord> for RunScope {
    fn from(record: ScopeRecord) -> Self {
        Self {
            generation: Generation::new(record.revision),
            run: record.run,
            epoch: Epoch::new(record.epoch),
            seq: record.seq,
        }
    }
}
