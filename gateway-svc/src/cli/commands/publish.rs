//! `publish`.

use outrigger_protocol::control::{PublishRequest, PublishResponse};

use super::{paths, unsaved};
use crate::cli::{
    args::PublishArgs,
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, explain_if_slow, input, screen},
    wording::{
        self,
        changes::{ALL_ROWS, commit_lines},
    },
};

pub async fn publish(context: &CommandContext, options: PublishArgs) -> Result {
    let session = context.get_session(options.session.into()).await?;
    if options.work.checkpoint.is_none() {
        unsaved::warn_if_anchor_is_behind(&session);
    }

    let mut request = PublishRequest {
        session: session.id,
        remote: options.remote.unwrap_or_default(),
        no_pull_request: options.no_pull_request,
        title: options.title.unwrap_or_default(),
        body: options.body.unwrap_or_default(),
        dry_run: options.dry_run,
        with_my_changes: options.with_my_changes,
        drop_commits: options.drop_commits,
        checkpoint: options.work.checkpoint.unwrap_or_default(),
        token: options.work.token.unwrap_or_default(),
        dir: paths::moved_project_dir(options.work.dir)?,
    };
    if request.dry_run {
        return print_plan(context, &request).await;
    }
    if !request.drop_commits && input::is_attended() {
        confirm_dropped_commits(context, &mut request).await?;
    }

    let publishing = rpc!(context.gateway, changes.publish(request));
    let response = explain_if_slow("Publishing.", publishing).await?;
    print_notes(&response);
    context.print_result(&response, &wording::publish::pushed(&response));
    Ok(())
}

/// Prints what the request would send, and pushes nothing.
pub async fn print_plan(context: &CommandContext, request: &PublishRequest) -> Result {
    let response = dry_run(context, request).await?;
    print_notes(&response);
    context.print_result(&response, &wording::publish::dry_run(&response));
    Ok(())
}

fn print_notes(response: &PublishResponse) {
    for note in &response.notes {
        screen::note(TextStyle::Yellow, note);
    }
}

async fn dry_run(context: &CommandContext, request: &PublishRequest) -> Result<PublishResponse> {
    let request = PublishRequest {
        dry_run: true,
        ..request.clone()
    };
    let planning = rpc!(context.gateway, changes.publish(request));
    explain_if_slow("Asking the remote what it has.", planning).await
}

/// Asks before the remote's branch loses any commit, and adds the user's consent to the request.
async fn confirm_dropped_commits(context: &CommandContext, request: &mut PublishRequest) -> Result {
    let response = dry_run(context, request).await?;
    let plan = response.plan.unwrap_or_default();
    if plan.dropped.is_empty() {
        return Ok(());
    }

    let dropped = commit_lines(&plan.dropped, plan.dropped.len(), ALL_ROWS).join("\n");
    screen::warn(&format!(
        "{} on {} would lose commits that the session no longer has. They stay in your \
         repository.\n{dropped}",
        response.branch, response.remote
    ));
    if input::confirm("Drop them from the remote?").await != Some(true) {
        return Err(Error::failed("nothing was pushed"));
    }

    request.drop_commits = true;
    // The token limits the consent to the plan that was shown.
    if request.token.is_empty() {
        request.token = plan.token;
    }
    Ok(())
}
