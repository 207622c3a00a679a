//! Finding, creating and deleting sessions.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
};

use outrigger_protocol::{control, ids::SessionId};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, broadcast, watch};

use super::{Error, Session};
use gateway_config::Config;
use gateway_domain::{
    Refused,
    entry::Body,
    session::{Identity, Rules, SessionState},
};
use gateway_events::Feed;
use gateway_store::{Store, sessions::Frozen};
use gateway_support::{clock, task};

/// Changes that a watcher of the whole list may fall behind by, before it has to list again.
const LIST_BACKLOG: usize = 1024;
const TITLE_CHARS: usize = 80;
/// A name made from a prompt stops at the word that takes it past this.
const NAME_CHARS: usize = 24;

pub struct Sessions {
    pub(super) store: Store,
    pub(super) rules: Rules,
    live: Mutex<HashMap<SessionId, Arc<Slot>>>,
    list: OnceLock<broadcast::Sender<Change>>,
    on_work: OnceLock<OnWork>,
}

/// Locked while its session is loaded or created, so that there are never two of one.
type Slot = tokio::sync::Mutex<Weak<Session>>;
type OnWork = Box<dyn Fn(&Arc<Session>) + Send + Sync>;

/// A change to the list of sessions.
#[derive(Clone, Debug)]
pub enum Change {
    Updated(Arc<control::Session>),
    Deleted(SessionId),
}

pub struct NewSession {
    pub id: SessionId,
    /// `None` makes one from the prompt.
    pub name: Option<String>,
    pub parent: Option<SessionId>,
    pub dir: String,
    pub model: String,
    /// `None` is the Gateway itself.
    pub profile: Option<String>,
    pub request_key: Option<String>,
    pub frozen: Frozen,
    pub prompt: String,
    pub images: Vec<gateway_domain::entry::Image>,
}

impl Sessions {
    pub fn new(config: &Config, store: Store) -> Arc<Self> {
        let agent = config.agent;
        let max_inbox = config.limits.max_inbox;
        let rules = Rules {
            max_steps: agent.max_steps,
            turn_retries: agent.turn_retries,
            max_inbox,
        };
        Arc::new(Self {
            store,
            rules,
            live: Default::default(),
            list: OnceLock::new(),
            on_work: OnceLock::new(),
        })
    }

    /// Sets what is called after each change that leaves a session with something to do. It is part of the change,
    /// so that no client can store work and hang up before it is picked up.
    pub fn on_work(&self, call: impl Fn(&Arc<Session>) + Send + Sync + 'static) {
        self.on_work.get_or_init(|| Box::new(call));
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.list
            .get_or_init(|| broadcast::Sender::new(LIST_BACKLOG))
            .subscribe()
    }

    pub async fn get(self: &Arc<Self>, id: SessionId) -> Result<Arc<Session>, Error> {
        let mut live = self.slot(id).lock_owned().await;
        if let Some(session) = live.upgrade() {
            return Ok(session);
        }
        let stored = self
            .store
            .session(id)
            .await?
            .ok_or_else(|| Error::NotFound(id.into()))?;
        Ok(self.adopt(&mut live, stored.identity, stored.state, None))
    }

    /// The session with this name or id prefix.
    pub async fn find(self: &Arc<Self>, name_or_prefix: &str) -> Result<Arc<Session>, Error> {
        match self.store.find_sessions(name_or_prefix).await?[..] {
            [] => Err(Error::NotFound(gateway_text::one_line(
                name_or_prefix,
                TITLE_CHARS,
            ))),
            [id] => self.get(id).await,
            _ => Err(Refused::Invalid(format!(
                "several ids start with {name_or_prefix:?}; give more of it"
            ))
            .into()),
        }
    }

    /// Stores a session with its first message. Gives `None` if the name that it asks for, or its key, is taken.
    pub async fn create(self: &Arc<Self>, new: NewSession) -> Result<Option<Arc<Session>>, Error> {
        let this = self.clone();
        // On a task of its own, so that a stored session is always picked up.
        task::run_to_end(
            "creating a session",
            async move { this.store_new(new).await },
        )
        .await?
    }

    /// Deletes a session that has no box and no turn.
    pub async fn delete(&self, session: &Session) -> Result<(), Error> {
        let _writing = session.writing.lock().await;
        let state = session.state();
        if state.working()
            || state.placement.moving.is_some()
            || state.placement.assignment().is_some()
        {
            return Err(Refused::NotNow(
                "the session has become busy again; repeat the command".into(),
            )
            .into());
        }
        self.store.delete_session(session.id()).await?;
        self.live.lock().remove(&session.id());
        session.deleted.cancel();
        self.announce(|| Change::Deleted(session.id()));
        Ok(())
    }

    pub(super) fn changed(&self, session: &Arc<Session>, view: &control::Session) {
        self.announce(|| Change::Updated(Arc::new(view.clone())));
        if let Some(on_work) = self
            .on_work
            .get()
            .filter(|_| session.state().needs_driver())
        {
            on_work(session);
        }
    }

    fn announce(&self, change: impl FnOnce() -> Change) {
        if let Some(list) = self.list.get().filter(|list| list.receiver_count() > 0) {
            list.send(change()).ok();
        }
    }

    async fn store_new(self: Arc<Self>, new: NewSession) -> Result<Option<Arc<Session>>, Error> {
        let NewSession {
            id,
            parent,
            dir,
            prompt,
            ..
        } = new;
        let title = gateway_text::one_line(&prompt, TITLE_CHARS);
        let created_at = clock::now();
        let names = new
            .name
            .map_or_else(|| names_from(&title, id), |name| vec![name]);
        let blank = SessionState {
            owes_report: parent.is_some(),
            ..SessionState::new(new.model, new.profile, created_at)
        };
        let mut draft = self.draft(id, blank.clone());
        draft.receive(
            None,
            Body::User {
                text: prompt,
                images: new.images,
            },
        )?;
        draft.finish(&blank);
        let mut identity = Identity {
            id,
            name: String::new(),
            title,
            parent,
            dir,
            created_at,
        };
        // Held across the write, or a lookup could load the session first and take its turn for a crashed one.
        let mut live = self.slot(id).lock_owned().await;
        for name in names {
            identity.name = name;
            if self
                .store
                .create_session(&identity, new.request_key.clone(), &new.frozen, &draft)
                .await?
            {
                let session = self.adopt(&mut live, identity, blank.clone(), Some(new.frozen));
                session.publish(&blank, draft.state().clone(), &draft.entries);
                return Ok(Some(session));
            }
        }
        Ok(None)
    }

    /// `frozen` is given for a session made by this process, which has nothing to recover.
    fn adopt(
        self: &Arc<Self>,
        live: &mut Weak<Session>,
        identity: Identity,
        state: SessionState,
        frozen: Option<Frozen>,
    ) -> Arc<Session> {
        let session = Arc::new_cyclic(|this| Session {
            feed: Feed::new(&identity, &state),
            identity,
            this: this.clone(),
            registry: self.clone(),
            state: watch::Sender::new(Arc::new(state)),
            writing: Arc::new(frozen.is_some().into()),
            frozen: OnceCell::new_with(frozen.map(Arc::new)),
            recent: Mutex::default(),
            turn_span: Mutex::default(),
            events_ack: Mutex::default(),
            attached: watch::Sender::default(),
            deleted: Default::default(),
        });
        *live = Arc::downgrade(&session);
        session
    }

    fn slot(&self, id: SessionId) -> Arc<Slot> {
        let mut live = self.live.lock();
        if live.len() == live.capacity() && !live.contains_key(&id) {
            live.retain(|_, slot| {
                Arc::get_mut(slot).is_none_or(|unused| unused.get_mut().strong_count() > 0)
            });
        }
        live.entry(id).or_default().clone()
    }
}

/// Names to try in turn: the prompt's first words, then with more and more of the id.
fn names_from(title: &str, id: SessionId) -> Vec<String> {
    let mut name = String::new();
    for word in title
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        if !name.is_empty() && name.len() + word.len() >= NAME_CHARS {
            break;
        }
        name += if name.is_empty() { "" } else { "-" };
        name += &word[..word.len().min(NAME_CHARS)].to_ascii_lowercase();
    }
    let name = if name.is_empty() {
        "session".into()
    } else {
        name
    };
    let id = id.to_string();
    vec![
        name.clone(),
        format!("{name}-{}", &id[..4]),
        format!("{name}-{id}"),
    ]
}
