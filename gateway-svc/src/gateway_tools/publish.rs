//! The agent's `publish` tool: a push and a pull request, of exactly the commit that the operator approves.

use outrigger_protocol::control::PublishRequest;
use serde::Deserialize;
use serde_json::json;

use super::{Failure, GatewayTools, Invocation};
use crate::domain::entry::{ToolOutcome, ToolSpec};

pub const NAME: &str = "publish";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    title: String,
    body: String,
}

pub fn spec() -> ToolSpec {
    ToolSpec {
        name: NAME.into(),
        description: "Push your commits and open a pull request, if the user approves. Commit first: \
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
        let Invocation { session, caller, scope, call } = invocation;
        if !self.config.publish.tool {
            return Err(Failure::denied("Publishing by the agent is no longer allowed."));
        }
        let Arguments { title, body } = invocation.arguments()?;
        let failed = |error| Failure(ToolOutcome::Error, error);
        let anchor = invocation.unless_stopped((self.save)(session.clone())).await?.map_err(failed)?;
        let commit = anchor.head().await.map_err(Failure::error)?;
        let commit = commit.ok_or_else(|| failed("There is no commit to publish.".into()))?;
        let request = PublishRequest { title, body, ..PublishRequest::default() };
        let what = anchor.publish_summary(&request).await.map_err(Failure::error)?;
        // The title and body leave the machine too, so they are part of what is approved.
        let summary = format!("{what}\n\n{}\n\n{}", request.title, request.body);
        session.approve(*caller, scope, &call.id, summary.trim_end()).await.map_err(Failure::denied)?;
        invocation.start(|_| Ok(())).await?;
        let published = anchor.publish(&request, Some(&commit)).await.map_err(Failure::error)?;
        let pushed = format!("Pushed {} to the branch {}.", published.commit, published.branch);
        let opened =
            Some(published.pull_request_url).filter(|url| !url.is_empty()).map(|url| format!("Pull request: {url}"));
        Ok(std::iter::once(pushed).chain(opened).chain(published.notes).collect::<Vec<_>>().join("\n"))
    }
}
