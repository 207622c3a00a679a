//! Creating a session's anchor, from the user's folder or from its parent's anchor.

use std::{collections::HashMap, convert::Infallible, path::Path, sync::Arc};

use gateway_anchor::{Anchors, Survey};
use gateway_domain::{advice::Problem, entry::NoticeLevel, session::SessionState};
use gateway_events::Phase;
use gateway_session::Session;
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;

use crate::{
    Error,
    error::fail_on_panic,
    follow::{commit, follow_while},
    session_anchor::SessionAnchor,
};

/// Folders that were surveyed to check a new session. Copying from these spares a second scan.
pub(crate) type OfferedSurveys = Mutex<HashMap<SessionId, Survey>>;

/// Creates the anchor when the session first needs it.
pub(crate) struct FolderCopier {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub anchors: Arc<Anchors>,
    pub surveys: Arc<OfferedSurveys>,
}

impl FolderCopier {
    pub async fn run(&self) -> Infallible {
        follow_while(&self.session, needs_anchor, || self.copy()).await
    }

    async fn copy(&self) {
        let copied = fail_on_panic("copying the folder", self.create_anchor()).await;
        let copied = copied.map_err(|error| Problem::of(&error));
        commit(&self.session, "anchor.ready", |draft| match &copied {
            Ok(notices) => {
                for notice in notices {
                    draft.notice(NoticeLevel::Warning, notice.as_str());
                }
                draft.anchor_created();
            }
            Err(error) => draft.anchor_failed(error.clone()),
        })
        .await;
    }

    /// Gives the notices that the user should read about the copy.
    async fn create_anchor(&self) -> Result<Vec<String>, Error> {
        let identity = &self.session.identity;
        let meter = self.session.feed.meter(Phase::Copying);
        self.session.feed.phase(Phase::Copying, "");

        let offered = self.surveys.lock().remove(&identity.id);
        // A crash may have come between creating the anchor and storing that it exists.
        if offered.is_none() && self.anchors.open(identity.id).await?.is_some() {
            return Ok(Vec::new());
        }

        if let Some(parent) = identity.parent {
            let parent = self.anchors.open(parent).await?.ok_or(Error::NoAnchor)?;
            let fork = self.anchors.fork(&parent, identity.id, &identity.name);
            self.anchor.set(fork.await?);
            return Ok(Vec::new());
        }

        let survey = match offered {
            Some(survey) => survey,
            None => self.survey().await?,
        };
        let notices = survey.notices().to_vec();
        let create = self
            .anchors
            .create(identity.id, &identity.name, survey, meter.reporter());
        self.anchor.set(create.await?);
        Ok(notices)
    }

    async fn survey(&self) -> Result<Survey, Error> {
        let folder = Path::new(&self.session.identity.dir);
        let frozen = self.session.frozen().await?;
        Ok(gateway_anchor::survey(folder, &frozen.sync).await?)
    }
}

fn needs_anchor(state: &SessionState) -> bool {
    !state.anchored && (state.is_working() || state.placement.moving.is_some())
}
