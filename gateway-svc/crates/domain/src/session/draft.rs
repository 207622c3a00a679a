//! A change to a session, while it is being made.

use std::sync::Arc;

use outrigger_protocol::ids::{RunId, SessionId};

use super::{CallAttempt, EndedTurn, InboxMessage, SavedMessages, SessionState};
use crate::{
    Millis,
    advice::Problem,
    audit::Audit,
    entry::{Entry, EntryBody, EntryId, NoticeLevel},
};

/// The configured bounds that transitions keep to.
#[derive(Clone, Copy, Debug)]
pub struct SessionLimits {
    /// A turn pauses after this many steps.
    pub max_steps: u32,
    /// A turn fails after this many retries in a row, or this many replaced boxes in a row.
    pub turn_retries: u32,
    /// The most messages that may wait.
    pub max_inbox: usize,
}

/// One transaction in the making: a session's next state, and the rows to store along with it.
#[derive(Debug)]
pub struct Draft {
    /// The session that is being changed.
    pub id: SessionId,
    /// The one time that the whole change happens at.
    pub now: Millis,
    /// The entries that this change appends.
    pub entries: Vec<Arc<Entry>>,
    /// The messages that it takes in.
    pub received: Vec<Arc<InboxMessage>>,
    /// The turns that it ends.
    pub ended_turns: Vec<EndedTurn>,
    /// The messages whose work it finds in a checkpoint.
    pub saved_messages: Vec<SavedMessages>,
    /// The provider requests that may be sent once it is stored.
    pub attempts: Vec<CallAttempt>,
    /// Its audit rows.
    pub audits: Vec<Audit>,
    pub(super) state: SessionState,
    pub(super) limits: SessionLimits,
    /// The id for a run that this change starts. One is enough, since at most one run that a change
    /// starts outlives it.
    pub(super) fresh_run: RunId,
}

impl Draft {
    /// A draft that changes nothing yet. The caller supplies the time and the randomness.
    pub fn new(
        id: SessionId,
        state: SessionState,
        limits: SessionLimits,
        now: Millis,
        fresh_run: RunId,
    ) -> Self {
        Self {
            id,
            now,
            entries: Vec::new(),
            received: Vec::new(),
            ended_turns: Vec::new(),
            saved_messages: Vec::new(),
            attempts: Vec::new(),
            audits: Vec::new(),
            state,
            limits,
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
        self.settle_needless_checkpoint();
        self.wake();
        self.admit_turn();

        let has_changed = self.state != *before || !self.audits.is_empty();
        if has_changed {
            self.state.version += 1;
        }
        has_changed
    }

    /// Appends a user notice, which people see and the model does not.
    pub fn notice(&mut self, level: NoticeLevel, notice: impl Into<Problem>) {
        let Problem { cause, advice } = notice.into();
        self.append(EntryBody::UserNotice {
            level,
            text: cause,
            advice,
        });
    }

    /// Stores an audit row with this change, and adds its usage to the session's and the turn's totals.
    ///
    /// The row is filed under this session and, unless it names another box, under the owning one.
    pub fn audit(&mut self, audit: Audit) {
        self.state.usage += audit.usage;
        if let Some(turn) = &mut self.state.turn {
            turn.cost_micros = turn.cost_micros.saturating_add(audit.usage.cost_micros);
        }

        let owner = self
            .state
            .placement
            .assignment()
            .map(|owner| owner.environment);
        self.audits.push(Audit {
            session: Some(self.id),
            environment: audit.environment.or(owner),
            ..audit
        });
    }

    /// Appends an entry below the leaf. One that is on the branch becomes the new leaf.
    pub(super) fn append(&mut self, body: EntryBody) -> EntryId {
        let state = &mut self.state;
        let id = state.last_entry.next();
        let parent = state.leaf;

        state.last_entry = id;
        if body.is_on_branch() {
            state.leaf = id;
            state.active_at = self.now;
        }

        self.entries.push(Arc::new(Entry {
            id,
            parent,
            run: state.turn.as_ref().map(|turn| turn.run),
            epoch: state.placement.epoch,
            at: self.now,
            is_helper: body.is_on_branch() && state.has_helper(),
            body,
        }));
        id
    }
}
