//! The values that describe one model call.

use strum::IntoStaticStr;

use super::RunScope;
use crate::entry::EntryId;

/// What the loop does after a model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopDirective {
    /// Run the calls of the assistant entry at the leaf, and ask again.
    Step,
    /// Nothing more, since the run is over.
    Stop,
    /// Nothing more here, since the run goes on at the destination of a move.
    Drain,
}

/// What a loop is told when its model call ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallResult {
    /// The call that this answers.
    pub scope: RunScope,
    /// What the loop does now.
    pub next: LoopDirective,
    /// The session's leaf after the call.
    pub leaf: EntryId,
}

/// What came of a loop's request for a model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The call is new: record an attempt, and send it.
    Start,
    /// The same call was admitted before, and is still running.
    Running,
    /// No provider is to be called, because this is a repeat or the run stops here.
    Finished(CallResult),
}

/// What a provider is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CallPurpose {
    /// The model's next reply.
    Reply,
    /// A summary of the conversation, to make room for that reply.
    Compaction,
}

impl CallPurpose {
    /// The purpose's name in the database and in traces.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// One request to a provider. It is stored before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallAttempt {
    /// The model call that the request is for.
    pub scope: RunScope,
    /// Counts from 1 within that call.
    pub number: u32,
    /// What the request asks for.
    pub purpose: CallPurpose,
}

/// Whether a new run could get past a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryMode {
    /// It could, so the turn gets another run if it has retries left.
    AsNewRun,
    /// It could not, so the turn fails.
    Never,
    /// It could once the user has acted, so the turn pauses.
    Pause,
}
