//! The actions on a project.

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{AllowHostRequest, ProjectRef, TrustProjectRequest};

use crate::{
    action::{HostForm, ProjectAction},
    patch::DomPatch,
    render::project_dialog,
};

/// Each action ends by showing a dialog: a question, or else the project as it now stands.
pub async fn perform(
    ops: &Ops,
    reference: ProjectRef,
    action: ProjectAction,
) -> Result<DomPatch, Error> {
    let mut moves = Vec::new();
    let project = match action {
        ProjectAction::Show => ops.get_project(reference.clone()).await?,
        ProjectAction::AskTrust { kind } => {
            let project = ops.get_project(reference.clone()).await?;
            if let Some(offer) = project.offers.iter().find(|offer| offer.kind == kind) {
                return Ok(project_dialog::trust(&reference, offer));
            }
            project
        }
        ProjectAction::Trust { token } => {
            let request = TrustProjectRequest {
                project: Some(reference.clone()),
                accept: vec![token],
                ..TrustProjectRequest::default()
            };
            let response = ops.trust_project(request).await?;
            moves = response.moves;
            response.project.unwrap_or_default()
        }
        ProjectAction::AskAllow(form) => return Ok(project_dialog::allow(&reference, form)),
        ProjectAction::Allow(form) => {
            let response = ops
                .allow_host(allow_request(reference.clone(), form))
                .await?;
            moves = response.moves;
            response.project.unwrap_or_default()
        }
        ProjectAction::AskRevoke => return Ok(project_dialog::revoke(&reference)),
        ProjectAction::Revoke => {
            let request = TrustProjectRequest {
                project: Some(reference.clone()),
                revoke: true,
                ..TrustProjectRequest::default()
            };
            let response = ops.trust_project(request).await?;
            moves = response.moves;
            response.project.unwrap_or_default()
        }
    };
    Ok(project_dialog::overview(&reference, &project, &moves))
}

fn allow_request(project: ProjectRef, form: HostForm) -> AllowHostRequest {
    AllowHostRequest {
        project: Some(project),
        host: form.host,
        setup: form.setup,
        remove: form.remove,
    }
}
