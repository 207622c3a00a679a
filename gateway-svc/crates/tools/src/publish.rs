//! The agent's `publish` tool: a push and a pull request, of exactly what the operator has seen and approved.

use outrigger_protocol::control::{Commit, PublishRequest, PublishResponse};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Failure, GatewayTools, Invocation};
use gateway_anchor::Anchor;
use gateway_domain::entry::{ToolOutcome, ToolSpec};

pub const NAME: &str = "publish";
/// Commits, and files, that an approval lists.
const MAX_LISTED: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    title: String,
    body: String,
}

pub fn spec() -> ToolSpec {
    ToolSpec {
        name: NAME.into(),
        description:
            "Push your commits and open a pull request, if the user approves. Commit first: \
            uncommitted changes are left out. Use it only when asked to publish."
                .into(),
        schema: json!({
            "type": "object",
            "properties": {
                "title": {"type": "string", "description": "The pull request's title."},
                "body": {"type": "string", "description": "Its description."},
            },
            "required": ["title"],
        }),
        on_gateway: true,
    }
}

impl GatewayTools {
    pub(super) async fn publish(&self, invocation: &Invocation) -> Result<String, Failure> {
        let Invocation {
            session,
            caller,
            scope,
            call,
        } = invocation;
        if !self.config.publish.tool {
            return Err(Failure::denied(
                "Publishing by the agent is no longer allowed.",
            ));
        }
        let Arguments { title, body } = invocation.arguments()?;
        let failed = |error| Failure(ToolOutcome::Error, error);
        let anchor = invocation
            .unless_stopped((self.save)(session.clone()))
            .await?
            .map_err(failed)?;
        // The approval names any commits that are dropped. Only the user's own command can send their uncommitted work.
        let mut request = PublishRequest {
            title,
            body,
            dry_run: true,
            drop_commits: true,
            ..PublishRequest::default()
        };
        let preview = invocation.publish(&anchor, &request).await?;
        let plan = preview.plan.clone().unwrap_or_default();
        gateway_anchor::check_consent(&plan, &request).map_err(Failure::error)?;
        // The title and body leave the machine too, so they are part of what is approved.
        let summary = format!(
            "{}\n\n{}\n\n{}",
            describe(&preview),
            request.title,
            request.body
        );
        session
            .approve(*caller, scope, &call.id, summary.trim_end())
            .await
            .map_err(Failure::denied)?;
        invocation.start(|_| Ok(())).await?;
        request.dry_run = false;
        request.checkpoint = plan.checkpoint;
        request.token = plan.token;
        let published = invocation.publish(&anchor, &request).await?;
        let pushed = format!(
            "Pushed {} to the branch {}.",
            published.commit, published.branch
        );
        let opened = Some(published.pull_request_url)
            .filter(|url| !url.is_empty())
            .map(|url| format!("Pull request: {url}"));
        Ok(std::iter::once(pushed)
            .chain(opened)
            .chain(published.notes)
            .collect::<Vec<_>>()
            .join("\n"))
    }
}

impl Invocation {
    /// Stops the publish if the turn is stopped, and waits for it to record what it had pushed by then.
    async fn publish(
        &self,
        anchor: &Anchor,
        request: &PublishRequest,
    ) -> Result<PublishResponse, Failure> {
        let stop = CancellationToken::new();
        let mut publishing = std::pin::pin!(anchor.publish(request, Some(stop.clone())));
        if let Ok(ended) = self.unless_stopped(&mut publishing).await {
            return ended.map_err(Failure::error);
        }
        stop.cancel();
        publishing
            .await
            .map_err(|error| Failure(ToolOutcome::Cancelled, gateway_text::chain(&error)))
    }
}

/// What would be sent and dropped, for the person who approves it.
fn describe(preview: &PublishResponse) -> String {
    let PublishResponse {
        commit,
        branch,
        remote,
        ..
    } = preview;
    let plan = preview.plan.clone().unwrap_or_default();
    let name = |commit: &Commit| format!("{:.10} {}", commit.id, commit.subject);
    let mut summary = format!("Push {commit} to {branch} on {remote}, and open a pull request.");
    if !plan.dropped.is_empty() {
        summary += &section(
            "The remote's branch loses",
            "commit",
            plan.dropped.len() as u64,
            plan.dropped.iter().map(name),
        );
    }
    summary += &section(
        "It gains",
        "commit",
        plan.commit_count,
        plan.commits.iter().map(name),
    );
    let files = plan
        .files
        .iter()
        .map(|file| format!("{} {}", file.status, file.path));
    summary + &section("They hold", "file", plan.file_count, files)
}

fn section(lead: &str, noun: &str, count: u64, items: impl Iterator<Item = String>) -> String {
    let mut section = format!("\n{lead} {}", gateway_text::plural(count, noun));
    section.extend(items.take(MAX_LISTED).map(|item| format!("\n  {item}")));
    if count > MAX_LISTED as u64 {
        section += "\n  and more, which `gateway-svc diff SESSION --published` shows";
    }
    section
}
