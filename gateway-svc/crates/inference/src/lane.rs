//! What is kept in memory between a session's model calls. It is only a cache, and goes when the session is quiet.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;

use super::{Call, Inference};
use gateway_domain::{
    entry::{Entry, EntryId},
    session::Scope,
};
use gateway_model_api::{Context, Model};
use gateway_session::Session;

/// A lane goes after one to two of these with no turn. A prompt answer then finds its request still encoded.
const QUIET: Duration = Duration::from_mins(1);

pub type Lanes = Mutex<HashMap<SessionId, Arc<Lane>>>;

#[derive(Default)]
pub struct Lane {
    /// The last call that was started.
    pub latest: tokio::sync::Mutex<Option<(Scope, Call)>>,
    /// Taken by the running call, and put back when it ends.
    pub encoded: Mutex<Option<Encoded>>,
}

/// The request for the entries from a summary up to `through`.
pub struct Encoded {
    pub context: Context,
    summary: EntryId,
    through: EntryId,
    /// Whether the user has been told that the server seems to cut prompts.
    pub warned: bool,
}

impl Inference {
    pub(super) fn lane(self: &Arc<Self>, session: &Arc<Session>) -> Arc<Lane> {
        let open = || {
            let inference = self.clone();
            let id = session.id();
            let session = Arc::downgrade(session);
            let closing = async move { inference.close_when_quiet(id, session).await };
            self.tasks
                .spawn(self.stopping.clone().run_until_cancelled_owned(closing));
            Arc::default()
        };
        self.lanes
            .lock()
            .entry(session.id())
            .or_insert_with(open)
            .clone()
    }

    async fn close_when_quiet(&self, id: SessionId, session: Weak<Session>) {
        let mut seen = None;
        loop {
            tokio::time::sleep(QUIET).await;
            let state = session.upgrade().map(|session| session.state());
            let before = std::mem::replace(&mut seen, state.as_ref().map(|state| state.leaf));
            let quiet = state.is_none_or(|state| state.turn.is_none() && before == seen);
            let mut lanes = self.lanes.lock();
            if quiet
                && lanes
                    .get(&id)
                    .is_none_or(|lane| Arc::strong_count(lane) == 1)
            {
                lanes.remove(&id);
                return;
            }
        }
    }
}

impl Encoded {
    /// Brings what was kept up to the leaf, or starts again if a compaction or another model has made it useless.
    pub async fn update(
        kept: Option<Self>,
        session: &Session,
        model: &Arc<Model>,
    ) -> Result<Self, gateway_session::Error> {
        let summary = session.state().summary;
        let mut encoded = match kept {
            Some(kept) if kept.summary == summary && Arc::ptr_eq(kept.context.model(), model) => {
                kept
            }
            _ => {
                let context = Context::new(
                    model.clone(),
                    Arc::new(session.frozen().await?.prefix.clone()),
                );
                Self {
                    context,
                    summary,
                    through: summary.previous(),
                    warned: false,
                }
            }
        };
        let Self {
            context, through, ..
        } = &mut encoded;
        *through = read(session, *through, |entry| {
            context.push(entry.id, &entry.body)
        })
        .await?;
        Ok(encoded)
    }
}

/// Visits the entries after an id, and gives the last id.
pub async fn read(
    session: &Session,
    mut after: EntryId,
    mut visit: impl FnMut(Arc<Entry>),
) -> Result<EntryId, gateway_session::Error> {
    loop {
        let page = session.entries_after(after).await?;
        let Some(last) = page.last() else {
            return Ok(after);
        };
        after = last.id;
        page.into_iter().for_each(&mut visit);
    }
}
