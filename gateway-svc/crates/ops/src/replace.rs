//! Moving a project's sessions to new boxes, after its grants have changed.
//!
//! A box's network and set-up never change, so a new box is the only way to more or less of either.

use std::{fs, path::Path, sync::Arc};

use futures_util::future::join_all;
use gateway_domain::advice::Problem;
use gateway_placement::Placements;
use gateway_session::Session;
use gateway_support::task;
use outrigger_protocol::control::SessionMove;

use crate::{Error, Ops};

impl Ops {
    /// Moves each of the project's sessions whose box it would no longer get, and waits for them.
    pub(crate) async fn replace_outdated_boxes(
        &self,
        root: &Path,
    ) -> Result<Vec<SessionMove>, Error> {
        let mut moves = Vec::new();
        for session in self.sessions_with_boxes_in(root).await? {
            moves.push(replace_if_outdated(self.placements.clone(), session));
        }
        // A caller who hangs up must not leave a session with what has just been taken back.
        let moves = task::run_to_end("moving a project's sessions", join_all(moves)).await?;
        Ok(moves.into_iter().flatten().collect())
    }

    async fn sessions_with_boxes_in(&self, root: &Path) -> Result<Vec<Arc<Session>>, Error> {
        let mut sessions: Vec<Arc<Session>> = Vec::new();
        for environment in self.environments.live() {
            let Some(claim) = environment.record().claim else {
                continue;
            };
            let session = match self.sessions.get(claim.session).await {
                Err(gateway_session::Error::NotFound(_)) => continue,
                found => found?,
            };
            let dir = fs::canonicalize(&session.identity.dir).unwrap_or_default();
            let is_listed = sessions.iter().any(|listed| listed.id() == session.id());
            if dir.starts_with(root) && !is_listed && session.state().damaged.is_none() {
                sessions.push(session);
            }
        }
        Ok(sessions)
    }
}

/// `None` if the session needs no other box.
async fn replace_if_outdated(
    placements: Arc<Placements>,
    session: Arc<Session>,
) -> Option<SessionMove> {
    placements.release_on_exit(session.id());
    let control = placements.drive(&session);
    // A move that is under way may have planned its box before the change.
    session
        .until(|state| state.placement.moving.is_none().then_some(()))
        .await;

    let replaced = match control.is_box_outdated().await {
        Ok(true) => control.replace_box().await,
        unchanged_or_failed => unchanged_or_failed,
    };
    let problem = match replaced {
        Ok(false) => return None,
        Ok(true) => Problem::default(),
        Err(error) => Problem::of(&error),
    };
    Some(SessionMove {
        session: session.identity.name.clone(),
        error: problem.cause,
        error_advice: problem.advice.map(|advice| advice.to_proto()),
    })
}
