//! All the anchors of one Gateway: creating, opening and deleting them.

use std::{path::PathBuf, sync::Arc};

use gateway_config::LiveConfig;
use gateway_store::Store;
use gateway_support::weak_map::WeakMap;
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;

use crate::{
    Anchor, ProgressCallback, Result, files,
    import::{Importer, Survey},
    job::AnchorJob,
    lock::{AnchorAccess, AnchorLocks},
    publish::PublishQueue,
    store::{AnchorHome, record::AnchorSpec},
};

/// The anchors of all sessions. Handles to the same session's anchor share its locks.
pub struct Anchors {
    folder: PathBuf,
    database: Store,
    /// Gives the settings for publishing, and the files with keys, which no workspace may hold.
    config: LiveConfig,
    locks: Mutex<WeakMap<SessionId, AnchorLocks>>,
    publish_queues: Mutex<WeakMap<SessionId, PublishQueue>>,
}

impl Anchors {
    /// Keeps each anchor in a folder below `workspaces_dir`.
    pub fn new(workspaces_dir: PathBuf, store: Store, config: LiveConfig) -> Self {
        Self {
            folder: workspaces_dir,
            database: store,
            config,
            locks: Mutex::default(),
            publish_queues: Mutex::default(),
        }
    }

    /// Copies the surveyed folder. A repeat gives the anchor if it was finished, and otherwise
    /// starts again.
    pub async fn create(
        &self,
        session: SessionId,
        name: &str,
        survey: Survey,
        progress: ProgressCallback,
    ) -> Result<Arc<Anchor>> {
        let home = self.home(session);
        let locks = self.locks_of(session);
        let importer = Importer {
            home: home.clone(),
            name: name.to_owned(),
            key_files: self.config.get().key_files().into(),
        };

        let mut slot = locks.lock_slot().await;
        let spec = AnchorJob::run(Some(progress), move |job| {
            importer.import(survey, slot.anchor(), job)
        })
        .await?;
        Ok(self.handle(home, spec, locks))
    }

    /// Starts a child session's anchor from the parent's present files.
    pub async fn fork(
        &self,
        parent: &Anchor,
        session: SessionId,
        name: &str,
    ) -> Result<Arc<Anchor>> {
        let home = self.home(session);
        let locks = self.locks_of(session);
        let importer = Importer {
            home: home.clone(),
            name: name.to_owned(),
            key_files: Arc::default(),
        };

        let mut slot = locks.lock_slot().await;
        let spec = parent
            .run(move |parent, job| importer.import(Survey::of_anchor(parent)?, slot.anchor(), job))
            .await?;
        Ok(self.handle(home, spec, locks))
    }

    /// Opens an anchor, and finishes any adoption that was interrupted. Gives `None` if the anchor
    /// was never created to its end.
    pub async fn open(&self, session: SessionId) -> Result<Option<Arc<Anchor>>> {
        let home = self.home(session);
        let Some(row) = home.read_row().await? else {
            return Ok(None);
        };

        let anchor = self.handle(home, Arc::new(row.spec), self.locks_of(session));
        if row.state.needs_recovery() {
            // Every operation starts by recovering, so an empty one is enough.
            anchor.run(|_, _| Ok(())).await?;
        }
        Ok(Some(anchor))
    }

    /// Removes an anchor's rows and files. The branch in the user's repository stays.
    pub async fn delete(&self, session: SessionId) -> Result<()> {
        let home = self.home(session);
        let mut slot = self.locks_of(session).lock_slot().await;
        AnchorJob::run(None, move |job| {
            *slot.anchor() = None;
            job.block_on(home.database.delete_workspace(session))?;
            Ok(files::remove_folder(&home.folder)?)
        })
        .await
    }

    fn locks_of(&self, session: SessionId) -> Arc<AnchorLocks> {
        self.locks
            .lock()
            .get_or_insert_with(session, AnchorLocks::default)
    }

    fn home(&self, session: SessionId) -> Arc<AnchorHome> {
        Arc::new(AnchorHome::new(
            &self.folder,
            session,
            self.database.clone(),
        ))
    }

    fn handle(
        &self,
        home: Arc<AnchorHome>,
        spec: Arc<AnchorSpec>,
        locks: Arc<AnchorLocks>,
    ) -> Arc<Anchor> {
        Arc::new(Anchor {
            publish_queue: self
                .publish_queues
                .lock()
                .get_or_insert_with(home.session, PublishQueue::default),
            config: self.config.clone(),
            access: AnchorAccess { home, spec, locks },
        })
    }
}
