//! A turn: the steps from a message to the model's answer.
//!
//! A *run* is one try at a turn. A run that fails is followed by another with a new id. A run that is
//! only parked, as by a move, keeps its id and goes on in a later epoch.

use outrigger_protocol::ids::RunId;
use strum::{EnumString, IntoStaticStr};

use super::HelperFrame;
use crate::{Epoch, Generation, Millis, advice::Problem, entry::EntryId};

/// A turn that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    /// The current try at the turn.
    pub run: RunId,
    /// The session's model when the turn began. The loop may ask for no other.
    pub model: String,
    /// When the first run began.
    pub started_at: Millis,
    /// The entry of the first message that the turn answers. [`EntryId::NONE`] until that is delivered.
    pub prompt_entry: EntryId,
    /// The replies so far, over all runs.
    pub steps: u32,
    /// What the session's model requests have cost since the turn began, in millionths of a US dollar.
    pub cost_micros: u64,
    /// Retries since the last step that succeeded.
    pub retries: u32,
    /// The boxes that have died under the turn.
    pub losses: BoxLosses,
    /// How often the worker has died during a tool call since a call last finished.
    pub worker_restarts: u32,
    /// Set while a helper works. The fields below are then the helper's.
    pub helper: Option<HelperFrame>,

    // The fields from here on start afresh whenever a loop is given the run.
    /// What the run is doing.
    pub phase: TurnPhase,
    /// The epoch in which a loop was last given the run. [`Epoch::NONE`] before that.
    pub epoch: Epoch,
    /// The placement's generation at that time.
    pub generation: Generation,
    /// The last batch of tool results that was stored in this epoch.
    pub transcript_ack: TranscriptAck,
    /// The sequence number of the last model call that was admitted in this epoch, or 0.
    pub inference_ack: u64,
    /// How many provider requests were made for that call.
    pub attempts: u32,

    /// The assistant entry that the open calls are in.
    pub calls_entry: EntryId,
    /// The tool calls that have no result yet, in the order in which they run.
    pub open: Vec<OpenCall>,
    /// The latest request for approval, until its call has a result.
    pub approval: Option<Approval>,
    /// The ids of the open calls that asked for approval and did not get it, and so cannot have run.
    pub unapproved: Vec<String>,

    /// Set while the turn is being cancelled, to the number of the last message that goes with it.
    pub cancel_through: Option<u64>,
    /// Whether a move has run out of patience. The loop then cuts its step short, and the run goes
    /// on at the destination.
    pub interrupted: bool,
}

/// What a run is doing. A cancel or an interruption can come on top of any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnPhase {
    /// No loop has the run. It goes on when an owner admits turns.
    Parked,
    /// A loop has the run. It is running the open calls, or is about to ask the model.
    WithLoop,
    /// The loop waits for a model call that the Gateway has admitted.
    CallingModel,
}

/// Says which run an operation belongs to, and its place in that run's stream of such operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunScope {
    /// The placement's generation when the loop was given the run.
    pub generation: Generation,
    /// The try at the turn.
    pub run: RunId,
    /// The epoch in which the loop was given the run.
    pub epoch: Epoch,
    /// Counts from 1 in each stream and epoch. 0 names the run as a whole.
    pub seq: u64,
}

/// The answer to a stored batch of tool results, kept for a loop that sends the batch again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TranscriptAck {
    /// The batch's sequence number. 0 before the first.
    pub seq: u64,
    /// The leaf after the batch.
    pub leaf: EntryId,
}

/// A tool call that has no result yet.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenCall {
    /// The call's id in its reply.
    pub id: String,
    /// The name of the tool.
    pub tool: String,
    /// Whether the Gateway runs the tool. Otherwise the loop does.
    pub on_gateway: bool,
    /// Whether this is a Gateway tool that has begun to act, and so must not be run again.
    pub started: bool,
}

/// How a turn ended, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnEnding {
    /// How it ended.
    pub outcome: TurnOutcome,
    /// Why it failed or paused. `None` for the other outcomes.
    pub error: Option<Problem>,
}

/// The ways in which a turn ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TurnOutcome {
    /// The model gave its answer.
    Completed,
    /// The user stopped it.
    Cancelled,
    /// It stopped short of an answer, as at a limit. Another message lets the model go on.
    Paused,
    /// It met an error that retries could not get past.
    Failed,
}

/// What is kept of a turn once it has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct EndedTurn {
    /// The number of the first message that it answered.
    pub first_message: u64,
    /// The number of the last one. Messages that arrive during a turn join it.
    pub last_message: u64,
    /// The entry that holds the first message.
    pub prompt_entry: EntryId,
    /// `provider/model`.
    pub model: String,
    /// How it ended.
    pub ending: TurnEnding,
    /// Millionths of a US dollar, over all of its runs.
    pub cost_micros: u64,
    /// The session's leaf when it ended.
    pub leaf: EntryId,
    /// The newest entry of any kind when it ended.
    pub last_entry: EntryId,
}

impl Turn {
    /// A turn that waits for its first loop.
    pub(super) fn new(run: RunId, model: String, now: Millis) -> Self {
        Self {
            run,
            model,
            started_at: now,
            prompt_entry: EntryId::NONE,
            steps: 0,
            cost_micros: 0,
            retries: 0,
            losses: BoxLosses::default(),
            worker_restarts: 0,
            helper: None,
            phase: TurnPhase::Parked,
            epoch: Epoch::NONE,
            generation: Generation::NONE,
            transcript_ack: TranscriptAck::default(),
            inference_ack: 0,
            attempts: 0,
            calls_entry: EntryId::NONE,
            open: Vec::new(),
            approval: None,
            unapproved: Vec::new(),
            cancel_through: None,
            interrupted: false,
        }
    }

    /// The same turn, parked under this run, with nothing left of what its last loop was doing.
    pub(super) fn restarted(&self, run: RunId) -> Self {
        Self {
            prompt_entry: self.prompt_entry,
            steps: self.steps,
            cost_micros: self.cost_micros,
            retries: self.retries,
            losses: self.losses,
            worker_restarts: self.worker_restarts,
            helper: self.helper.clone(),
            ..Self::new(run, self.model.clone(), self.started_at)
        }
    }

    /// Whether no loop has the run.
    pub fn is_parked(&self) -> bool {
        self.phase == TurnPhase::Parked
    }

    /// Whether the user has cancelled the turn, which now waits only for its loop to report.
    pub fn is_cancelling(&self) -> bool {
        self.cancel_through.is_some()
    }

    /// Whether the loop must cut its step short, for a cancel or for a move.
    pub fn is_stopping(&self) -> bool {
        self.is_cancelling() || self.interrupted
    }

    /// The scope of the run as a whole.
    pub fn scope(&self) -> RunScope {
        RunScope {
            generation: self.generation,
            run: self.run,
            epoch: self.epoch,
            seq: 0,
        }
    }
}

impl RunScope {
    /// The scope of the run that this operation belongs to.
    #[must_use]
    pub fn of_run(self) -> Self {
        self.with_seq(0)
    }

    /// The scope of another operation of the same run.
    #[must_use]
    pub fn with_seq(self, seq: u64) -> Self {
        Self { seq, ..self }
    }
}

impl TurnOutcome {
    /// The outcome's name in the control API and the `turns` table.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// A question to the operator about one tool call.
#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    /// Never used twice in a session, so that an answer cannot land on a later question.
    pub id: u64,
    /// The open call that waits for the answer.
    pub call_id: String,
    /// The name of that call's tool.
    pub tool: String,
    /// What the call would do, as the operator is shown it.
    pub summary: String,
    /// `None` until the operator answers.
    pub decision: Option<ApprovalDecision>,
}

/// What came of asking for approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalDecision {
    /// The call may run.
    Approved,
    /// The operator said no.
    Denied,
    /// The turn was cancelled or moved first.
    Withdrawn,
}

/// The boxes that one turn has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BoxLosses {
    /// How many boxes have died in a row. One that the user gave up does not count.
    pub in_a_row: u32,
    /// The steps that the turn had taken when it last lost a box.
    pub at_step: u32,
}
