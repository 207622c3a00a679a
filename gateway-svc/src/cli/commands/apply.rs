//! `apply`, and its undo.

use outrigger_protocol::control::{ApplyRequest, ApplyResponse};

use super::{paths, unsaved};
use crate::cli::{
    args::ApplyArgs,
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::explain_if_slow,
    wording::apply::ApplyReport,
};

pub async fn apply(context: &CommandContext, options: ApplyArgs) -> Result {
    let session = context.get_session(options.session.into()).await?;
    let mut request = ApplyRequest {
        session: session.id.clone(),
        allow_flagged: options.allow_flagged,
        dry_run: options.dry_run,
        from_start: options.from_start,
        undo: options.undo,
        markers: options.markers,
        keep_mine: paths::workspace_paths(&options.keep_mine),
        dir: paths::moved_project_dir(options.work.dir)?,
        checkpoint: options.work.checkpoint.unwrap_or_default(),
        token: options.work.token.unwrap_or_default(),
        apply_id: 0,
    };
    if request.undo && !request.dry_run {
        // If the Gateway undoes the latest apply and then restarts, the request is sent again.
        // Naming the apply keeps that repeat from undoing the one before it too.
        let dry_run = ApplyRequest {
            dry_run: true,
            ..request.clone()
        };
        request.apply_id = send(context, dry_run).await?.apply_id;
    }
    let response = send(context, request.clone()).await?;

    let report = ApplyReport {
        suggest: &context.suggest,
        session_name: &session.name,
        request: &request,
        response: &response,
    };
    context.print_result(&response, &report.outcome());

    let wants_latest_work = !request.undo && request.checkpoint == 0;
    if wants_latest_work {
        unsaved::warn_if_anchor_is_behind(&session);
    }
    match report.failure() {
        Some(failure) => Err(Error::Failed(failure)),
        None => Ok(()),
    }
}

async fn send(context: &CommandContext, request: ApplyRequest) -> Result<ApplyResponse> {
    explain_if_slow("Merging.", rpc!(context.gateway, changes.apply(request))).await
}
