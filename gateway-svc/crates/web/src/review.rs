//! The apply and publish dialogs' forms, and how each is passed on to `ops`.
//!
//! A form with no token only asks for the plan. The dialog that shows the plan carries its token, so confirming does
//! exactly what was shown, or shows the new plan.

use outrigger_protocol::control::{ApplyRequest, PublishRequest, Session};
use serde::{Deserialize, Serialize};

use super::{
    patch::Patch,
    render::{apply_dialog, publish_dialog},
};
use gateway_ops::{Error, Ops};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ApplyForm {
    pub undo: bool,
    pub markers: bool,
    /// Whether the user's side stands in every conflict.
    pub keep_mine: bool,
    pub allow_flagged: bool,
    /// Where the project has moved, as typed.
    pub dir: String,
    pub token: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct PublishForm {
    pub remote: String,
    pub pull_request: bool,
    pub title: String,
    pub body: String,
    pub with_my_changes: bool,
    pub drop_commits: bool,
    /// Where the project has moved, as typed.
    pub dir: String,
    pub token: String,
}

impl ApplyForm {
    pub async fn run(self, ops: &Ops, session: &Session) -> Result<Patch, Error> {
        let request = ApplyRequest {
            session: session.id.clone(),
            dry_run: self.token.is_empty(),
            undo: self.undo,
            markers: self.markers,
            keep_mine: if self.keep_mine {
                vec![".".into()]
            } else {
                Vec::new()
            },
            allow_flagged: self.allow_flagged,
            dir: typed_folder(&self.dir),
            token: self.token.clone(),
            ..ApplyRequest::default()
        };
        match ops.apply(request).await {
            Ok(answer) => Ok(apply_dialog::show(session, &self, &answer)),
            Err(error) if ops.has_lost_project(&session.id).await => {
                Ok(apply_dialog::moved(session, &self, &error))
            }
            Err(error) => Err(error),
        }
    }
}

impl PublishForm {
    pub async fn run(self, ops: &Ops, session: &Session) -> Result<Option<Patch>, Error> {
        let request = PublishRequest {
            session: session.id.clone(),
            remote: self.remote.trim().into(),
            no_pull_request: !self.pull_request,
            title: self.title.clone(),
            body: self.body.clone(),
            with_my_changes: self.with_my_changes,
            drop_commits: self.drop_commits,
            dir: typed_folder(&self.dir),
            token: self.token.clone(),
            ..PublishRequest::default()
        };
        let preview = match ops.preview_publish(request.clone()).await {
            Ok(Some(preview)) => preview,
            Ok(None) => return Ok(None),
            Err(error) if self.token.is_empty() => {
                let has_moved = ops.has_lost_project(&session.id).await;
                return Ok(Some(publish_dialog::no_plan(
                    session, &self, &error, has_moved,
                )));
            }
            Err(error) => return Err(error),
        };
        if preview
            .plan
            .as_ref()
            .is_none_or(|plan| plan.token != self.token)
        {
            return Ok(Some(publish_dialog::plan(session, &self, &preview)));
        }
        Ok(Some(publish_dialog::published(
            &ops.publish(request).await?,
        )))
    }
}

/// No shell stands between a field and us, and people type `~` all the same.
pub fn typed_folder(typed: &str) -> String {
    gateway_config::expand_home(typed.trim().as_ref())
        .display()
        .to_string()
}
