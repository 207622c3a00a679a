//! The one way to change a session: run a transition, store it, and only then publish it.

use std::sync::Arc;

use gateway_domain::{
    Refused,
    entry::Entry,
    session::{Draft, SessionState},
};
use gateway_events::view;
use gateway_support::task;

use crate::{Error, Session, SessionListChange, StoreError, session::Recovery};

const MAX_LOGGED_ERROR_CHARS: usize = 500;

impl Session {
    /// Runs a transition on the latest state, and returns once it is durable and published.
    ///
    /// A refusal or a failed write changes nothing. Once `edit` has run, dropping the future does not
    /// stop the change. `name` gives the failpoints `NAME.before` and `NAME.after`.
    pub async fn change<T>(
        &self,
        name: &'static str,
        edit: impl FnOnce(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Error> {
        let mut recovery = self.write_lock.clone().lock_owned().await;
        if self.deleted.is_cancelled() {
            return Err(self.not_found());
        }
        let this = self.this.upgrade().ok_or_else(|| self.not_found())?;
        self.check_readable()?;

        let before = self.state();
        let mut draft = self.services.draft(self.id(), SessionState::clone(&before));
        if *recovery == Recovery::Due {
            draft.recover();
        }
        let output = edit(&mut draft)?;
        if !draft.finish(&before) {
            *recovery = Recovery::Done;
            return Ok(output);
        }

        // The task takes the lock along, so it is held until the change is published even if the
        // caller has gone.
        let commit = async move {
            this.store_and_publish(name, &before, draft).await?;
            *recovery = Recovery::Done;
            Ok::<_, Error>(())
        };
        task::run_to_end("a change to a session", commit).await??;
        Ok(output)
    }

    /// Like [`Self::change`], for a transition that cannot refuse.
    pub async fn change_unconditionally<T>(
        &self,
        name: &'static str,
        edit: impl FnOnce(&mut Draft) -> T,
    ) -> Result<T, Error> {
        self.change(name, |draft| Ok(edit(draft))).await
    }

    /// Makes a stored state the session's own, and tells everyone who waits for one.
    pub(crate) fn publish(
        self: &Arc<Self>,
        before: &SessionState,
        state: SessionState,
        entries: &[Arc<Entry>],
    ) {
        let state = Arc::new(state);
        self.recent_entries.lock().update(&state, entries);
        self.update_turn_span(&state);
        self.log_change(before, &state);

        let view = view::session(&self.identity, &state);
        self.state.send_replace(state.clone());
        self.services
            .announce(|| SessionListChange::Updated(Arc::new(view.clone())));
        if state.needs_driver() {
            self.services.work.send(self.id(), self.clone());
        }
        self.feed.committed(view, &state, entries);
    }

    /// The caller holds `write_lock`.
    async fn store_and_publish(
        self: &Arc<Self>,
        name: &'static str,
        before: &SessionState,
        mut draft: Draft,
    ) -> Result<(), Error> {
        if let Err(error) = self.try_commit(name, before, &draft).await {
            self.check_whether_landed(before, draft.state(), error)
                .await?;
        }

        let entries = std::mem::take(&mut draft.entries);
        self.publish(before, draft.into_state(), &entries);
        Ok(())
    }

    async fn try_commit(
        &self,
        name: &'static str,
        before: &SessionState,
        draft: &Draft,
    ) -> Result<(), Error> {
        let commit = self.store().commit(name, before, draft);
        Ok(task::catch_panic("a write to the database", commit).await??)
    }

    /// Rereads the session after a commit has failed, and succeeds if that commit is stored after all.
    ///
    /// A commit can fail after it has landed. If the session kept its old state, every later commit
    /// would name a version that is gone.
    async fn check_whether_landed(
        self: &Arc<Self>,
        before: &SessionState,
        attempted: &SessionState,
        error: Error,
    ) -> Result<(), Error> {
        // If the row cannot be read now, the next commit fails too and comes back here.
        let Ok(stored) = self.store().session(self.id()).await else {
            return Err(error);
        };
        let stored = stored.ok_or_else(|| self.not_found())?.state;
        if stored.version == before.version {
            return Err(error);
        }
        if stored == *attempted {
            return Ok(());
        }

        self.catch_up(before, stored).await?;
        Err(StoreError::Stale.into())
    }

    /// Publishes a stored state that this process had not seen, with the entries that led to it.
    async fn catch_up(
        self: &Arc<Self>,
        before: &SessionState,
        stored: SessionState,
    ) -> Result<(), Error> {
        let missed = self
            .read_entries_between(before.last_entry, stored.last_entry)
            .await?;
        self.recent_entries.lock().clear();
        self.publish(before, stored, &missed);
        Ok(())
    }

    fn log_change(&self, before: &SessionState, state: &SessionState) {
        let session = &self.identity.name;

        let placement = state.placement.state();
        if placement != before.placement.state() {
            let epoch = state.placement.epoch.get();
            tracing::info!(session, epoch, "placement is {}", placement.word());
        }

        if before.messages.answered < state.messages.answered
            && let Some(ending) = &state.last_turn
        {
            let error = ending.error.as_ref().map(|error| error.cause.as_str());
            let error = error.map(|error| gateway_text::one_line(error, MAX_LOGGED_ERROR_CHARS));
            tracing::info!(session, error, "turn {}", ending.outcome.word());
        }
    }
}
