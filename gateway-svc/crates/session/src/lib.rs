//! Live sessions: the one place where a transition is run, stored and published.
//!
//! A session is in memory while anything holds it, and then there is exactly one of it. Its changes run one at a
//! time, and nothing is published or answered before it is durable.

mod attach;
mod commit;
pub mod credentials;
mod registry;
pub mod spans;
mod watching;
pub mod wire;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

pub use attach::Attachment;
pub use commit::StoreError;
use outrigger_protocol::{
    control,
    ids::{RunId, SessionId},
    reconnect::Backoff,
};
use parking_lot::Mutex;
pub use registry::{Change, NewSession, Sessions};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Span;

pub use gateway_domain::placement::Caller;
use gateway_domain::{
    Refused,
    entry::{Entry, EntryId},
    session::{Draft, Identity, Scope, SessionState},
};
use gateway_events::{Feed, view};
use gateway_store::{
    Store,
    sessions::{Frozen, Page},
};
use gateway_support::{clock, task};

/// The latest entries stay in memory during a turn, so that a step reads nothing back.
const RECENT_ENTRIES: usize = 16;
const PAGE_ENTRIES: u64 = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("there is no session {0:?}; `gateway-svc sessions list` shows them")]
    NotFound(String),
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = gateway_text::chain(&error);
        match error {
            Error::Refused(Refused::Fenced) => Self::aborted(message),
            Error::Refused(Refused::OtherSession) => Self::permission_denied(message),
            Error::Refused(Refused::Invalid(_)) => Self::invalid_argument(message),
            Error::Refused(Refused::NotNow(_)) => Self::failed_precondition(message),
            Error::Refused(Refused::Limit(_)) => Self::resource_exhausted(message),
            Error::Store(_) => Self::unavailable(message),
            Error::NotFound(_) => Self::not_found(message),
        }
    }
}

/// The waits between offers of a change to a database that cannot be written.
pub fn store_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(50), Duration::from_secs(2))
}

pub struct Session {
    pub identity: Identity,
    pub feed: Feed,
    this: Weak<Self>,
    registry: Arc<Sessions>,
    state: watch::Sender<Arc<SessionState>>,
    /// Held from reading the state until the change is published. It says whether recovery has run.
    writing: Arc<tokio::sync::Mutex<bool>>,
    frozen: OnceCell<Arc<Frozen>>,
    recent: Mutex<VecDeque<Arc<Entry>>>,
    turn_span: Mutex<Option<(RunId, Span)>>,
    /// The last live event taken. Events are not durable, so neither is this.
    events_ack: Mutex<Option<Scope>>,
    /// The loops that have an order stream open.
    attached: watch::Sender<Vec<Caller>>,
    deleted: CancellationToken,
}

impl Session {
    pub fn id(&self) -> SessionId {
        self.identity.id
    }

    /// The last committed state.
    pub fn state(&self) -> Arc<SessionState> {
        self.state.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<SessionState>> {
        self.state.subscribe()
    }

    pub fn view(&self) -> control::Session {
        view::session(&self.identity, &self.state())
    }

    /// Refuses, with the way out, if the stored state could not be read.
    pub fn check_readable(&self) -> Result<(), Error> {
        let Some(cause) = &self.state().damaged else {
            return Ok(());
        };
        let name = &self.identity.name;
        Err(Error::Refused(Refused::NotNow(format!(
            "session {name} is damaged: its stored state cannot be read ({cause}). Keep its transcript and last \
            checkpoint with `sessions export`, `diff` or `apply`, and then run `gateway-svc sessions delete {name}`, \
            which also destroys its box"
        ))))
    }

    /// Waits for a state of which `test` gives something.
    pub async fn until<T>(&self, mut test: impl FnMut(&SessionState) -> Option<T>) -> T {
        let mut states = self.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            if let Some(found) = test(&state) {
                return found;
            }
            // The sender lives in `self`, so this cannot fail.
            states.changed().await.ok();
        }
    }

    pub async fn deleted(&self) {
        self.deleted.cancelled().await;
    }

    /// The span of the running turn, which the spans of its calls hang from.
    pub fn turn_span(&self) -> Span {
        self.turn_span
            .lock()
            .as_ref()
            .map_or_else(Span::none, |(_, span)| span.clone())
    }

    /// The prefix and the sync rules.
    pub async fn frozen(&self) -> Result<Arc<Frozen>, Error> {
        let load = || async { self.store().frozen(self.id()).await.map(Arc::new) };
        Ok(self.frozen.get_or_try_init(load).await?.clone())
    }

    /// Runs a transition on the latest state, and returns once it is durable and published. A refusal or a failed
    /// write changes nothing. Once `edit` has run, dropping the future does not stop the change.
    ///
    /// `name` gives the failpoints `NAME.before` and `NAME.after`.
    pub async fn change<T>(
        &self,
        name: &'static str,
        edit: impl FnOnce(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Error> {
        let mut recovered = self.writing.clone().lock_owned().await;
        let this = self.this.upgrade().filter(|_| !self.deleted.is_cancelled());
        let this = this.ok_or_else(|| Error::NotFound(self.identity.name.clone()))?;
        self.check_readable()?;
        let before = self.state();
        let mut draft = self.registry.draft(self.id(), SessionState::clone(&before));
        if !*recovered {
            draft.recover();
        }
        let output = edit(&mut draft)?;
        if !draft.finish(&before) {
            *recovered = true;
            return Ok(output);
        }
        let commit = async move {
            this.store_and_publish(name, &before, draft).await?;
            *recovered = true;
            Ok::<_, Error>(())
        };
        task::run_to_end("a change to a session", commit).await??;
        Ok(output)
    }

    /// Like [`Self::change`], but waits out a database that cannot be written.
    pub async fn insist<T>(
        &self,
        name: &'static str,
        edit: impl Fn(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Error> {
        let mut backoff = store_backoff();
        loop {
            let error = match self.change(name, &edit).await {
                Err(error @ Error::Store(_)) => gateway_text::chain(&error),
                done => return done,
            };
            tracing::error!(session = self.identity.name, "{error}");
            self.feed.phase("retrying", error);
            backoff.wait().await;
            self.feed.end_phase_if("retrying");
        }
    }

    /// Like [`Self::change`], for a transition that cannot refuse.
    pub async fn apply<T>(
        &self,
        name: &'static str,
        edit: impl FnOnce(&mut Draft) -> T,
    ) -> Result<T, Error> {
        self.change(name, |draft| Ok(edit(draft))).await
    }

    /// Entries after an id, in order. A page that is not empty may be short; read on from its end.
    pub async fn entries_after(&self, after: EntryId) -> Result<Vec<Arc<Entry>>, Error> {
        let last = self.state().last_entry;
        if after >= last {
            return Ok(Vec::new());
        }
        let recent: Vec<_> = self
            .recent
            .lock()
            .iter()
            .filter(|entry| entry.id > after)
            .cloned()
            .collect();
        if recent.first().is_some_and(|entry| entry.id == after.next()) {
            return Ok(recent);
        }
        let page = self
            .store()
            .entries(
                self.id(),
                Page::After(after),
                PAGE_ENTRIES.min(last.get() - after.get()),
            )
            .await?;
        Ok(page.into_iter().map(Arc::new).collect())
    }

    pub async fn entry(&self, id: EntryId) -> Result<Arc<Entry>, Error> {
        if let Some(entry) = self.recent.lock().iter().find(|entry| entry.id == id) {
            return Ok(entry.clone());
        }
        let entry = self
            .store()
            .entries(self.id(), Page::After(id.previous()), 1)
            .await?
            .pop();
        let entry = entry.filter(|entry| entry.id == id).map(Arc::new);
        Ok(entry.ok_or_else(|| Refused::Invalid(format!("the transcript has no entry {id}")))?)
    }

    fn store(&self) -> &Store {
        &self.registry.store
    }

    fn publish(
        self: &Arc<Self>,
        before: &SessionState,
        state: SessionState,
        entries: &[Arc<Entry>],
    ) {
        let state = Arc::new(state);
        let mut recent = self.recent.lock();
        recent.extend(entries.iter().cloned());
        let excess = recent.len().saturating_sub(if state.turn.is_some() {
            RECENT_ENTRIES
        } else {
            0
        });
        recent.drain(..excess);
        drop(recent);
        self.log(before, &state);
        let view = view::session(&self.identity, &state);
        self.state.send_replace(state.clone());
        self.registry.changed(self, &view);
        self.feed.committed(view, &state, entries);
    }

    fn log(&self, before: &SessionState, state: &SessionState) {
        let session = &self.identity.name;
        let run = state.turn.as_ref().map(|turn| turn.run);
        let mut span = self.turn_span.lock();
        if span.as_ref().map(|(run, _)| *run) != run {
            *span = run.map(|run| {
                (
                    run,
                    tracing::info_span!(parent: None, "turn", session, %run),
                )
            });
        }
        let was = before.placement.state();
        let now = state.placement.state();
        if was != now {
            tracing::info!(
                session,
                epoch = state.placement.epoch.get(),
                "placement is {}",
                now.word()
            );
        }
        if let Some(ending) = state
            .last_turn
            .as_ref()
            .filter(|_| before.messages.answered < state.messages.answered)
        {
            let error = ending
                .error
                .as_deref()
                .map(|error| gateway_text::one_line(error, 500));
            tracing::info!(session, error, "turn {}", ending.outcome.word());
        }
    }
}

impl Sessions {
    fn draft(&self, id: SessionId, state: SessionState) -> Draft {
        Draft::new(id, state, self.rules, clock::now(), RunId::random())
    }
}
