//! A session's state, and every transition of it.
//!
//! A transition edits a [`Draft`], which the store commits whole or not at all. [`Draft::finish`] then does what any
//! change can make due, such as admitting a turn, so that this too happens in the same transaction.

mod approval;
mod facts;
mod inbox;
mod loss;
mod model_call;
mod moves;
#[cfg(test)]
mod tests;
mod transcript;
mod turn;

use std::sync::Arc;

pub use approval::{Approval, Decision};
pub use inbox::Message;
pub use loss::Losses;
pub use model_call::{Admission, Attempt, CallResult, Next, Retry};
pub use moves::Saved;
use outrigger_protocol::ids::{RunId, SessionId};
use serde::{Deserialize, Serialize};
pub use transcript::{Append, GatewayCall, Scope};
pub use turn::{Answered, Ending, OpenCall, Outcome, Stopped, Turn};

use super::{
    audit::Audit,
    entry::{Body, Entry, EntryId, Level, Usage},
    placement::{Owner, Placement},
};
use crate::Millis;

/// What never changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub id: SessionId,
    pub name: String,
    pub title: String,
    pub parent: Option<SessionId>,
    /// The user's folder.
    pub dir: String,
    pub created_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionState {
    /// Rises with every commit, which is made only on top of the version before.
    pub version: u64,
    /// The last activity, which idle stop counts from.
    pub active_at: Millis,
    pub keepalive_until: Millis,
    /// The model for the next turn.
    pub model: String,
    pub placement: Placement,
    /// Whether the anchor holds its copy of the user's folder.
    pub anchored: bool,

    /// The newest entry that the model sees.
    pub leaf: EntryId,
    /// The newest entry of any kind.
    pub last_entry: EntryId,
    /// The newest summary, where the model's context starts. 0 before any compaction.
    pub summary: EntryId,
    pub usage: Usage,

    /// Messages not yet in the transcript. They have rows of their own.
    #[serde(skip)]
    pub inbox: Vec<Arc<Message>>,
    /// Facts for the model that wait for its next call, and start no turn.
    pub notes: Vec<String>,
    pub messages: Progress,

    pub turn: Option<Turn>,
    pub last_turn: Option<Ending>,
    /// The latest model call's result, for a loop that asks again.
    pub last_call: Option<CallResult>,

    #[serde(rename = "work")]
    pub workspace: WorkspaceStatus,
    /// Children that have yet to report.
    pub children: Vec<SessionId>,
    /// Whether this is a child that has yet to report.
    pub owes_report: bool,

    /// Why the stored state could not be read. The other fields are then placeholders, and nothing may change them.
    #[serde(skip)]
    pub damaged: Option<String>,
}

/// How far the numbered messages have come. Of the first four figures, none is above the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub sent: u64,
    pub delivered: u64,
    pub answered: u64,
    pub saved: u64,
    /// The newest message whose work went with a box. `saved` passes it only when a later message is saved.
    #[serde(default)]
    pub lost: u64,
}

/// What is known of the workspace's safety.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceStatus {
    pub turns_ended: u64,
    /// How many of those a checkpoint holds.
    pub turns_saved: u64,
    pub checkpoint_at: Millis,
    pub checkpoint_error: Option<String>,
    pub diverged: Option<String>,
    /// What the last checkpoint had to leave on the box.
    #[serde(rename = "held")]
    pub uncollected_files: Option<String>,
    /// What the model was last told of its stash and other branches.
    #[serde(rename = "aside")]
    pub side_refs_told: Option<String>,
    /// Ignored files stayed behind, and the model has yet to be told.
    #[serde(default)]
    pub ignored_files_stayed: bool,
    /// What went with the last box.
    pub lost: Option<String>,
    /// The anchor was edited, by `resolve` or a restore, and the owning box has yet to get it.
    #[serde(rename = "unsent")]
    pub box_needs_resync: bool,
}

impl SessionState {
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
            summary: EntryId::NONE,
            usage: Usage::default(),
            inbox: Vec::new(),
            notes: Vec::new(),
            messages: Progress::default(),
            turn: None,
            last_turn: None,
            last_call: None,
            workspace: WorkspaceStatus::default(),
            children: Vec::new(),
            owes_report: false,
            damaged: None,
        }
    }

    /// Stands in for a state that cannot be read: it has no owner and no work, and its transcript can be read.
    pub fn damaged(cause: String, last_entry: EntryId, active_at: Millis) -> Self {
        let placement = Placement {
            owner: Owner::Nobody,
            ..Placement::new(None)
        };
        Self {
            placement,
            last_entry,
            damaged: Some(cause),
            ..Self::new(String::new(), None, active_at)
        }
    }

    /// Whether a turn is running or waiting.
    pub fn working(&self) -> bool {
        self.turn.is_some() || !self.inbox.is_empty()
    }

    pub fn checkpoint_due(&self) -> bool {
        self.workspace.turns_saved < self.workspace.turns_ended
    }

    /// Whether anything is left to do or to watch over. A Gateway that starts resumes exactly these sessions.
    pub fn needs_driver(&self) -> bool {
        let placed =
            self.placement.moving.is_some() || matches!(self.placement.owner, Owner::Box(_));
        placed
            || self.working()
            || self.checkpoint_due()
            || self.workspace.box_needs_resync
            || self.owes_report
            || !self.children.is_empty()
    }
}

/// The bounds that transitions keep to.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_steps: u32,
    pub turn_retries: u32,
    pub max_inbox: usize,
}

/// One transaction in the making.
#[derive(Debug)]
pub struct Draft {
    pub id: SessionId,
    state: SessionState,
    pub now: Millis,
    pub entries: Vec<Arc<Entry>>,
    /// Messages that this change takes in.
    pub received: Vec<Arc<Message>>,
    /// The turns that this change ends.
    pub answered: Vec<Answered>,
    pub attempts: Vec<Attempt>,
    pub audits: Vec<Audit>,
    rules: Rules,
    /// The id for a run that this change starts. It starts at most one that outlives it.
    fresh_run: RunId,
}

impl Draft {
    pub fn new(
        id: SessionId,
        state: SessionState,
        rules: Rules,
        now: Millis,
        fresh_run: RunId,
    ) -> Self {
        Self {
            id,
            state,
            now,
            entries: Vec::new(),
            received: Vec::new(),
            answered: Vec::new(),
            attempts: Vec::new(),
            audits: Vec::new(),
            rules,
            fresh_run,
        }
    }

    /// The state as the change has left it so far.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// The state to publish once the change is committed.
    pub fn into_state(self) -> SessionState {
        self.state
    }

    /// Does what the change has made due. Returns whether there is anything to commit.
    pub fn finish(&mut self, before: &SessionState) -> bool {
        self.wake();
        self.admit_turn();
        let changed = self.state != *before || !self.audits.is_empty();
        self.state.version += u64::from(changed);
        changed
    }

    /// Tells people, and not the model.
    pub fn notice(&mut self, level: Level, text: impl Into<String>) {
        self.append(Body::UserNotice {
            level,
            text: text.into(),
        });
    }

    /// Stores an audit row with this change, under this session and its box, and adds its usage to the totals.
    pub fn audit(&mut self, audit: Audit) {
        let environment = audit.environment.or(self
            .state
            .placement
            .assignment()
            .map(|assignment| assignment.environment));
        self.state.usage += audit.usage;
        self.audits.push(Audit {
            session: Some(self.id),
            environment,
            ..audit
        });
    }

    fn append(&mut self, body: Body) -> EntryId {
        let state = &mut self.state;
        state.last_entry = state.last_entry.next();
        let id = state.last_entry;
        let parent = state.leaf;
        if !matches!(body, Body::UserNotice { .. }) {
            state.leaf = id;
            state.active_at = self.now;
        }
        let run = state.turn.as_ref().map(|turn| turn.run);
        self.entries.push(Arc::new(Entry {
            id,
            parent,
            run,
            epoch: state.placement.epoch,
            at: self.now,
            body,
        }));
        id
    }
}
