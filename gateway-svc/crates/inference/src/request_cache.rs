//! A session's request, kept encoded from one model call to the next.
//!
//! A request holds the branch that ends at the session's leaf, from its latest summary on. Usually
//! the leaf descends from that of the last call, and only the entries in between are read and
//! encoded. Otherwise the request is built again. Losing a cache costs only time.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use gateway_domain::entry::EntryId;
use gateway_model_api::{Model, Omissions, RequestEncoder};
use gateway_session::{Branch, Session};
use gateway_support::weak_map::WeakMap;
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A cache is dropped after one to two of these with no turn. So a user who answers promptly finds
/// the request still encoded.
const QUIET_PERIOD: Duration = Duration::from_mins(1);

/// The caches of the sessions that are active.
pub struct RequestCaches {
    by_session: Mutex<WeakMap<SessionId, RequestCache>>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// One session's request. The running call takes it out, and puts it back when it has an answer.
#[derive(Default)]
pub struct RequestCache(Mutex<Option<EncodedBranch>>);

/// The request for the branch that ends at `leaf`.
pub struct EncodedBranch {
    pub encoder: RequestEncoder,
    leaf: EntryId,
    /// Whether the user has been told that the server seems to cut this prompt.
    pub has_warned_of_cut: bool,
}

impl RequestCaches {
    pub fn new(tasks: TaskTracker, stopping: CancellationToken) -> Self {
        Self {
            by_session: Mutex::default(),
            tasks,
            stopping,
        }
    }

    /// The session's cache. A new one gets a task that holds it until the session is quiet.
    pub fn get(&self, session: &Arc<Session>) -> Arc<RequestCache> {
        let mut by_session = self.by_session.lock();
        if let Some(cache) = by_session.get(&session.id()) {
            return cache;
        }

        let cache = by_session.get_or_insert_with(session.id(), RequestCache::default);
        let holding = hold_until_quiet(cache.clone(), Arc::downgrade(session));
        let stopping = self.stopping.clone();
        self.tasks
            .spawn(stopping.run_until_cancelled_owned(holding));
        cache
    }
}

async fn hold_until_quiet(_cache: Arc<RequestCache>, session: Weak<Session>) {
    let mut previous_leaf = None;
    loop {
        tokio::time::sleep(QUIET_PERIOD).await;
        let Some(state) = session.upgrade().map(|session| session.state()) else {
            return;
        };
        if state.turn.is_none() && previous_leaf == Some(state.leaf) {
            return;
        }
        previous_leaf = Some(state.leaf);
    }
}

impl RequestCache {
    /// Takes out the request, brought up to the session's leaf.
    pub async fn take(
        &self,
        session: &Session,
        model: &Arc<Model>,
    ) -> Result<EncodedBranch, gateway_session::Error> {
        let state = session.state();
        let refused = state
            .refused_images
            .iter()
            .filter(|refused| refused.model == model.reference);
        let omissions = Omissions {
            reasoning_before: state.tools_entry,
            images: refused.map(|refused| refused.entries.clone()).collect(),
        };
        // New tools change the omissions too, so a request that is kept has the right prefix.
        let cached = self.0.lock().take().filter(|cached| {
            Arc::ptr_eq(cached.encoder.model(), model) && *cached.encoder.omissions() == omissions
        });
        let cached_leaf = cached.as_ref().map(|cached| cached.leaf);

        let prefix = session.prefix().await?;
        let branch = session.branch(state.leaf, cached_leaf).await?;
        let start = || RequestEncoder::new(model.clone(), prefix).omitting(omissions);
        Ok(EncodedBranch::update(cached, branch, start))
    }

    pub fn put_back(&self, encoded: EncodedBranch) {
        *self.0.lock() = Some(encoded);
    }
}

impl EncodedBranch {
    /// Extends `cached` if the branch goes on from its leaf. After a compaction, or on another
    /// branch, it starts again, with the encoder that `start` makes.
    fn update(
        cached: Option<Self>,
        branch: Branch,
        start: impl FnOnce() -> RequestEncoder,
    ) -> Self {
        let mut encoded = match cached {
            Some(cached) if branch.extends_known => cached,
            stale => {
                // Freed first, so that two large requests are never in memory together.
                drop(stale);
                Self::empty(start())
            }
        };
        for entry in branch.entries {
            encoded.encoder.push(entry.id, &entry.body);
            encoded.leaf = entry.id;
        }
        encoded
    }

    fn empty(encoder: RequestEncoder) -> Self {
        Self {
            encoder,
            leaf: EntryId::NONE,
            has_warned_of_cut: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use gateway_config::Config;
    use gateway_domain::{
        Epoch,
        entry::{Entry, EntryBody},
    };

    use super::*;

    fn message(id: u64, parent: u64) -> Arc<Entry> {
        Arc::new(Entry {
            id: EntryId::new(id),
            parent: EntryId::new(parent),
            run: None,
            epoch: Epoch::NONE,
            at: 0,
            is_helper: false,
            body: EntryBody::User {
                text: format!("message {id}"),
                images: Vec::new(),
            },
        })
    }

    fn whole_branch(entries: &[Arc<Entry>]) -> Branch {
        Branch {
            entries: entries.to_vec(),
            extends_known: false,
        }
    }

    fn update(cached: Option<EncodedBranch>, branch: Branch) -> EncodedBranch {
        let table = "[models.p]\napi = 'openai-chat'\nbase_url = 'http://example.com'\n\
            models = ['m']";
        let config = Config::parse("config.toml".as_ref(), table.into()).unwrap();
        let model = Arc::new(Model::new("p", &config.models["p"], "m"));
        EncodedBranch::update(cached, branch, || {
            RequestEncoder::new(model, Arc::default())
        })
    }

    fn request(mut encoded: EncodedBranch) -> String {
        String::from_utf8(encoded.encoder.body().to_vec()).unwrap()
    }

    #[test]
    fn an_extended_request_is_the_same_as_one_built_afresh() {
        let entries = [message(1, 0), message(2, 1), message(3, 2)];
        let cached = update(None, whole_branch(&entries[..2]));
        let rest = Branch {
            entries: entries[2..].to_vec(),
            extends_known: true,
        };

        let extended = update(Some(cached), rest);

        assert_eq!(extended.leaf, EntryId::new(3));
        let afresh = update(None, whole_branch(&entries));
        assert_eq!(request(extended), request(afresh));
    }

    #[test]
    fn a_request_on_a_fork_holds_nothing_of_the_branch_that_was_left() {
        let cached = update(None, whole_branch(&[message(1, 0), message(2, 1)]));
        let fork = [message(1, 0), message(3, 1)];

        let forked = request(update(Some(cached), whole_branch(&fork)));

        assert!(!forked.contains("message 2"), "{forked}");
        assert_eq!(forked, request(update(None, whole_branch(&fork))));
    }
}
