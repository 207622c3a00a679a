//! Pushing a session's branch, and opening a pull request.

use gateway_domain::audit::{Audit, AuditKind};
use gateway_support::task;
use outrigger_protocol::control::{
    PublishRequest, PublishResponse, SessionRef, StopPublishResponse,
};
use tokio_util::sync::CancellationToken;

use crate::{Error, Ops};

impl Ops {
    /// Publishes the branch, or with `dry_run` gives only the plan. Every real attempt is audited.
    pub async fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Error> {
        let session_id = self.sessions.find(&request.session).await?.id();
        let anchor = self.find_anchor(&request.session).await?;
        if request.dry_run {
            return Ok(anchor.publish(&request, None).await?);
        }

        // A client that hangs up stops the push, but the task goes on to record the attempt.
        let stop = CancellationToken::new();
        let _stop_on_hang_up = stop.clone().drop_guard();
        let store = self.store.clone();
        let publishing = async move {
            let published = anchor
                .publish(&request, Some(stop))
                .await
                .map_err(Error::from);
            let outcome = match &published {
                Ok(_) => Audit::OK.into(),
                Err(error) => error.to_string(),
            };
            let row = Audit {
                session: Some(session_id),
                ..Audit::new(AuditKind::Tool, "publish", outcome)
            };
            store.audit(row).await?;
            published
        };
        task::run_to_end("a publish", publishing).await?
    }

    /// Makes a dry run. `None` if [`Self::stop_publish`] stopped it, which leaves nothing to
    /// report.
    pub async fn preview_publish(
        &self,
        request: PublishRequest,
    ) -> Result<Option<PublishResponse>, Error> {
        let anchor = self.find_anchor(&request.session).await?;
        let dry_run = PublishRequest {
            dry_run: true,
            ..request
        };
        match anchor.publish(&dry_run, None).await {
            Ok(preview) => Ok(Some(preview)),
            Err(gateway_anchor::Error::PublishStopped) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Stops the session's publishes that are under way, whoever began them.
    pub async fn stop_publish(&self, request: SessionRef) -> Result<StopPublishResponse, Error> {
        self.find_anchor(&request.session).await?.stop_publishing();
        Ok(StopPublishResponse {})
    }
}
