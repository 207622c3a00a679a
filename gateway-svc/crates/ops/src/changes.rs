//! Reviewing and keeping a session's work.
//!
//! Reading the work needs only the anchor: it needs no box, and resumes nothing. Saving or
//! replacing it goes through the session's driver, which knows where the newest files are.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use gateway_anchor::{Anchor, CheckpointReason, DivergenceSide};
use gateway_placement::SessionControl;
use gateway_support::task;
use outrigger_protocol::control::{
    ApplyRequest, ApplyResponse, Changes, Checkpoint, DiffRequest, GetPathResponse,
    ListCheckpointsResponse, ResolveRequest, ResolveResponse, RestoreCheckpointRequest, SessionRef,
};

use crate::{ByteStream, Error, Ops};

/// The model notes that tell the agent why its files have changed under it.
const RESTORED_NOTE: &str =
    "The user returned the workspace to an earlier checkpoint. Changes made after it are undone.";
const TOOK_BOX_NOTE: &str =
    "The user settled the conflict by keeping your version of the workspace.";
const TOOK_ANCHOR_NOTE: &str =
    "The user replaced the workspace with their own version. Read files again.";

impl Ops {
    /// Lists the commits and the changed files since the session began.
    pub async fn get_changes(&self, request: SessionRef) -> Result<Changes, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        Ok(anchor.changes().await?)
    }

    /// Streams the changes as a patch that `git apply` takes.
    pub async fn diff(&self, request: DiffRequest) -> Result<ByteStream, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        let patch = anchor.diff(&request).await?;
        Ok(patch.err_into().boxed())
    }

    /// Gives the folder of the session's anchor.
    pub async fn get_path(&self, request: SessionRef) -> Result<GetPathResponse, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        let path = anchor.root().display().to_string();
        Ok(GetPathResponse { path })
    }

    /// Merges the work into the user's working files, or changes nothing. Hanging up does not stop
    /// it.
    pub async fn apply(&self, request: ApplyRequest) -> Result<ApplyResponse, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        let applying = async move { anchor.apply(&request).await };
        Ok(task::run_to_end("an apply", applying).await??)
    }

    /// Whether the session's project is no longer where it was, so that a request needs its `dir`.
    pub async fn has_lost_project(&self, session: &str) -> bool {
        match self.find_anchor(session).await {
            Ok(anchor) => anchor.has_lost_project().await,
            Err(_) => false,
        }
    }

    /// Takes a checkpoint now. It fails if any of the work could not be collected.
    pub async fn create_checkpoint(&self, request: SessionRef) -> Result<Checkpoint, Error> {
        let driver = self.find_driver(&request.session).await?;
        let collected = driver.save(CheckpointReason::Requested).await?;
        Ok(gateway_placement::require_complete(collected)?.checkpoint)
    }

    /// Lists the checkpoints that are kept, newest first.
    pub async fn list_checkpoints(
        &self,
        request: SessionRef,
    ) -> Result<ListCheckpointsResponse, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        let checkpoints = anchor.checkpoints().await?;
        Ok(ListCheckpointsResponse { checkpoints })
    }

    /// Checkpoints the present state, then returns the workspace to an earlier checkpoint.
    pub async fn restore_checkpoint(
        &self,
        request: RestoreCheckpointRequest,
    ) -> Result<Checkpoint, Error> {
        let driver = self.find_driver(&request.session).await?;
        let restore = move |anchor: Arc<Anchor>, stamp| async move {
            anchor.restore(request.checkpoint, stamp).await
        };
        let restoring = async move { driver.edit(RESTORED_NOTE, restore).await };
        Ok(task::run_to_end("a restore", restoring).await??)
    }

    /// Ends a divergence by going on with one side. The other is kept as a checkpoint.
    pub async fn resolve(&self, request: ResolveRequest) -> Result<ResolveResponse, Error> {
        let side = parse_side(&request.take)?;
        let note = match side {
            DivergenceSide::Box => TOOK_BOX_NOTE,
            DivergenceSide::Anchor => TOOK_ANCHOR_NOTE,
        };
        let session = self.sessions.find(&request.session).await?;
        let driver = self.placements.drive(&session);

        // `edit` first stores that the box must be sent the anchor's files. If the Gateway crashed
        // after that, they would be sent although there was nothing to resolve, so check
        // beforehand. During a turn or a move, `edit` refuses without storing anything.
        let state = session.state();
        let is_at_rest = !state.is_working() && state.placement.moving.is_none();
        if is_at_rest
            && driver
                .save(CheckpointReason::BeforeEdit)
                .await?
                .diverged
                .is_none()
        {
            return Err(gateway_anchor::Error::NotDiverged.into());
        }

        let resolve =
            move |anchor: Arc<Anchor>, stamp| async move { anchor.resolve(side, stamp).await };
        let resolving = async move { driver.edit(note, resolve).await };
        Ok(task::run_to_end("a resolve", resolving).await??)
    }

    pub(crate) async fn find_anchor(&self, session: &str) -> Result<Arc<Anchor>, Error> {
        let id = self.sessions.find(session).await?.id();
        let anchor = self.anchors.open(id).await?;
        Ok(anchor.ok_or(gateway_placement::Error::NoAnchor)?)
    }

    async fn find_driver(&self, session: &str) -> Result<Arc<SessionControl>, Error> {
        let session = self.sessions.find(session).await?;
        Ok(self.placements.drive(&session))
    }
}

fn parse_side(word: &str) -> Result<DivergenceSide, Error> {
    match word {
        "box" => Ok(DivergenceSide::Box),
        "anchor" => Ok(DivergenceSide::Anchor),
        _ => Err(Error::invalid("the side to take is \"box\" or \"anchor\"")),
    }
}
