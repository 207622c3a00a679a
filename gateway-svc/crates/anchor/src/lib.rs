//! The anchor: the Gateway's own copy of a session's workspace, with its checkpoints.
//!
//! A session's folder holds the working files (`tree`), their repository (`git`), every kept version of their content
//! (`content`) and the stat cache (`seen`). The content file and SQLite are the truth; the tree follows from them.
//!
//! Each operation runs on a blocking thread, under the session's lock (see `lock`). Dropping its future stops it at the next safe
//! place, and an adoption that has been recorded runs to its end.

#[path = "sync/admit.rs"]
mod admit;
#[path = "checkpoint/adopt.rs"]
mod adopt;
mod apply;
#[path = "git/side_refs.rs"]
mod aside;
#[path = "import/source_repo.rs"]
mod checkout;
#[path = "checkpoint/local.rs"]
mod checkpoint;
#[path = "review/child.rs"]
mod child;
#[path = "sync/collect.rs"]
mod collect;
#[path = "store/anchor_store.rs"]
mod content;
#[path = "import/create.rs"]
mod create;
#[path = "review/diff.rs"]
mod diff;
mod error;
#[path = "project/export.rs"]
mod export;
#[path = "git/history.rs"]
mod history;
mod job;
mod lock;
#[path = "sync/overlay.rs"]
mod overlay;
#[path = "project/find.rs"]
mod project;
mod publish;
#[path = "sync/quarantine.rs"]
mod quarantine;
#[path = "store/record.rs"]
mod record;
#[path = "sync/client.rs"]
mod remote;
#[path = "checkpoint/restore.rs"]
mod restore;
#[path = "review/session_work.rs"]
mod review;
#[path = "sync/send.rs"]
mod send;
#[path = "sync/set_up.rs"]
mod set_up;
#[path = "import/survey.rs"]
mod survey;
#[path = "review/unkept.rs"]
mod unkept;
#[path = "open.rs"]
mod work;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use outrigger_protocol::{control, ids::SessionId};
use outrigger_workspace::{At, path::native};
use tokio_util::io::ReaderStream;

pub use self::{
    error::Error,
    publish::check_consent,
    remote::Remote,
    survey::{Survey, survey},
};
use self::{
    job::Job,
    lock::Slot,
    publish::Publishing,
    record::{Ledger, Setup},
    work::{Place, Work},
};
use gateway_config::workspace::Publish;
use gateway_store::Store;

type Result<T, E = Error> = std::result::Result<T, E>;

/// Hears how many bytes are done, and of how many.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub struct Anchors {
    folder: PathBuf,
    store: Store,
    publish: Publish,
    /// Files with keys, which no workspace may hold.
    private: Arc<[PathBuf]>,
    slots: PerSession<Slot>,
    publishing: PerSession<Publishing>,
}

/// One value for each session, for as long as anyone holds it.
#[derive(Default)]
struct PerSession<T>(parking_lot::Mutex<HashMap<SessionId, Weak<T>>>);

pub struct Anchor {
    place: Arc<Place>,
    setup: Arc<Setup>,
    slot: Arc<Slot>,
    publishing: Arc<Publishing>,
}

/// What a checkpoint records about its moment, and how many checkpoints to keep.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub epoch: u64,
    pub leaf: u64,
    pub reason: Reason,
    pub keep: usize,
}

gateway_domain::words! {
    /// Why a checkpoint was taken.
    pub enum Reason {
        Turn = "turn",
        Interval = "interval",
        FailedRenewal = "failed renewal",
        Move = "move",
        Requested = "requested",
        Publish = "publish",
        Delete = "delete",
        BeforeEdit = "before an edit",
        Edit = "edit",
        BeforeRestore = "before restore",
        Restore = "restore",
        AnchorSide = "the anchor's side",
        Resolve = "resolve",
    }
}

#[derive(Debug)]
pub struct Sent {
    /// On the wire.
    pub bytes: u64,
    /// Whether ignored files stay in the anchor.
    pub left_ignored: bool,
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub struct Collected {
    pub checkpoint: control::Checkpoint,
    /// On the wire.
    pub bytes: u64,
    /// Only those that have not been given before.
    pub notices: Vec<String>,
    /// Why adoption has stopped, until `resolve`.
    pub diverged: Option<String>,
    /// Why the box may not be released.
    pub held: Option<String>,
    /// Whether ignored files stay on the box.
    pub left_ignored: bool,
}

/// What a send does with a box's own changes since the last send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BoxChanges {
    Undo,
    /// Keep what set-up changed, except where the session has changed the path too.
    KeepSetUp,
}

/// The two sides of a divergence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Box,
    Anchor,
}

impl Anchors {
    pub fn new(
        workspaces_dir: PathBuf,
        store: Store,
        publish: Publish,
        private: Vec<PathBuf>,
    ) -> Self {
        let (slots, publishing) = Default::default();
        Self {
            folder: workspaces_dir,
            store,
            publish,
            private: private.into(),
            slots,
            publishing,
        }
    }

    /// Copies the surveyed folder. A repeat gives the anchor if it was finished, and otherwise starts again.
    pub async fn create(
        &self,
        session: SessionId,
        name: &str,
        survey: Survey,
        progress: Progress,
    ) -> Result<Arc<Anchor>> {
        let place = self.place(session);
        let slot = self.slots.get(session);
        let name = name.to_owned();
        let mut work = slot.work.clone().lock_owned().await;
        let own = place.clone();
        let private = self.private.clone();
        let create = move |job: &Job| Work::create(&mut work, own, &name, survey, &private, job);
        Ok(self.anchor(place, Job::run(Some(progress), create).await?, slot))
    }

    /// Starts a child's anchor from the parent's present files.
    pub async fn fork(
        &self,
        parent: &Anchor,
        session: SessionId,
        name: &str,
    ) -> Result<Arc<Anchor>> {
        let place = self.place(session);
        let slot = self.slots.get(session);
        let name = name.to_owned();
        let mut work = slot.work.clone().lock_owned().await;
        let own = place.clone();
        let setup = parent
            .run(None, move |parent, job| {
                Work::create(&mut work, own, &name, parent.survey()?, &[], job)
            })
            .await?;
        Ok(self.anchor(place, setup, slot))
    }

    /// The anchor, with any interrupted adoption finished, or `None` if it was never created to its end.
    pub async fn open(&self, session: SessionId) -> Result<Option<Arc<Anchor>>> {
        let place = self.place(session);
        let Some((setup, ledger)) = place.read().await? else {
            return Ok(None);
        };
        let anchor = self.anchor(place, Arc::new(setup), self.slots.get(session));
        if ledger.needs_finishing() {
            anchor.run(None, |_, _| Ok(())).await?;
        }
        Ok(Some(anchor))
    }

    /// Removes the rows and the files. The branch in the user's repository stays.
    pub async fn delete(&self, session: SessionId) -> Result<()> {
        let place = self.place(session);
        let mut work = self.slots.get(session).work.clone().lock_owned().await;
        Job::run(None, move |job| {
            *work = None;
            job.finish(place.store.delete_workspace(session))?;
            Ok(work::remove(&place.folder)?)
        })
        .await
    }

    fn place(&self, session: SessionId) -> Arc<Place> {
        Arc::new(Place::new(
            &self.folder,
            session,
            self.store.clone(),
            self.publish.clone(),
        ))
    }

    fn anchor(&self, place: Arc<Place>, setup: Arc<Setup>, slot: Arc<Slot>) -> Arc<Anchor> {
        Arc::new(Anchor {
            publishing: self.publishing.get(place.session),
            place,
            setup,
            slot,
        })
    }
}

impl<T: Default> PerSession<T> {
    fn get(&self, session: SessionId) -> Arc<T> {
        let mut values = self.0.lock();
        values
            .get(&session)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let value = Arc::default();
                values.retain(|_, value| value.strong_count() > 0);
                values.insert(session, Arc::downgrade(&value));
                value
            })
    }
}

impl Anchor {
    pub fn root(&self) -> &Path {
        &self.place.tree
    }

    /// Relative to the root.
    pub fn working_directory(&self) -> &Path {
        native(&self.setup.working_directory)
    }

    pub fn branch(&self) -> Option<&str> {
        self.setup.branch()
    }

    /// Makes a box equal to the anchor.
    pub async fn send(
        &self,
        remote: &Remote,
        theirs: BoxChanges,
        progress: Progress,
    ) -> Result<Sent> {
        let remote = remote.clone();
        self.change(Some(progress), move |work, job| {
            work.send(&remote, theirs, job)
        })
        .await
    }

    /// Fills the destination of a move while another box still owns the work.
    pub async fn send_ahead(
        &self,
        remote: &Remote,
        theirs: BoxChanges,
        progress: Progress,
    ) -> Result<Sent> {
        let remote = remote.clone();
        self.change(Some(progress), move |work, job| {
            work.send_ahead(&remote, theirs, job)
        })
        .await
    }

    /// The stash entries and other branches that the session branch lacks, each as a commit id and its subject.
    pub async fn aside(&self) -> Result<Vec<String>> {
        self.run(None, |work, _| work.describe_aside()).await
    }

    /// Stores a checkpoint of the box, and adopts it unless the two sides have diverged.
    pub async fn collect(
        &self,
        remote: &Remote,
        stamp: Stamp,
        progress: Progress,
    ) -> Result<Collected> {
        let remote = remote.clone();
        self.change(Some(progress), move |work, job| {
            work.collect(&remote, stamp, job)
        })
        .await
    }

    /// Stores a checkpoint of the anchor as it stands.
    pub async fn checkpoint(&self, stamp: Stamp) -> Result<Collected> {
        self.change(None, move |work, job| work.checkpoint(stamp, job))
            .await
    }

    pub async fn changes(&self) -> Result<control::Changes> {
        self.run(None, |work, job| work.changes(job)).await
    }

    pub async fn diff(
        &self,
        request: &control::DiffRequest,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let request = request.clone();
        let patch = if request.published {
            self.published_patch(request).await?
        } else {
            self.run(None, move |work, job| work.diff(&request, job))
                .await?
        };
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(patch), 64 << 10);
        Ok(chunks
            .map(|chunk| chunk.at("read", "the patch"))
            .err_into()
            .boxed())
    }

    pub async fn apply(&self, request: &control::ApplyRequest) -> Result<control::ApplyResponse> {
        let request = request.clone();
        self.run(None, move |work, job| work.apply(&request, job))
            .await
    }

    /// Whether the user's project is no longer where it was.
    pub async fn has_lost_project(&self) -> bool {
        let found = self.run(None, |work, _| work.project("").map(drop)).await;
        matches!(found, Err(Error::ProjectMoved { .. }))
    }

    /// The commit of the last adopted checkpoint.
    pub async fn head(&self) -> Result<Option<String>> {
        Ok(self.ledger().await?.baseline.head().map(String::from))
    }

    /// Newest first.
    pub async fn checkpoints(&self) -> Result<Vec<control::Checkpoint>> {
        Ok(self
            .place
            .checkpoints()
            .await?
            .iter()
            .map(record::Checkpoint::view)
            .collect())
    }

    /// Returns the anchor to a checkpoint. No box is adopted from again until it has been sent the result.
    pub async fn restore(&self, checkpoint: u64, stamp: Stamp) -> Result<control::Checkpoint> {
        self.change(None, move |work, job| work.restore(checkpoint, stamp, job))
            .await
    }

    /// Ends a divergence, likewise.
    pub async fn resolve(&self, take: Side, stamp: Stamp) -> Result<control::ResolveResponse> {
        self.change(None, move |work, job| work.resolve(take, stamp, job))
            .await
    }

    /// Makes a child's work reachable here, and says in words how to take it in.
    pub async fn import_child(&self, child: &Anchor) -> Result<String> {
        let place = self.place.clone();
        let setup = self.setup.clone();
        child
            .run(None, move |child, job| child.hand_to(&place, &setup, job))
            .await
    }

    /// Describes work that was never applied or published, if there is any.
    pub async fn unkept_work(&self) -> Result<Option<String>> {
        self.run(None, |work, job| work.unkept_work(job)).await
    }

    async fn ledger(&self) -> Result<Ledger> {
        Ok(self.place.read().await?.ok_or(Error::Deleted)?.1)
    }
}
