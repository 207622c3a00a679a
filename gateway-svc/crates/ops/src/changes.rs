//! Reviewing, keeping and publishing a session's work. Reading it needs no box, and resumes nothing.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use outrigger_protocol::control::{
    ApplyRequest, ApplyResponse, Changes, Checkpoint, DiffRequest, GetPathResponse,
    ListCheckpointsResponse, PublishRequest, PublishResponse, ResolveRequest, ResolveResponse,
    RestoreCheckpointRequest, SessionRef, StopPublishResponse,
};
use tokio_util::sync::CancellationToken;

use super::{Error, Ops};
use gateway_anchor::{Anchor, Reason, Side};
use gateway_domain::audit::{Audit, Kind};
use gateway_placement::Driver;
use gateway_support::task;

impl Ops {
    pub async fn get_changes(&self, request: SessionRef) -> Result<Changes, Error> {
        Ok(self.anchor(&request.session).await?.changes().await?)
    }

    pub async fn diff(
        &self,
        request: DiffRequest,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        Ok(self
            .anchor(&request.session)
            .await?
            .diff(&request)
            .await?
            .err_into()
            .boxed())
    }

    pub async fn get_path(&self, request: SessionRef) -> Result<GetPathResponse, Error> {
        Ok(GetPathResponse {
            path: self
                .anchor(&request.session)
                .await?
                .root()
                .display()
                .to_string(),
        })
    }

    pub async fn apply(&self, request: ApplyRequest) -> Result<ApplyResponse, Error> {
        let anchor = self.anchor(&request.session).await?;
        task::run_to_end("an apply", async move { Ok(anchor.apply(&request).await?) }).await?
    }

    pub async fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Error> {
        let session = Some(self.sessions.find(&request.session).await?.id());
        let anchor = self.anchor(&request.session).await?;
        if request.dry_run {
            return Ok(anchor.publish(&request, None).await?);
        }
        let store = self.store.clone();
        // A client that hangs up stops the push, and the attempt is still recorded.
        let stop = CancellationToken::new();
        let _stop_on_hang_up = stop.clone().drop_guard();
        task::run_to_end("a publish", async move {
            let published = anchor
                .publish(&request, Some(stop))
                .await
                .map_err(Error::from);
            let outcome = published
                .as_ref()
                .map_or_else(Error::to_string, |_| Audit::OK.into());
            store
                .audit(Audit {
                    session,
                    ..Audit::new(Kind::Tool, "publish", outcome)
                })
                .await?;
            published
        })
        .await?
    }

    /// A dry run. `None` if it was stopped, which leaves nothing to report.
    pub async fn preview_publish(
        &self,
        request: PublishRequest,
    ) -> Result<Option<PublishResponse>, Error> {
        let anchor = self.anchor(&request.session).await?;
        match anchor
            .publish(
                &PublishRequest {
                    dry_run: true,
                    ..request
                },
                None,
            )
            .await
        {
            Err(gateway_anchor::Error::PublishStopped) => Ok(None),
            preview => Ok(Some(preview?)),
        }
    }

    pub async fn stop_publish(&self, request: SessionRef) -> Result<StopPublishResponse, Error> {
        self.anchor(&request.session).await?.stop_publishing();
        Ok(StopPublishResponse {})
    }

    /// Whether the session's project is no longer where it was, so that a request needs its `dir`.
    pub async fn has_lost_project(&self, session: &str) -> bool {
        match self.anchor(session).await {
            Ok(anchor) => anchor.has_lost_project().await,
            Err(_) => false,
        }
    }

    pub async fn create_checkpoint(&self, request: SessionRef) -> Result<Checkpoint, Error> {
        let collected = self
            .driver(&request.session)
            .await?
            .save(Reason::Requested)
            .await?;
        Ok(gateway_placement::all_of_it(collected)?.checkpoint)
    }

    pub async fn list_checkpoints(
        &self,
        request: SessionRef,
    ) -> Result<ListCheckpointsResponse, Error> {
        Ok(ListCheckpointsResponse {
            checkpoints: self.anchor(&request.session).await?.checkpoints().await?,
        })
    }

    pub async fn restore_checkpoint(
        &self,
        request: RestoreCheckpointRequest,
    ) -> Result<Checkpoint, Error> {
        let driver = self.driver(&request.session).await?;
        let note = "The user returned the workspace to an earlier checkpoint. Changes made after it are undone.";
        let restore = move |anchor: Arc<Anchor>, stamp| async move {
            anchor.restore(request.checkpoint, stamp).await
        };
        task::run_to_end(
            "a restore",
            async move { Ok(driver.edit(note, restore).await?) },
        )
        .await?
    }

    pub async fn resolve(&self, request: ResolveRequest) -> Result<ResolveResponse, Error> {
        let (side, note) = match request.take.as_str() {
            "box" => (
                Side::Box,
                "The user settled the conflict by keeping your version of the workspace.",
            ),
            "anchor" => (
                Side::Anchor,
                "The user replaced the workspace with their own version. Read files again.",
            ),
            _ => {
                return Err(Error::Invalid(
                    "the side to take is \"box\" or \"anchor\"".into(),
                ));
            }
        };
        let driver = self.driver(&request.session).await?;
        let resolve =
            move |anchor: Arc<Anchor>, stamp| async move { anchor.resolve(side, stamp).await };
        task::run_to_end(
            "a resolve",
            async move { Ok(driver.edit(note, resolve).await?) },
        )
        .await?
    }

    async fn anchor(&self, session: &str) -> Result<Arc<Anchor>, Error> {
        let id = self.sessions.find(session).await?.id();
        Ok(self
            .anchors
            .open(id)
            .await?
            .ok_or(gateway_placement::Error::NoAnchor)?)
    }

    async fn driver(&self, session: &str) -> Result<Arc<Driver>, Error> {
        Ok(self.placements.drive(&self.sessions.find(session).await?))
    }
}
