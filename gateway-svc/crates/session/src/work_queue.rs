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

/// The sessions that need a driver. Each is in it at most once, which is what bounds it, and stays in
/// memory until it is taken. `S` is a handle to a session.
pub struct SessionQueue<S> {
    pending: Arc<PendingWork<S>>,
}

/// The sending end. Sessions hold it and the queue holds sessions, so this reference is weak.
pub(crate) struct WorkSender<S> {
    pending: Weak<PendingWork<S>>,
}

struct PendingWork<S> {
    sessions: Mutex<HashMap<SessionId, S>>,
    added: Notify,
}

impl<S> SessionQueue<S> {
    pub(crate) fn new() -> Self {
        Self {
            pending: Arc::new(PendingWork {
                sessions: Mutex::default(),
                added: Notify::new(),
            }),
        }
    }

    pub(crate) fn sender(&self) -> WorkSender<S> {
        WorkSender {
            pending: Arc::downgrade(&self.pending),
        }
    }

    /// Waits until a session has been queued since the last call. Safe to cancel.
    pub async fn added(&self) {
        self.pending.added.notified().await;
    }

    /// Takes a session, if one is queued. They come in no set order.
    pub fn try_next(&self) -> Option<S> {
        let mut sessions = self.pending.sessions.lock();
        let id = *sessions.keys().next()?;
        sessions.remove(&id)
    }
}

impl<S> WorkSender<S> {
    /// Queues a session, unless the queue has been dropped. It never waits.
    pub(crate) fn send(&self, id: SessionId, session: S) {
        if let Some(pending) = self.pending.upgrade() {
            pending.sessions.lock().insert(id, session);
            pending.added.notify_one();
        }
    }
}
