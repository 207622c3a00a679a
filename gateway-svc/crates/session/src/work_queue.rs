//! The channel from a stored change to the driver that acts on it.
//!
//! A session is queued inside every change that leaves it with something to do, before that change
//! is answered. So no client can store work and hang up before the work is picked up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Session;

/// The sessions that need a driver. Each is in it at most once, which is what bounds it, and stays in
/// memory until it is taken.
pub struct WorkQueue {
    pending: Arc<PendingWork>,
}

/// The sending end. Sessions hold it and the queue holds sessions, so this reference is weak.
pub(crate) struct WorkSender {
    pending: Weak<PendingWork>,
}

#[derive(Default)]
struct PendingWork {
    sessions: Mutex<HashMap<SessionId, Arc<Session>>>,
    added: Notify,
}

impl WorkQueue {
    pub(crate) fn new() -> Self {
        Self {
            pending: Arc::default(),
        }
    }

    pub(crate) fn sender(&self) -> WorkSender {
        WorkSender {
            pending: Arc::downgrade(&self.pending),
        }
    }

    /// Waits for a session, and takes it. They come in no set order. Safe to cancel.
    pub async fn next(&self) -> Arc<Session> {
        loop {
            if let Some(session) = self.try_next() {
                return session;
            }
            self.pending.added.notified().await;
        }
    }

    /// Takes a session, if one is queued.
    pub fn try_next(&self) -> Option<Arc<Session>> {
        let mut sessions = self.pending.sessions.lock();
        let id = *sessions.keys().next()?;
        sessions.remove(&id)
    }
}

impl WorkSender {
    /// Queues a session, unless the queue has been dropped. It never waits.
    pub(crate) fn send(&self, session: &Arc<Session>) {
        if let Some(pending) = self.pending.upgrade() {
            pending
                .sessions
                .lock()
                .insert(session.id(), session.clone());
            pending.added.notify_one();
        }
    }
}
