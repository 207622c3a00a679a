//! All that the Gateway knows about a session, apart from its transcript and its files.

use std::{collections::BTreeMap, sync::Arc};

use outrigger_protocol::ids::SessionId;

use super::{
    CallResult, Facts, PendingCompaction, RefusedImages, SessionOptions, Turn, TurnEnding,
};
use crate::{
    Millis,
    advice::Problem,
    entry::{EntryBody, EntryId, Usage},
    placement::{Owner, Placement},
};

/// The facts about a session that are fixed when it is created.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionIdentity {
    /// Commands also accept any prefix of it that names one session.
    pub id: SessionId,
    /// Unique among the sessions of a home.
    pub name: String,
    /// The start of the first message, on one line.
    pub title: String,
    /// The session that dispatched this one.
    pub parent: Option<SessionId>,
    /// The user's folder.
    pub dir: String,
    /// When the first message came.
    pub created_at: Millis,
}

/// The part of a session that transitions change.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionState {
    /// Rises with every commit, which is made only on top of the version before.
    pub version: u64,
    /// The last activity, which idle stop counts from.
    pub active_at: Millis,
    /// Idle stop waits at least until then. 0 if nobody has asked for that.
    pub keepalive_until: Millis,
    /// The model for the next turn.
    pub model: String,
    /// Its effort and its cost limit.
    pub options: SessionOptions,
    /// Where the session runs.
    pub placement: Placement,
    /// Whether the anchor holds its copy of the user's folder.
    pub anchored: bool,

    /// The newest entry that the model sees.
    pub leaf: EntryId,
    /// The newest entry of any kind.
    pub last_entry: EntryId,
    /// The newest summary, or [`EntryId::NONE`] before any compaction.
    pub summary: EntryId,
    /// The summary that the user has asked for, until it is stored.
    pub compaction: Option<PendingCompaction>,
    /// The newest list of MCP tools, or [`EntryId::NONE`] if there has been none.
    pub tools_entry: EntryId,
    /// The images that requests leave out.
    pub refused_images: Vec<RefusedImages>,
    /// The folders whose instructions the model's context holds, oldest first.
    pub instructions_told: Vec<String>,
    /// What each child has cost, in millionths of a US dollar.
    pub child_costs: BTreeMap<SessionId, u64>,
    /// The sum over all of the session's model requests.
    pub usage: Usage,

    /// Messages that are not yet in the transcript, oldest first.
    pub inbox: Vec<Arc<InboxMessage>>,
    /// Model notes that wait for the next model call. They start no turn.
    pub notes: Vec<String>,
    /// What the model knows of where it works, and what it has yet to be told.
    pub facts: Facts,
    /// How far the messages have come.
    pub messages: MessageCounts,

    /// The turn that is running or parked.
    pub turn: Option<Turn>,
    /// How the latest turn ended.
    pub last_turn: Option<TurnEnding>,
    /// The latest model call's result, for a loop that missed it and asks again.
    pub last_call: Option<CallResult>,

    /// How much of the session's work is safe.
    pub workspace: WorkspaceStatus,
    /// Children that have yet to report.
    pub children: Vec<SessionId>,
    /// Whether this is a child that has yet to report.
    pub owes_report: bool,

    /// Why the stored state could not be read. The other fields are then placeholders, and nothing
    /// may change them.
    pub damaged: Option<String>,
}

/// The number of the newest message that has reached each stage, or 0 if none has.
///
/// Messages go through the stages in order, so `sent >= delivered >= answered >= saved`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MessageCounts {
    /// It is stored.
    pub sent: u64,
    /// It is in the transcript.
    pub delivered: u64,
    /// Its turn has ended.
    pub answered: u64,
    /// A checkpoint holds that turn's work.
    pub saved: u64,
    /// That turn's work went with a box. `saved` passes this only when a later message is saved.
    pub lost: u64,
}

/// What is known of the workspace's safety.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkspaceStatus {
    /// How many turns have ended. A run that failed and was retried counts too, since it also calls
    /// for a checkpoint.
    pub turns_ended: u64,
    /// How many of those a checkpoint has followed.
    pub turns_saved: u64,
    /// When the last checkpoint was taken. 0 before the first.
    pub checkpoint_at: Millis,
    /// Why the latest work is not saved.
    pub checkpoint_error: Option<String>,
    /// How the anchor and the box have diverged, until the user picks a side.
    pub diverged: Option<Problem>,
    /// What the last checkpoint had to leave on the box.
    pub uncollected_files: Option<String>,
    /// The last note that told the model of its side refs.
    pub side_refs_told: Option<String>,
    /// Whether ignored files stayed behind in a move, and the model has yet to be told.
    pub ignored_files_stayed: bool,
    /// What went with the last box. A completed turn clears it.
    pub lost: Option<String>,
    /// Whether the anchor was edited, by `resolve` or a restore, and the owning box has yet to get
    /// the result. No turn is admitted meanwhile.
    pub box_needs_resync: bool,
}

impl SessionState {
    /// A session before its first message. With no `profile` it runs on the Gateway.
    pub fn new(model: String, profile: Option<String>, now: Millis) -> Self {
        Self {
            version: 0,
            active_at: now,
            keepalive_until: 0,
            model,
            placement: Placement::new(profile),
            anchored: false,
            leaf: EntryId::NONE,
            last_entry: EntryId::NONE,
            options: SessionOptions::default(),
            summary: EntryId::NONE,
            compaction: None,
            tools_entry: EntryId::NONE,
            refused_images: Vec::new(),
            instructions_told: Vec::new(),
            child_costs: BTreeMap::new(),
            usage: Usage::default(),
            inbox: Vec::new(),
            notes: Vec::new(),
            facts: Facts::default(),
            messages: MessageCounts::default(),
            turn: None,
            last_turn: None,
            last_call: None,
            workspace: WorkspaceStatus::default(),
            children: Vec::new(),
            owes_report: false,
            damaged: None,
        }
    }

    /// Stands in for a stored state that cannot be read. It has no owner and no work, but the
    /// transcript up to `last_entry` can still be read.
    pub fn damaged(cause: String, last_entry: EntryId, active_at: Millis) -> Self {
        let mut state = Self::new(String::new(), None, active_at);
        state.placement.owner = Owner::Nobody;
        state.last_entry = last_entry;
        state.damaged = Some(cause);
        state
    }

    /// Whether a turn is under way, or a message waits for one.
    pub fn is_working(&self) -> bool {
        self.turn.is_some() || !self.inbox.is_empty()
    }

    /// Whether a turn has ended since the last checkpoint.
    pub fn is_checkpoint_due(&self) -> bool {
        self.workspace.turns_saved < self.workspace.turns_ended
    }

    /// Whether anything is left to do or to watch over. A Gateway that starts resumes exactly these
    /// sessions.
    pub fn needs_driver(&self) -> bool {
        self.placement.moving.is_some()
            || self.placement.assignment().is_some()
            || self.is_working()
            || self.is_checkpoint_due()
            || self.workspace.box_needs_resync
            || self.owes_report
            || !self.children.is_empty()
    }
}

/// Something for the model to answer.
#[derive(Clone, Debug, PartialEq)]
pub struct InboxMessage {
    /// Counts from 1 in each session.
    pub number: u64,
    /// The sender's idempotency key, by which a repeat is recognised.
    pub key: Option<String>,
    /// A user's message, or a child's report as a model note.
    pub body: EntryBody,
}

/// Messages whose work a checkpoint is the first to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedMessages {
    /// The number of the first of them.
    pub first_message: u64,
    /// The number of the last.
    pub last_message: u64,
    /// The checkpoint's id.
    pub checkpoint: u64,
}
