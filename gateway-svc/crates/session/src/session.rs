//! A session in memory.

use std::sync::{Arc, OnceLock, Weak};

use gateway_domain::{
    Refused,
    advice::{Problem, Remedy},
    placement::Caller,
    session::{Draft, RunScope, SessionIdentity, SessionLimits, SessionState},
};
use gateway_events::{Feed, view};
use gateway_store::{Store, sessions::FrozenSettings};
use gateway_support::clock;
use outrigger_protocol::{
    control,
    ids::{RunId, SessionId},
    tool_display::ToolDisplayLookup,
};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::{Error, prefix::CachedPrefix, recent::RecentEntries, work_queue::WorkSender};

/// How many changes a watcher of the whole list may fall behind by, before it has to list again.
const LIST_BACKLOG: usize = 1024;

/// The span of one run. It ends when this and every clone of it are dropped.
pub(crate) struct TurnSpan {
    pub run: outrigger_protocol::ids::RunId,
    pub span: tracing::Span,
}

/// Says where a session is in memory, if it is. It is locked while the session is loaded or created,
/// so that there are never two of one.
pub(crate) type SessionSlot = tokio::sync::Mutex<Weak<Session>>;

/// The one copy of a session in this process.
pub struct Session {
    /// What was fixed when the session was created.
    pub identity: SessionIdentity,
    /// Its live events.
    pub feed: Feed,
    pub(crate) this: Weak<Self>,
    pub(crate) services: Arc<SessionServices>,
    /// The last committed state.
    pub(crate) state: watch::Sender<Arc<SessionState>>,
    /// Held by a change from reading the state until the next state is published.
    pub(crate) write_lock: Arc<tokio::sync::Mutex<Recovery>>,
    pub(crate) recent_entries: Mutex<RecentEntries>,
    pub(crate) turn_span: Mutex<Option<TurnSpan>>,
    /// The last live event that was taken from a loop. Events are not durable, so neither is this.
    pub(crate) events_ack: Mutex<Option<RunScope>>,
    /// The loops that have an order stream open.
    pub(crate) attached: watch::Sender<Vec<Caller>>,
    pub(crate) deleted: CancellationToken,
    pub(crate) prefix: Mutex<Option<CachedPrefix>>,
    frozen: OnceCell<Arc<FrozenSettings>>,
    /// The registry keeps a slot only while somebody holds it.
    _slot: Arc<SessionSlot>,
}

/// Whether the session has yet to settle what died with an earlier Gateway process.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Recovery {
    Due,
    Done,
}

/// What all the sessions of a Gateway share.
pub(crate) struct SessionServices {
    pub store: Store,
    pub limits: SessionLimits,
    pub tool_display: ToolDisplayLookup,
    pub work: WorkSender<Arc<Session>>,
    /// Made for the first watcher of the list, since the backlog's memory is taken all at once.
    pub list_changes: OnceLock<broadcast::Sender<SessionListChange>>,
}

/// A change to the list of sessions.
#[derive(Clone, Debug)]
pub enum SessionListChange {
    /// A session was created or changed, and now looks like this.
    Updated(Arc<control::Session>),
    /// The session with this id is gone.
    Deleted(SessionId),
}

impl Session {
    /// `frozen` is given for a session that this process has just created, which has nothing to recover.
    pub(crate) fn new(
        services: Arc<SessionServices>,
        slot: Arc<SessionSlot>,
        identity: SessionIdentity,
        state: SessionState,
        frozen: Option<FrozenSettings>,
    ) -> Arc<Self> {
        let recovery = match frozen {
            Some(_) => Recovery::Done,
            None => Recovery::Due,
        };
        Arc::new_cyclic(|this| Self {
            feed: Feed::new(&identity, &state, services.tool_display),
            identity,
            this: this.clone(),
            services,
            state: watch::Sender::new(Arc::new(state)),
            write_lock: Arc::new(tokio::sync::Mutex::new(recovery)),
            recent_entries: Mutex::default(),
            turn_span: Mutex::default(),
            prefix: Mutex::default(),
            events_ack: Mutex::default(),
            attached: watch::Sender::default(),
            deleted: CancellationToken::new(),
            frozen: OnceCell::new_with(frozen.map(Arc::new)),
            _slot: slot,
        })
    }

    /// Short for `identity.id`.
    pub fn id(&self) -> SessionId {
        self.identity.id
    }

    /// The last committed state.
    pub fn state(&self) -> Arc<SessionState> {
        self.state.borrow().clone()
    }

    /// A receiver of committed states. A slow one misses all but the latest.
    pub fn subscribe(&self) -> watch::Receiver<Arc<SessionState>> {
        self.state.subscribe()
    }

    /// The session as the control API shows it.
    pub fn view(&self) -> control::Session {
        view::session(&self.identity, &self.state())
    }

    /// Refuses, with the way out, if the stored state could not be read.
    pub fn check_readable(&self) -> Result<(), Error> {
        let Some(cause) = &self.state().damaged else {
            return Ok(());
        };
        let name = &self.identity.name;
        let cause = format!("session {name} is damaged: its stored state cannot be read ({cause})");
        Err(Refused::NotNow(Problem::new(cause, Remedy::SalvageAndDelete.on(name))).into())
    }

    /// Waits for a state in which `find` finds something, starting with the present one.
    pub async fn until<T>(&self, mut find: impl FnMut(&SessionState) -> Option<T>) -> T {
        let mut states = self.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            if let Some(found) = find(&state) {
                return found;
            }
            // The sender lives in `self`, so this cannot fail.
            states.changed().await.ok();
        }
    }

    /// Waits until the session is deleted.
    pub async fn deleted(&self) {
        self.deleted.cancelled().await;
    }

    /// The session's prefix and sync rules. They are read from the database once.
    pub async fn frozen(&self) -> Result<Arc<FrozenSettings>, Error> {
        let frozen = self.frozen.get_or_try_init(|| self.load_frozen()).await?;
        Ok(frozen.clone())
    }

    pub(crate) fn store(&self) -> &Store {
        &self.services.store
    }

    /// The error for a request that finds this session deleted.
    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(self.identity.name.clone())
    }

    /// Turns damage into a refusal that names the way out, so that nobody retries the read.
    pub(crate) fn explain_damage(&self, error: gateway_store::Error) -> Error {
        if !matches!(error, gateway_store::Error::Damaged { .. }) {
            return error.into();
        }
        let name = &self.identity.name;
        let cause = format!("session {name} is damaged: {error}");
        Refused::NotNow(Problem::new(cause, Remedy::SalvageAndRestart)).into()
    }

    async fn load_frozen(&self) -> Result<Arc<FrozenSettings>, Error> {
        let frozen = self.store().frozen(self.id()).await;
        frozen
            .map(Arc::new)
            .map_err(|error| self.explain_damage(error))
    }
}

impl SessionServices {
    /// Starts a change on top of a state.
    pub fn draft(&self, id: SessionId, state: SessionState) -> Draft {
        Draft::new(id, state, self.limits, clock::now(), RunId::random())
    }

    pub fn watch_list(&self) -> broadcast::Receiver<SessionListChange> {
        let changes = self
            .list_changes
            .get_or_init(|| broadcast::Sender::new(LIST_BACKLOG));
        changes.subscribe()
    }

    /// Tells the watchers of the list. The change is made only if there are any.
    pub fn announce(&self, make_change: impl FnOnce() -> SessionListChange) {
        if let Some(changes) = self.list_changes.get()
            && changes.receiver_count() > 0
        {
            changes.send(make_change()).ok();
        }
    }
}
