//! Finding, creating and deleting sessions.

use std::sync::{Arc, OnceLock};

use gateway_config::Config;
use gateway_domain::{
    Refused,
    entry::{EntryBody, Image, NoticeLevel},
    session::{SessionIdentity, SessionLimits, SessionOptions, SessionState},
};
use gateway_store::{Store, sessions::FrozenSettings};
use gateway_support::{clock, task, weak_map::WeakMap};
use outrigger_protocol::{ids::SessionId, tool_display::ToolDisplayLookup};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::{
    Error, Session, SessionListChange, WorkQueue,
    names::candidate_names,
    session::{SessionServices, SessionSlot},
};

const MAX_TITLE_CHARS: usize = 80;

/// All the sessions of a Gateway, whether they are in memory or only stored.
pub struct Sessions {
    services: Arc<SessionServices>,
    slots: Mutex<WeakMap<SessionId, SessionSlot>>,
}

/// What a session is created from.
pub struct NewSession {
    /// Chosen by the caller, so that it can prepare for the session before that is stored.
    pub id: SessionId,
    /// `None` makes one from the prompt.
    pub name: Option<String>,
    /// The session that dispatches this one, and waits for its report.
    pub parent: Option<SessionId>,
    /// The user's folder.
    pub dir: String,
    /// `provider/model`.
    pub model: String,
    /// Its effort and its cost limit.
    pub options: SessionOptions,
    /// The profile of its boxes. `None` runs it on the Gateway.
    pub profile: Option<String>,
    /// The request's idempotency key. Only one session can have it.
    pub request_key: Option<String>,
    /// The settings that it keeps for life.
    pub frozen: FrozenSettings,
    /// The text of its first message. With no text and no images, the session starts idle.
    pub prompt: String,
    /// The images of that message.
    pub images: Vec<Image>,
    /// What the user should know about how the session was made.
    pub warnings: Vec<String>,
}

impl Sessions {
    /// The registry, and the queue that its sessions join whenever a change leaves them with
    /// something to do.
    pub fn open(
        config: &Config,
        store: Store,
        tool_display: ToolDisplayLookup,
    ) -> (Arc<Self>, WorkQueue) {
        let work = WorkQueue::new();
        let services = SessionServices {
            store,
            limits: SessionLimits {
                max_steps: config.agent.max_steps,
                turn_retries: config.agent.turn_retries,
                max_inbox: config.limits.max_inbox,
            },
            tool_display,
            work: work.sender(),
            list_changes: OnceLock::new(),
        };
        let sessions = Self {
            services: Arc::new(services),
            slots: Mutex::default(),
        };
        (Arc::new(sessions), work)
    }

    /// A receiver of every later change to the list of sessions. One that lags must list again.
    pub fn subscribe(&self) -> broadcast::Receiver<SessionListChange> {
        self.services.watch_list()
    }

    /// The session with this id, which is loaded if nobody holds it.
    pub async fn get(&self, id: SessionId) -> Result<Arc<Session>, Error> {
        let slot = self.slot(id);
        let mut in_memory = slot.lock().await;
        if let Some(session) = in_memory.upgrade() {
            return Ok(session);
        }

        let stored = self.services.store.session(id).await?;
        let stored = stored.ok_or_else(|| Error::NotFound(id.into()))?;
        let services = self.services.clone();
        let session = Session::new(services, slot.clone(), stored.identity, stored.state, None);
        *in_memory = Arc::downgrade(&session);
        Ok(session)
    }

    /// The session with this name, or the only one whose id starts with it.
    pub async fn find(&self, name_or_prefix: &str) -> Result<Arc<Session>, Error> {
        let found = self.services.store.find_sessions(name_or_prefix).await?;
        match found[..] {
            [id] => self.get(id).await,
            [] => {
                let shown = gateway_text::one_line(name_or_prefix, MAX_TITLE_CHARS);
                Err(Error::NotFound(shown))
            }
            _ => {
                let message = format!("several ids start with {name_or_prefix:?}; give more of it");
                Err(Refused::Invalid(message).into())
            }
        }
    }

    /// Stores a session with its first message. Gives `None` if the name that it asks for, or its
    /// request key, is taken.
    pub async fn create(self: &Arc<Self>, new: NewSession) -> Result<Option<Arc<Session>>, Error> {
        // On a task of its own, so that a caller who hangs up cannot leave a session stored but
        // never published, and so without a driver.
        let this = self.clone();
        task::run_to_end(
            "creating a session",
            async move { this.store_new(new).await },
        )
        .await?
    }

    /// Deletes a session. Refused if it has a box, a move or a turn.
    pub async fn delete(&self, session: &Session) -> Result<(), Error> {
        let _write_lock = session.write_lock.lock().await;
        let state = session.state();
        let placement = &state.placement;
        if state.is_working() || placement.moving.is_some() || placement.assignment().is_some() {
            let message = "the session has become busy again; repeat the command";
            return Err(Refused::NotNow(message.into()).into());
        }

        self.services.store.delete_session(session.id()).await?;
        self.slots.lock().remove(&session.id());
        session.deleted.cancel();
        self.services
            .announce(|| SessionListChange::Deleted(session.id()));
        Ok(())
    }

    async fn store_new(&self, new: NewSession) -> Result<Option<Arc<Session>>, Error> {
        let mut identity = SessionIdentity {
            id: new.id,
            name: String::new(),
            title: gateway_text::one_line(&new.prompt, MAX_TITLE_CHARS),
            parent: new.parent,
            dir: new.dir,
            created_at: clock::now(),
        };
        let names = match new.name {
            Some(name) => vec![name],
            None => candidate_names(&identity.title, new.id),
        };

        let mut blank = SessionState::new(new.model, new.profile, identity.created_at);
        blank.owes_report = new.parent.is_some();
        blank.options = new.options;
        let mut draft = self.services.draft(new.id, blank.clone());
        if !new.prompt.is_empty() || !new.images.is_empty() {
            let first_message = EntryBody::User {
                text: new.prompt,
                images: new.images,
            };
            draft.receive(None, first_message)?;
        }
        for warning in new.warnings {
            draft.notice(NoticeLevel::Warning, warning);
        }
        draft.finish(&blank);

        // The slot is locked across the write. Otherwise a lookup could load the session as soon as
        // it is stored, and recover its new turn as if a Gateway had died during it.
        let slot = self.slot(new.id);
        let mut in_memory = slot.lock().await;
        let store = &self.services.store;
        for name in names {
            identity.name = name;
            let request_key = new.request_key.clone();
            if !store
                .create_session(&identity, request_key, &new.frozen, &draft)
                .await?
            {
                continue;
            }

            let services = self.services.clone();
            let frozen = Some(new.frozen);
            let session = Session::new(services, slot.clone(), identity, blank.clone(), frozen);
            *in_memory = Arc::downgrade(&session);

            let entries = std::mem::take(&mut draft.entries);
            session.publish(&blank, draft.into_state(), &entries);
            return Ok(Some(session));
        }
        Ok(None)
    }

    fn slot(&self, id: SessionId) -> Arc<SessionSlot> {
        self.slots
            .lock()
            .get_or_insert_with(id, SessionSlot::default)
    }
}
