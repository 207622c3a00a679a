//! Carries out an action by calling `ops`.
//!
//! Each function gives the patch, if any, that shows the outcome. Most outcomes need none, since
//! the page's own view picks them up.
//!
//! [`session`] has the actions on a session, [`project`] those on a project, [`review`] the apply
//! and publish dialogs, and [`input`] the decoding of what was typed or attached.

mod input;
mod project;
mod review;
mod session;

use gateway_ops::{
    Error, Ops,
    parse::{self, EnvironmentState},
};
use outrigger_protocol::control::{
    CreateEnvironmentRequest, CreateSessionRequest, DestroyEnvironmentRequest, DropSnapshotRequest,
    EnvironmentRef, ProjectRef,
};

use crate::{
    action::{NewSessionForm, UiAction},
    login::Login,
    page_route::PageRoute,
    patch::DomPatch,
    render::{dialogs, sentence},
    state::WebState,
    views,
};

pub async fn perform(
    action: UiAction,
    state: &WebState,
    login: Login,
) -> Result<Option<DomPatch>, Error> {
    let ops = &state.ops;
    match action {
        UiAction::Create(form) => Ok(Some(create_session(ops, form).await?)),
        UiAction::Session { session, action } => session::perform(ops, session, action).await,
        UiAction::Project {
            dir,
            placement,
            action,
        } => {
            let reference = ProjectRef {
                dir: input::folder(&dir),
                placement,
                ..ProjectRef::default()
            };
            Ok(Some(project::perform(ops, reference, action).await?))
        }
        UiAction::CreateEnvironment { profile } => {
            let created = ops
                .create_environment(CreateEnvironmentRequest { profile })
                .await?;
            let text = format!("A {} box is ready.", created.profile);
            Ok(Some(DomPatch::toast(text)))
        }
        UiAction::AskDestroy { environment } => {
            let environment = ops.get_environment(EnvironmentRef { environment }).await?;
            Ok(Some(dialogs::destroy(&environment)))
        }
        UiAction::Destroy { environment, force } => {
            let request = DestroyEnvironmentRequest { environment, force };
            Ok(Some(destroy_environment(ops, request).await?))
        }
        UiAction::DropSnapshot { snapshot } => Ok(Some(drop_snapshot(ops, snapshot).await?)),
        UiAction::Load { fragment } => {
            let html = views::load_fragment(ops, fragment).await?;
            Ok(Some(DomPatch::Here { html }))
        }
        UiAction::SignOut { everywhere } => {
            if everywhere {
                state.logins.revoke_all().await?;
            } else {
                state.logins.revoke(login).await?;
            }
            Ok(None)
        }
    }
}

async fn create_session(ops: &Ops, form: NewSessionForm) -> Result<DomPatch, Error> {
    let request = CreateSessionRequest {
        dir: input::folder(&form.dir),
        name: form.name.trim().into(),
        placement: form.placement,
        images: input::images(form.message.images)?,
        prompt: form.message.text,
        model: form.message.model,
        effort: form.settings.effort,
        max_cost: form.settings.max_cost,
        idempotency_key: form.message.key,
        ..CreateSessionRequest::default()
    };
    let session = ops
        .create_session(request)
        .await?
        .session
        .unwrap_or_default();
    Ok(DomPatch::go(&PageRoute::chat(&session.name)))
}

async fn destroy_environment(
    ops: &Ops,
    request: DestroyEnvironmentRequest,
) -> Result<DomPatch, Error> {
    let ended = ops.destroy_environment(request).await?;
    if parse::environment_state(&ended) == Some(EnvironmentState::Orphaned) {
        let cause = sentence(&ended.error);
        let text = format!("The box may still exist; teardown will be retried. {cause}");
        return Ok(DomPatch::toast(text));
    }
    Ok(DomPatch::toast("The box is destroyed."))
}

async fn drop_snapshot(ops: &Ops, snapshot: String) -> Result<DomPatch, Error> {
    let dropped = ops.drop_snapshot(DropSnapshotRequest { snapshot }).await?;
    let text = if dropped.removed {
        "The snapshot is removed."
    } else {
        "No further box starts from the snapshot. It is removed as soon as that is possible."
    };
    Ok(DomPatch::toast(text))
}
