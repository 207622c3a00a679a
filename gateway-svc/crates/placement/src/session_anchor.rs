//! One session's anchor, and the lock under which files go into it or out of it.

use std::sync::Arc;

use gateway_anchor::{Anchor, Anchors};
use gateway_session::Session;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::{Error, follow::wait_until};

/// The anchor that a session's duties share. It is opened on first use, and then stays open.
pub(crate) struct SessionAnchor {
    session: Arc<Session>,
    anchors: Arc<Anchors>,
    opened: OnceCell<Arc<Anchor>>,
    files: Mutex<()>,
}

/// Proof that the caller alone is moving the session's files.
///
/// It is held across a checkpoint, a transfer or an edit of the anchor, together with storing the
/// result in the session. Without it, a checkpoint could collect from a box between an edit of the
/// anchor and the transfer of that edit, and so undo it.
pub(crate) struct FilesGuard<'a> {
    _guard: MutexGuard<'a, ()>,
}

impl SessionAnchor {
    pub fn new(session: Arc<Session>, anchors: Arc<Anchors>) -> Self {
        Self {
            session,
            anchors,
            opened: OnceCell::new(),
            files: Mutex::new(()),
        }
    }

    pub async fn lock_files(&self) -> FilesGuard<'_> {
        FilesGuard {
            _guard: self.files.lock().await,
        }
    }

    /// The anchor. Fails if the user's folder has not been copied yet.
    pub async fn get(&self) -> Result<Arc<Anchor>, Error> {
        self.opened.get_or_try_init(|| self.open()).await.cloned()
    }

    /// The anchor, once the user's folder has been copied.
    pub async fn when_copied(&self) -> Result<Arc<Anchor>, Error> {
        wait_until(&self.session, |state| state.anchored).await;
        self.get().await
    }

    /// Takes the anchor that has just been created, which spares opening it again.
    pub fn set(&self, anchor: Arc<Anchor>) {
        self.opened.set(anchor).ok();
    }

    /// The anchor that holds the user's own starting files. For a child, that is its parent's.
    pub async fn with_users_files(&self) -> Result<Arc<Anchor>, Error> {
        let Some(parent) = self.session.identity.parent else {
            return self.get().await;
        };
        let anchor = self.anchors.open(parent).await?;
        anchor.ok_or(Error::NoFilesForSetUp)
    }

    async fn open(&self) -> Result<Arc<Anchor>, Error> {
        let anchor = self.anchors.open(self.session.id()).await?;
        anchor.ok_or(Error::NoAnchor)
    }
}
