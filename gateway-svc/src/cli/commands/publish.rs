//! `publish`, and the summary of what it would send.

use outrigger_protocol::control::{PublishRequest, PublishResponse};

use crate::cli::{
    Context,
    apply::list,
    args::Publish,
    changes::{absolute, commit_lines, file_lines, of_checkpoint},
    error::{Error, Result},
    host::explain_if_slow,
    input,
    link::rpc,
    screen::{self, Style},
};

/// Commits and files listed after a push. A dry run lists all that its plan has.
const ROWS: usize = 20;

pub async fn publish(context: &Context, options: Publish) -> Result {
    let mut request = PublishRequest {
        session: options.session.session,
        remote: options.remote.unwrap_or_default(),
        no_pull_request: options.no_pull_request,
        title: options.title.unwrap_or_default(),
        body: options.body.unwrap_or_default(),
        dry_run: options.dry_run,
        with_my_changes: options.with_my_changes,
        drop_commits: options.drop_commits,
        checkpoint: options.subject.checkpoint.unwrap_or_default(),
        token: options.subject.token.unwrap_or_default(),
        dir: absolute(options.subject.dir)?,
    };
    if request.dry_run {
        return show_plan(context, request).await;
    }
    if !request.drop_commits && input::is_attended() {
        ask_before_dropping(context, &mut request).await?;
    }
    let done = explain_if_slow("Publishing.", rpc!(context.link, changes.publish(request))).await?;
    done.notes
        .iter()
        .for_each(|note| screen::note(Style::Yellow, note));
    context.report(&done, |done| {
        let checkpoint = of_checkpoint(done.plan.as_ref().map_or(0, |plan| plan.checkpoint));
        let pushed = format!(
            "Pushed {:.10}, from {checkpoint}, to {} on {}.",
            done.commit, done.branch, done.remote
        );
        format!(
            "{pushed}\n{}\n{}",
            summary(done, ROWS),
            done.pull_request_url
        )
    });
    Ok(())
}

pub async fn show_plan(context: &Context, request: PublishRequest) -> Result {
    let preview = preview(context, &request).await?;
    preview
        .notes
        .iter()
        .for_each(|note| screen::note(Style::Yellow, note));
    context.report(&preview, |preview| {
        let plan = preview.plan.clone().unwrap_or_default();
        let PublishResponse {
            commit,
            branch,
            remote,
            ..
        } = preview;
        let mut lines = vec![
            format!(
                "Would push {commit:.10}, from {}, to {branch} on {remote}.",
                of_checkpoint(plan.checkpoint)
            ),
            summary(preview, usize::MAX),
        ];
        if !plan.secrets.is_empty() {
            lines.push(format!(
                "Refused, because these look like secrets:{}",
                list(&plan.secrets)
            ));
        }
        if !plan.my_changes.is_empty() {
            lines.push(format!(
                "These need --with-my-changes:{}",
                list(&plan.my_changes)
            ));
        }
        lines.push(format!(
            "To send exactly this or nothing, publish with --token {}",
            plan.token
        ));
        lines.join("\n")
    });
    Ok(())
}

async fn preview(context: &Context, request: &PublishRequest) -> Result<PublishResponse> {
    let request = PublishRequest {
        dry_run: true,
        ..request.clone()
    };
    explain_if_slow(
        "Asking the remote what it has.",
        rpc!(context.link, changes.publish(request)),
    )
    .await
}

/// The answer holds for the plan that was shown, and no other.
async fn ask_before_dropping(context: &Context, request: &mut PublishRequest) -> Result {
    let preview = preview(context, request).await?;
    let plan = preview.plan.unwrap_or_default();
    if plan.dropped.is_empty() {
        return Ok(());
    }
    screen::warn(&format!(
        "{} on {} would lose commits that the session no longer has. They stay in your repository.\n{}",
        preview.branch,
        preview.remote,
        commit_lines(&plan.dropped, plan.dropped.len(), usize::MAX).join("\n")
    ));
    if input::confirm("Drop them from the remote?").await != Some(true) {
        return Err(Error::Failed("nothing was pushed".into()));
    }
    request.drop_commits = true;
    if request.token.is_empty() {
        request.token = plan.token;
    }
    Ok(())
}

fn summary(response: &PublishResponse, rows: usize) -> String {
    let plan = response.plan.clone().unwrap_or_default();
    let mut lines = Vec::new();
    if plan.commit_count == 0 {
        lines.push("No commit is new to the remote.".into());
    } else {
        let own = match plan.own_commit_count {
            0 => String::new(),
            own => format!(", {own} of them your own from before the session"),
        };
        lines.push(format!(
            "{}{own}:",
            gateway_text::plural(plan.commit_count, "commit")
        ));
        lines.extend(commit_lines(
            &plan.commits,
            plan.commit_count as usize,
            rows,
        ));
        lines.push(format!(
            "{} in them:",
            gateway_text::plural(plan.file_count, "file")
        ));
        lines.extend(file_lines(&plan.files, plan.file_count as usize, rows));
    }
    if !plan.dropped.is_empty() {
        lines.push("Dropped from the remote's branch:".into());
        lines.extend(commit_lines(&plan.dropped, plan.dropped.len(), rows));
    }
    lines.join("\n")
}
