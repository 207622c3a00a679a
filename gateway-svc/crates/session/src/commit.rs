//! Storing a change, and finding out what is stored when that fails.

use std::sync::Arc;

use super::{Error, PAGE_ENTRIES, Session};
use gateway_domain::session::{Draft, SessionState};
use gateway_store::sessions::Page;
use gateway_support::task;

/// Why a session could not be read or changed just now. Each is worth another try.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Database(#[from] gateway_store::Error),
    #[error(transparent)]
    Task(#[from] task::Error),
    #[error(
        "the database held another version of the session, which has now been read; repeat the command"
    )]
    Stale,
}

impl Session {
    /// The caller holds `writing`.
    pub(super) async fn store_and_publish(
        self: &Arc<Self>,
        name: &'static str,
        before: &SessionState,
        mut draft: Draft,
    ) -> Result<(), Error> {
        if let Err(error) = self.try_commit(name, before, &draft).await {
            // A commit can fail after it has landed, and every later one would then name a version that is gone.
            // If the row cannot be read now, the next commit fails and comes back here.
            let Ok(stored) = self.store().session(self.id()).await else {
                return Err(error);
            };
            let stored = stored
                .ok_or_else(|| Error::NotFound(self.identity.name.clone()))?
                .state;
            if stored.version == before.version {
                return Err(error);
            }
            if stored != *draft.state() {
                self.catch_up(before, stored).await?;
                return Err(StoreError::Stale.into());
            }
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
        Ok(task::catch_panic(
            "a write to the database",
            self.store().commit(name, before, draft),
        )
        .await??)
    }

    /// Publishes a stored state that this process had not seen, with the entries that led to it.
    async fn catch_up(
        self: &Arc<Self>,
        before: &SessionState,
        stored: SessionState,
    ) -> Result<(), Error> {
        let mut missed = Vec::new();
        let mut after = before.last_entry;
        while after < stored.last_entry {
            let page = self
                .store()
                .entries(self.id(), Page::After(after), PAGE_ENTRIES)
                .await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            missed.extend(page.into_iter().map(Arc::new));
        }
        self.recent.lock().clear();
        self.publish(before, stored, &missed);
        Ok(())
    }
}
