//! The apply and publish dialogs' forms.
//!
//! A form with no token only asks for the plan. The dialog that shows the plan carries its token,
//! so confirming does exactly what was shown, or else shows the new plan.

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{ApplyRequest, PublishRequest, Session};

use super::input;
use crate::{
    action::{ApplyForm, PublishForm},
    patch::DomPatch,
    render::{apply_dialog, publish_dialog},
};

/// In `keep_mine`, the workspace's root stands for every path.
const EVERY_PATH: &str = ".";

pub async fn apply(ops: &Ops, session: &Session, form: &ApplyForm) -> Result<DomPatch, Error> {
    let request = ApplyRequest {
        session: session.id.clone(),
        dry_run: form.token.is_empty(),
        undo: form.undo,
        markers: form.markers,
        keep_mine: if form.keep_mine {
            vec![EVERY_PATH.into()]
        } else {
            Vec::new()
        },
        allow_flagged: form.allow_flagged,
        dir: input::folder(&form.dir),
        token: form.token.clone(),
        ..ApplyRequest::default()
    };
    match ops.apply(request).await {
        Ok(response) => Ok(apply_dialog::outcome(session, form, &response)),
        Err(error) if ops.has_lost_project(&session.id).await => {
            Ok(apply_dialog::ask_for_folder(session, form, &error))
        }
        Err(error) => Err(error),
    }
}

/// `None` if the user stopped it while the remote was being asked.
pub async fn publish(
    ops: &Ops,
    session: &Session,
    form: &PublishForm,
) -> Result<Option<DomPatch>, Error> {
    let request = PublishRequest {
        session: session.id.clone(),
        remote: form.remote.trim().into(),
        no_pull_request: !form.pull_request,
        title: form.title.clone(),
        body: form.body.clone(),
        with_my_changes: form.with_my_changes,
        drop_commits: form.drop_commits,
        dir: input::folder(&form.dir),
        token: form.token.clone(),
        ..PublishRequest::default()
    };
    let preview = match ops.preview_publish(request.clone()).await {
        Ok(Some(preview)) => preview,
        Ok(None) => return Ok(None),
        Err(error) if form.token.is_empty() => {
            let has_moved = ops.has_lost_project(&session.id).await;
            let dialog = publish_dialog::no_plan(session, form, &error, has_moved);
            return Ok(Some(dialog));
        }
        Err(error) => return Err(error),
    };

    let is_confirmed = preview
        .plan
        .as_ref()
        .is_some_and(|plan| plan.token == form.token);
    if !is_confirmed {
        return Ok(Some(publish_dialog::plan(session, form, &preview)));
    }
    let published = ops.publish(request).await?;
    Ok(Some(publish_dialog::published(&published)))
}
