//! Reviewing, keeping and publishing a session's work. Reading it needs no box, and resumes nothing.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use outrigger_protocol::control::{
    ApplyRequest, ApplyResponse, Changes, Checkpoint, DiffRequest, GetPathResponse, ListCheckpointsResponse,
    PublishRequest, PublishResponse, ResolveRequest, ResolveResponse, RestoreCheckpointRequest, SessionRef,
};

use super::{Error, Ops};
use crate::{
    anchor::{Anchor, Reason, Side},
    domain::audit::{Audit, Kind},
    placement::{self, Driver},
};

impl Ops {
    pub async fn get_changes(&self, request: SessionRef) -> Result<Changes, Error> {
        Ok(self.anchor(&request.session).await?.changes().await?)
    }

    pub async fn diff(&self, request: DiffRequest) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        Ok(self.anchor(&request.session).await?.diff(&request).await?.err_into().boxed())
    }

    pub async fn get_path(&self, request: SessionRef) -> Result<GetPathResponse, Error> {
        Ok(GetPathResponse { path: self.anchor(&request.session).await?.root().display().to_string() })
    }

    pub async fn apply(&self, request: ApplyRequest) -> Result<ApplyResponse, Error> {
        let anchor = self.anchor(&request.session).await?;
        to_the_end(async move { Ok(anchor.apply(&request).await?) }).await
    }

    pub async fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Error> {
        let session = Some(self.sessions.find(&request.session).await?.id());
        let (anchor, store) = (self.anchor(&request.session).await?, self.store.clone());
        to_the_end(async move {
            let published = anchor.publish(&request, None).await.map_err(Error::from);
            let outcome = published.as_ref().map_or_else(Error::to_string, |_| Audit::OK.into());
            store.audit(Audit { session, ..Audit::new(Kind::Tool, "publish", outcome) }).await?;
            published
        })
        .await
    }

    pub async fn create_checkpoint(&self, request: SessionRef) -> Result<Checkpoint, Error> {
        let collected = self.driver(&request.session).await?.save(Reason::Requested).await?;
        Ok(placement::all_of_it(collected)?.checkpoint)
    }

    pub async fn list_checkpoints(&self, request: SessionRef) -> Result<ListCheckpointsResponse, Error> {
        Ok(ListCheckpointsResponse { checkpoints: self.anchor(&request.session).await?.checkpoints().await? })
    }

    pub async fn restore_checkpoint(&self, request: RestoreCheckpointRequest) -> Result<Checkpoint, Error> {
        let driver = self.driver(&request.session).await?;
        let note = "The user returned the workspace to an earlier checkpoint. Changes made after it are undone.";
        let restore = move |anchor: Arc<Anchor>, stamp| async move { anchor.restore(request.checkpoint, stamp).await };
        to_the_end(async move { Ok(driver.edit(note, restore).await?) }).await
    }

    pub async fn resolve(&self, request: ResolveRequest) -> Result<ResolveResponse, Error> {
        let (side, note) = match request.take.as_str() {
            "box" => (Side::Box, "The user settled the conflict by keeping your version of the workspace."),
            "anchor" => (Side::Anchor, "The user replaced the workspace with their own version. Read files again."),
            _ => return Err(Error::Invalid("the side to take is \"box\" or \"anchor\"".into())),
        };
        let driver = self.driver(&request.session).await?;
        let resolve = move |anchor: Arc<Anchor>, stamp| async move { anchor.resolve(side, stamp).await };
        to_the_end(async move { Ok(driver.edit(note, resolve).await?) }).await
    }

    async fn anchor(&self, session: &str) -> Result<Arc<Anchor>, Error> {
        let id = self.sessions.find(session).await?.id();
        Ok(self.anchors.open(id).await?.ok_or(placement::Error::NoAnchor)?)
    }

    async fn driver(&self, session: &str) -> Result<Arc<Driver>, Error> {
        Ok(self.placements.drive(&self.sessions.find(session).await?))
    }
}

/// Runs something that must not stop half way because its client hung up.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Error::Unavailable("the Gateway is stopping".into())))
}
