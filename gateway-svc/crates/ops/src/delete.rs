//! Deleting a session. Work that was never applied or published is discarded only on request.

use std::sync::Arc;

use gateway_anchor::CheckpointReason;
use gateway_domain::placement::MoveMode;
use gateway_environment::Environment;
use gateway_placement::SessionControl;
use gateway_session::Session;
use outrigger_protocol::control::{DeleteSessionRequest, DeleteSessionResponse};

use crate::{Error, Ops, request::move_mode};

impl Ops {
    /// Collects the work, releases the box and deletes the session.
    ///
    /// Without `discard` or `force`, a session that has unkept work is kept, and the response
    /// describes that work.
    pub async fn delete_session(
        &self,
        request: DeleteSessionRequest,
    ) -> Result<DeleteSessionResponse, Error> {
        let _reserve = self.store.draw_on_reserve();
        let session = self.sessions.find(&request.session).await?;
        let may_discard = request.discard || request.force;
        if session.state().damaged.is_some() {
            return self.delete_damaged(&session, may_discard).await;
        }
        let driver = self.placements.drive(&session);

        // Look before anything is stopped, so that a refusal leaves the session as it was.
        let anchor_error = self.anchors.open(session.id()).await.err();
        if !may_discard {
            if anchor_error.is_none() && session.state().anchored {
                driver.save(CheckpointReason::Delete).await?;
            }
            if let Some(work) = self.unkept_work(&session).await? {
                return Ok(kept_because_of(work));
            }
        }

        // An orderly release collects the work, which needs an anchor that can be opened.
        let mode = if may_discard && anchor_error.is_some() {
            MoveMode::Forced
        } else {
            move_mode(request.force)
        };
        let boxes = self.environments.held_by(session.id());
        driver.vacate(mode).await?;

        // Look again, since a running turn can have done more before it stopped.
        if !may_discard && let Some(work) = self.unkept_work(&session).await? {
            return Ok(kept_because_of(work));
        }
        delete_and_await_teardown(&driver, boxes).await
    }

    /// Nothing can be collected for a damaged session, so its box counts as unkept work.
    async fn delete_damaged(
        &self,
        session: &Arc<Session>,
        may_discard: bool,
    ) -> Result<DeleteSessionResponse, Error> {
        let boxes = self.environments.held_by(session.id());
        if !may_discard {
            let mut unkept = Vec::from_iter(self.unkept_work(session).await?);
            for environment in &boxes {
                unkept.push(format!(
                    "the box {}, which may hold changes that cannot be collected",
                    environment.id()
                ));
            }
            if !unkept.is_empty() {
                return Ok(kept_because_of(unkept.join(", and ")));
            }
        }
        delete_and_await_teardown(&self.placements.drive(session), boxes).await
    }

    /// Describes the work in the anchor that was never applied or published, if there is any.
    /// An anchor that cannot be opened may hold such work.
    async fn unkept_work(&self, session: &Session) -> Result<Option<String>, Error> {
        match self.anchors.open(session.id()).await {
            Ok(Some(anchor)) => Ok(anchor.unkept_work().await?),
            Ok(None) => Ok(None),
            Err(error) => {
                let cause = gateway_text::chain(&error);
                Ok(Some(format!("work that cannot be read: {cause}")))
            }
        }
    }
}

fn kept_because_of(unkept_work: String) -> DeleteSessionResponse {
    DeleteSessionResponse {
        deleted: false,
        unkept_work,
    }
}

async fn delete_and_await_teardown(
    driver: &Arc<SessionControl>,
    boxes: Vec<Arc<Environment>>,
) -> Result<DeleteSessionResponse, Error> {
    driver.delete().await?;
    for environment in boxes {
        environment.ended().await;
    }
    Ok(DeleteSessionResponse {
        deleted: true,
        unkept_work: String::new(),
    })
}
