//! `publish`: a push and a pull request, of exactly what the user has seen and approved.

use std::pin::pin;

use gateway_anchor::Anchor;
use gateway_config::Config;
use outrigger_protocol::{
    control::{Commit, PublishPlan, PublishRequest, PublishResponse},
    tool_display::{ToolDetail, ToolDisplay, ToolIcon},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::{GatewayTool, ToolServices},
};

/// How many commits, and how many files, a request for approval lists.
const MAX_LISTED: usize = 200;

pub const TOOL: GatewayTool = GatewayTool {
    name: "publish",
    description: "Push your commits and open a pull request, if the user approves. Commit first: \
        uncommitted changes are left out. Use it only when asked to publish.",
    schema,
    is_offered: |config| config.publish.tool,
    is_local_only: false,
    approval: GatewayApproval::Required,
    run: |services, invocation| Box::pin(run(services, invocation)),
    display: ToolDisplay {
        label: "Publish",
        icon: ToolIcon::Branch,
        summary_argument: "title",
        detail: ToolDetail::Arguments,
    },
};

#[derive(Default, Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(default, expecting = "struct Arguments")]
struct PublishArguments {
    title: String,
    body: String,
}

fn schema(_config: &Config) -> Value {
    json!({
        "type": "object",
        "properties": {
            "title": { "type": "string", "description": "The pull request's title." },
            "body": { "type": "string", "description": "Its description." },
        },
        "required": ["title"],
    })
}

async fn run(
    services: &ToolServices,
    invocation: &GatewayInvocation,
) -> Result<ToolOutput, ToolFailure> {
    if !services.config.get().publish.tool {
        return Err(ToolFailure::denied(
            "Publishing by the agent is no longer allowed.",
        ));
    }
    let PublishArguments { title, body } = invocation.arguments()?;

    let saving = (services.save)(invocation.session.clone());
    let saved = invocation.unless_stopped(saving).await?;
    let anchor = saved.map_err(ToolFailure::message)?;

    // Dropping commits is allowed, because the approval names them. Sending the user's uncommitted
    // work is not: only their own command can do that.
    let mut request = PublishRequest {
        title,
        body,
        dry_run: true,
        drop_commits: true,
        ..PublishRequest::default()
    };
    let mut preview = publish_unless_stopped(invocation, &anchor, &request).await?;
    let plan = preview.plan.take().unwrap_or_default();
    gateway_anchor::check_consent(&plan, &request).map_err(ToolFailure::error)?;

    // The title and the body leave the machine too, so they are part of what is approved.
    let changes = describe_plan(&preview, &plan);
    let summary = format!("{changes}\n\n{}\n\n{}", request.title, request.body);
    invocation.begin(summary.trim_end()).await?;

    // The checkpoint and the token hold the push to the plan that was approved.
    request.dry_run = false;
    request.checkpoint = plan.checkpoint;
    request.token = plan.token;
    let published = publish_unless_stopped(invocation, &anchor, &request).await?;
    Ok(describe_result(published).into())
}

/// If the turn is stopped, stops the publish and waits for it to record what it had pushed by then.
async fn publish_unless_stopped(
    invocation: &GatewayInvocation,
    anchor: &Anchor,
    request: &PublishRequest,
) -> Result<PublishResponse, ToolFailure> {
    let stop = CancellationToken::new();
    let mut publishing = pin!(anchor.publish(request, Some(stop.clone())));
    if let Ok(result) = invocation.unless_stopped(&mut publishing).await {
        return result.map_err(ToolFailure::error);
    }

    stop.cancel();
    let result = publishing.await;
    result.map_err(|error| ToolFailure::cancelled(gateway_text::chain(&error)))
}

/// What would be sent and dropped, for the person who approves it.
fn describe_plan(preview: &PublishResponse, plan: &PublishPlan) -> String {
    let mut text = format!(
        "Push {} to {} on {}, and open a pull request.",
        preview.commit, preview.branch, preview.remote
    );

    if !plan.dropped.is_empty() {
        let count = plan.dropped.len() as u64;
        let dropped = plan.dropped.iter().map(describe_commit);
        text += &list("The remote's branch loses", count, "commit", dropped);
    }

    let commits = plan.commits.iter().map(describe_commit);
    text += &list("It gains", plan.commit_count, "commit", commits);

    let files = plan.files.iter();
    let files = files.map(|file| format!("{} {}", file.status, file.path));
    text += &list("They hold", plan.file_count, "file", files);
    text
}

fn describe_commit(commit: &Commit) -> String {
    format!("{:.10} {}", commit.id, commit.subject)
}

/// A heading such as "It gains 2 commits", and the first of the items under it.
fn list(lead: &str, count: u64, noun: &str, items: impl Iterator<Item = String>) -> String {
    let mut text = format!("\n{lead} {}", gateway_text::plural(count, noun));
    for item in items.take(MAX_LISTED) {
        text += &format!("\n  {item}");
    }
    if count > MAX_LISTED as u64 {
        text += "\n  and more, which the diff of what is published shows";
    }
    text
}

/// What was done, for the model.
fn describe_result(published: PublishResponse) -> String {
    let mut lines = vec![format!(
        "Pushed {} to the branch {}.",
        published.commit, published.branch
    )];
    if !published.pull_request_url.is_empty() {
        lines.push(format!("Pull request: {}", published.pull_request_url));
    }
    lines.extend(published.notes);
    lines.join("\n")
}
