//! The public face of one anchor. Each method takes the right lock, and hands over to the type that
//! does the work.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use gateway_config::LiveConfig;
use outrigger_protocol::control;
use outrigger_workspace::{IoContext, path::native};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

use crate::{
    BoxChanges, CheckpointOutcome, CheckpointStamp, DivergenceSide, Error, ProgressCallback,
    Result, SendOutcome,
    apply::Applier,
    checkpoint::{self, Restorer},
    job::AnchorJob,
    lock::AnchorAccess,
    open::OpenAnchor,
    project::ProjectFinder,
    publish::{PublishQueue, Publisher},
    review::{self, ChildHandover, Differ},
    store::record::CheckpointRecord,
    sync::{BoxSync, WorkCollector, WorkspaceClient, WorkspaceSender, set_up},
};

/// How much of a patch is read for one item of its stream.
const PATCH_READ_BYTES: usize = 64 << 10;

/// A handle to one session's anchor.
pub struct Anchor {
    pub(crate) access: AnchorAccess,
    pub(crate) publish_queue: Arc<PublishQueue>,
    pub(crate) config: LiveConfig,
}

/// Where the anchor is, and what is stored about it. None of these takes a lock.
impl Anchor {
    /// The top folder of the working files.
    pub fn root(&self) -> &Path {
        &self.access.home.tree
    }

    /// The folder in which the agent works, relative to the root.
    pub fn working_directory(&self) -> &Path {
        native(&self.access.spec.working_directory)
    }

    /// The session branch, or `None` for a plain folder.
    pub fn branch(&self) -> Option<&str> {
        self.access.spec.branch()
    }

    /// The commit of the last adopted checkpoint, or `None` if there is no commit yet.
    pub async fn head(&self) -> Result<Option<String>> {
        let row = self.access.home.read_row().await?.ok_or(Error::Deleted)?;
        Ok(row.state.baseline.head().map(String::from))
    }

    /// The checkpoints that are kept, newest first.
    pub async fn checkpoints(&self) -> Result<Vec<control::Checkpoint>> {
        let checkpoints = self.access.home.checkpoints().await?;
        Ok(checkpoints.iter().map(CheckpointRecord::view).collect())
    }
}

/// Transfers to and from a box.
impl Anchor {
    /// Makes a box equal to the anchor as it stands, which becomes the baseline.
    pub async fn send(
        &self,
        remote: &WorkspaceClient,
        box_changes: BoxChanges,
        progress: ProgressCallback,
    ) -> Result<SendOutcome> {
        let remote = remote.clone();
        self.access
            .change_baseline(Some(progress), move |anchor, job| {
                WorkspaceSender::new(BoxSync::new(anchor, &remote, job)).send(box_changes)
            })
            .await
    }

    /// Fills the destination of a move while another box still owns the work.
    pub async fn send_ahead(
        &self,
        remote: &WorkspaceClient,
        box_changes: BoxChanges,
        progress: ProgressCallback,
    ) -> Result<SendOutcome> {
        let remote = remote.clone();
        self.access
            .change_baseline(Some(progress), move |anchor, job| {
                WorkspaceSender::new(BoxSync::new(anchor, &remote, job)).send_ahead(box_changes)
            })
            .await
    }

    /// Sends a box the files that set-up runs on: the starting snapshot of `origin`. That is this
    /// anchor or, for a child, its parent's, since a child starts from what an agent wrote.
    pub async fn send_for_set_up(
        &self,
        origin: &Anchor,
        remote: &WorkspaceClient,
        progress: ProgressCallback,
    ) -> Result<SendOutcome> {
        let remote = remote.clone();
        let (input, bytes) = origin
            .access
            .run(Some(progress), move |anchor, job| {
                let input = WorkspaceSender::new(BoxSync::new(anchor, &remote, job)).send_base()?;
                Ok((input, job.wire_bytes()))
            })
            .await?;

        self.run(move |anchor, job| set_up::record_input(&mut anchor.store, &input, job))
            .await?;
        Ok(SendOutcome {
            bytes,
            left_ignored: false,
            notices: Vec::new(),
        })
    }

    /// Records what set-up has changed on a box, and tells whether that is anything.
    pub async fn note_set_up(&self, remote: &WorkspaceClient) -> Result<bool> {
        let remote = remote.clone();
        self.access
            .change_baseline(None, move |anchor, job| {
                set_up::record_output(BoxSync::new(anchor, &remote, job))
            })
            .await
    }

    /// Stores a checkpoint of the box, and adopts it unless the two sides have diverged.
    pub async fn collect(
        &self,
        remote: &WorkspaceClient,
        stamp: CheckpointStamp,
        progress: ProgressCallback,
    ) -> Result<CheckpointOutcome> {
        let remote = remote.clone();
        self.access
            .change_baseline(Some(progress), move |anchor, job| {
                WorkCollector::new(BoxSync::new(anchor, &remote, job), stamp).collect()
            })
            .await
    }
}

/// Checkpoints that need no box.
impl Anchor {
    /// Stores a checkpoint of the anchor as it stands.
    pub async fn checkpoint(&self, stamp: CheckpointStamp) -> Result<CheckpointOutcome> {
        self.access
            .change_baseline(None, move |anchor, job| {
                anchor.tree.is_work_on_box = false;
                checkpoint::checkpoint_tree(anchor, stamp, job)?;
                checkpoint::conclude(anchor, job)
            })
            .await
    }

    /// Returns the anchor to a checkpoint. No box's work is adopted again until that box has been
    /// sent the result.
    pub async fn restore(
        &self,
        checkpoint: u64,
        stamp: CheckpointStamp,
    ) -> Result<control::Checkpoint> {
        self.access
            .change_baseline(None, move |anchor, job| {
                Restorer::new(anchor, job).restore(checkpoint, stamp)
            })
            .await
    }

    /// Ends a divergence by taking one side. No box's work is adopted again until that box has been
    /// sent the result.
    pub async fn resolve(
        &self,
        take: DivergenceSide,
        stamp: CheckpointStamp,
    ) -> Result<control::ResolveResponse> {
        self.access
            .change_baseline(None, move |anchor, job| {
                Restorer::new(anchor, job).resolve(take, stamp)
            })
            .await
    }
}

/// Looking at the session's work, and taking it out.
impl Anchor {
    /// Sums up the session's commits and changed files.
    pub async fn changes(&self) -> Result<control::Changes> {
        self.run(|anchor, job| {
            Differ::new(&anchor.store, &anchor.repos, job).summary(&mut anchor.last_summary)
        })
        .await
    }

    /// Streams the session's changes as a patch or, if the request says so, the commits that a
    /// publish would send.
    pub async fn diff(
        &self,
        request: &control::DiffRequest,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let request = request.clone();
        let patch = if request.published {
            self.publisher(None).patch(request).await?
        } else {
            self.run(move |anchor, job| {
                Differ::new(&anchor.store, &anchor.repos, job).patch(&request)
            })
            .await?
        };

        let parts = ReaderStream::with_capacity(tokio::fs::File::from_std(patch), PATCH_READ_BYTES);
        Ok(parts
            .map(|part| part.at("read", "the patch"))
            .err_into()
            .boxed())
    }

    /// The stash entries and other branches that the session branch lacks, each as a commit id and
    /// its subject.
    pub async fn describe_side_refs(&self) -> Result<Vec<String>> {
        self.run(|anchor, _| review::describe_side_refs(&anchor.repos))
            .await
    }

    /// The paths that the user had changed, and not committed, when the session began.
    pub async fn users_uncommitted_paths(&self) -> Result<Vec<Vec<u8>>> {
        self.run(|anchor, _| {
            let checkout = review::inheritance(&anchor.store, &anchor.repos)?;
            Ok(checkout
                .map(|checkout| checkout.uncommitted)
                .unwrap_or_default())
        })
        .await
    }

    /// Describes the work that deleting the session would take the last copy of, if there is any.
    pub async fn unkept_work(&self) -> Result<Option<String>> {
        self.run(review::unkept_work).await
    }

    /// Whether the user's project is no longer where it was.
    pub async fn has_lost_project(&self) -> bool {
        let found = self
            .run(|anchor, _| ProjectFinder::new(&anchor.store).in_place())
            .await;
        matches!(found, Err(Error::ProjectMoved { .. }))
    }

    /// Merges the session's work into the user's files, or undoes such a merge. Conflicts are
    /// reported in the response, and are not errors.
    pub async fn apply(&self, request: &control::ApplyRequest) -> Result<control::ApplyResponse> {
        let request = request.clone();
        self.run(move |anchor, job| Applier::new(anchor, &request, job).run())
            .await
    }

    /// Pushes the session branch, and opens a pull request. Cancelling `stop` ends whatever is
    /// waiting for the remote or the forge. A push that has landed is recorded.
    pub async fn publish(
        &self,
        request: &control::PublishRequest,
        stop: Option<CancellationToken>,
    ) -> Result<control::PublishResponse> {
        self.publisher(stop).publish(request).await
    }

    /// Stops every publish of this session that is under way. Later ones are not affected.
    pub fn stop_publishing(&self) {
        self.publish_queue.stop_all();
    }

    /// Makes a child session's work reachable here, and says in words how to take it in.
    pub async fn import_child(&self, child: &Anchor) -> Result<String> {
        let home = self.access.home.clone();
        let spec = self.access.spec.clone();
        child
            .run(move |child, job| {
                ChildHandover::new(&child.store, &child.repos, job).hand_to(&home, &spec)
            })
            .await
    }

    /// Runs an operation that needs no box and leaves the baseline as it is.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut OpenAnchor, &AnchorJob) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.access
            .run(None, |anchor, job| operation(anchor, job))
            .await
    }

    fn publisher(&self, stop: Option<CancellationToken>) -> Publisher<'_> {
        Publisher::new(
            &self.access,
            &self.publish_queue,
            self.config.get().publish.clone(),
            stop.unwrap_or_default(),
        )
    }
}
