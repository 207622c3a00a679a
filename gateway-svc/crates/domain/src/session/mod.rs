//! A session's state, and every transition of it.
//!
//! A transition edits a [`Draft`], which the store commits whole or not at all. [`Draft::finish`] then
//! does what any change can make due, such as admitting a turn, so that this too happens in the same
//! transaction.
//!
//! The values are in `state`, `turn` and `call`, and the draft is in `draft`. The transitions, by subject:
//! - `inbox`: messages and model notes that wait for the model.
//! - `lifecycle`: admitting, parking, retrying, cancelling and ending turns.
//! - `model_call`: one model call, from its admission to its result.
//! - `transcript`: the results of tool calls, and `approval`: asking before one acts.
//! - `moves`: what a move means for the turn, and what the user and the model are told of it.
//! - `checkpoint`: which work is saved, and `loss`: which went with a box.
//! - `facts`: what the model is told of where it works, and `refusal`: of a host out of its reach.
//! - `helper`: a conversation of its own inside a turn, which answers a `task` call.
//! - `context`: compaction, and what else changes the model's requests. `instructions`: a folder's own.
//! - `options`: the session's effort and cost limit. `fields`: changes of one field.

mod approval;
mod call;
mod checkpoint;
mod context;
mod draft;
mod facts;
mod fields;
mod helper;
mod inbox;
mod instructions;
mod lifecycle;
mod loss;
mod model_call;
mod moves;
mod options;
mod refusal;
mod state;
#[cfg(test)]
mod tests;
mod transcript;
mod turn;

pub use self::{
    call::{Admission, CallAttempt, CallPurpose, CallResult, LoopDirective, RetryMode},
    checkpoint::{CheckpointCoverage, CheckpointReport},
    context::{PendingCompaction, RefusedImages},
    draft::{Draft, SessionLimits},
    facts::{FactSheet, FactTopic, Facts, is_note_of_facts},
    helper::HelperFrame,
    instructions::FolderInstructions,
    lifecycle::LoopStop,
    options::{OptionsChange, SessionOptions},
    refusal::{EgressPhase, RefusedHost},
    state::{
        InboxMessage, MessageCounts, SavedMessages, SessionIdentity, SessionState, WorkspaceStatus,
    },
    transcript::{GatewayCall, ReportedResult},
    turn::{
        Approval, ApprovalDecision, BoxLosses, EndedTurn, OpenCall, RunScope, TranscriptAck, Turn,
        TurnEnding, TurnOutcome, TurnPhase,
    },
};
