//! `dispatch_worker`: a child session on a box, which reports back through its parent's inbox.

use outrigger_protocol::ids::SessionId;
use serde::Deserialize;
use serde_json::json;

use super::{Failure, GatewayTools, Invocation};
use gateway_config::Config;
use gateway_domain::{
    Refused,
    entry::{ToolOutcome, ToolSpec},
};
use gateway_session::{Caller, NewSession};
use gateway_store::sessions::Frozen;

pub const NAME: &str = "dispatch_worker";

#[derive(Deserialize)]
struct Arguments {
    prompt: String,
    profile: Option<String>,
}

pub fn spec(config: &Config) -> ToolSpec {
    ToolSpec {
        name: NAME.into(),
        description: "Start another agent on a machine of its own, with a copy of the workspace as it is now. It sees \
            only the prompt. This returns at once, so several can work side by side; each one's answer and branch \
            arrive later as a message. End your turn to wait for them. It is refused when you are on a remote machine."
            .into(),
        schema: json!({
            "type": "object",
            "properties": {
                "prompt": {"type": "string", "description": "The whole task."},
                "profile": {
                    "type": "string",
                    "enum": config.profiles.keys().collect::<Vec<_>>(),
                    "description": "The kind of machine. Leave it out for the default.",
                },
            },
            "required": ["prompt"],
        }),
        on_gateway: true,
    }
}

impl GatewayTools {
    pub(super) async fn dispatch(&self, invocation: &Invocation) -> Result<String, Failure> {
        let parent = &invocation.session;
        let config = &self.config;
        if invocation.caller != Caller::Local || parent.identity.parent.is_some() {
            return Err(Failure::denied(
                "Only a session on the Gateway may dispatch workers. Do the work yourself.",
            ));
        }
        let Arguments { prompt, profile } = invocation.arguments()?;
        let failed = |error: &str| Failure(ToolOutcome::Error, error.into());
        let default = config
            .profiles
            .get_key_value(config.default_placement())
            .or(config.profiles.first_key_value());
        let profile = profile
            .or(default.map(|(name, _)| name.clone()))
            .filter(|name| config.profiles.contains_key(name));
        let profile = profile.ok_or_else(|| failed("There is no such profile."))?;
        if prompt.trim().is_empty() {
            return Err(failed("The prompt is empty."));
        }
        self.environments
            .preflight(&profile)
            .await
            .map_err(Failure::error)?;
        let mut frozen = Frozen::clone(&*parent.frozen().await.map_err(Failure::error)?);
        frozen
            .sync
            .suit(&profile, &config.profiles[&profile].sync)
            .map_err(Failure::denied)?;
        frozen.prefix.tools.retain(|tool| tool.name != NAME);

        // The parent awaits the child before it exists, so that no crash leaves a child that nobody can cancel.
        let id = SessionId::random();
        let limit = config.agent.max_children;
        let awaited = invocation.start(|draft| {
            if draft.state().children.len() >= limit {
                return Err(Refused::Limit(format!(
                    "{limit} workers are busy (agent.max_children); wait for a report"
                )));
            }
            draft.await_child(id);
            Ok(())
        });
        awaited.await?;
        let created = self.sessions.create(NewSession {
            id,
            name: None,
            parent: Some(parent.id()),
            dir: parent.identity.dir.clone(),
            model: parent.state().model.clone(),
            profile: Some(profile),
            request_key: None,
            frozen,
            prompt,
            images: Vec::new(),
        });
        let child = match created.await {
            Ok(Some(child)) => child,
            refused => {
                let forget = parent.apply("child.forget", |draft| draft.forget_child(id));
                forget.await.map_err(Failure::error)?;
                return Err(refused
                    .err()
                    .map_or_else(|| failed("No name is free for the worker."), Failure::error));
            }
        };
        // The parent's next call may edit the workspace, so the copy is finished first.
        invocation
            .unless_stopped(child.until(|state| (state.anchored || !state.working()).then_some(())))
            .await?;
        Ok(format!(
            "The worker {} has started. Its report will arrive as a message.",
            child.identity.name
        ))
    }
}
