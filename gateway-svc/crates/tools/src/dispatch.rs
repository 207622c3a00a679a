//! `dispatch_worker`: a child session on a box, which reports back through its parent's inbox.

use std::sync::Arc;

use gateway_config::Config;
use gateway_domain::{
    Refused,
    session::{Draft, SessionOptions},
};
use gateway_session::{Caller, NewSession, Session, Sessions};
use gateway_store::sessions::FrozenSettings;
use outrigger_protocol::{
    ids::SessionId,
    tool_display::{ToolDetail, ToolDisplay, ToolIcon},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::{GatewayTool, ToolServices},
};

const NAME: &str = "dispatch_worker";

pub const TOOL: GatewayTool = GatewayTool {
    name: NAME,
    description: "Start another agent on a machine of its own, with a copy of the workspace as it \
        is now. It sees only the prompt. This returns at once, so several can work side by side; \
        each one's answer and branch arrive later as a message. End your turn to wait for them. \
        It is refused when you are on a remote machine.",
    schema,
    is_offered: |config| !config.profiles.is_empty() && config.agent.max_children > 0,
    is_local_only: true,
    approval: GatewayApproval::NotNeeded,
    run: |services, invocation| Box::pin(run(services, invocation)),
    display: ToolDisplay {
        label: "Dispatch",
        icon: ToolIcon::Box,
        summary_argument: "prompt",
        detail: ToolDetail::Arguments,
    },
};

#[derive(Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(expecting = "struct Arguments")]
struct DispatchArguments {
    prompt: String,
    profile: Option<String>,
}

fn schema(config: &Config) -> Value {
    let profiles: Vec<_> = config.profiles.keys().collect();
    json!({
        "type": "object",
        "properties": {
            "prompt": { "type": "string", "description": "The whole task." },
            "profile": {
                "type": "string",
                "enum": profiles,
                "description": "The kind of machine. Leave it out for the default.",
            },
        },
        "required": ["prompt"],
    })
}

async fn run(
    services: &ToolServices,
    invocation: &GatewayInvocation,
) -> Result<ToolOutput, ToolFailure> {
    let config = &services.config.get();
    let parent = &invocation.session;
    if parent.state().has_helper() {
        return Err(ToolFailure::denied(
            "A helper cannot dispatch workers. Do the work yourself.",
        ));
    }
    if invocation.caller != Caller::Local || parent.identity.parent.is_some() {
        return Err(ToolFailure::denied(
            "Only a session on the Gateway may dispatch workers. Do the work yourself.",
        ));
    }

    let DispatchArguments { prompt, profile } = invocation.arguments()?;
    let Some(profile) = choose_profile(config, profile) else {
        return Err(ToolFailure::message("There is no such profile."));
    };
    if prompt.trim().is_empty() {
        return Err(ToolFailure::message("The prompt is empty."));
    }
    let preflight = services.environments.preflight(&profile).await;
    preflight.map_err(ToolFailure::error)?;
    let frozen = frozen_for_child(config, parent, &profile).await?;

    // The parent records the child before the child exists. In the other order, a crash in between
    // would leave a running child that a cancel of the parent does not reach.
    let id = SessionId::random();
    let max_children = config.agent.max_children;
    invocation
        .begin_with(&prompt, |draft| await_child(draft, id, max_children))
        .await?;

    let new_child = NewSession {
        id,
        name: None,
        parent: Some(parent.id()),
        dir: parent.identity.dir.clone(),
        model: parent.state().model.clone(),
        options: SessionOptions {
            effort: parent.state().options.effort.clone(),
            max_cost_micros: None,
        },
        profile: Some(profile),
        request_key: None,
        frozen,
        prompt,
        images: Vec::new(),
        warnings: Vec::new(),
    };
    let child = create_child(&services.sessions, parent, new_child).await?;

    // The parent's next call may edit the workspace, so the child's copy is finished first.
    let copied = child.until(|state| (state.anchored || !state.is_working()).then_some(()));
    invocation.unless_stopped(copied).await?;
    Ok(format!(
        "The worker {} has started. Its report will arrive as a message.",
        child.identity.name
    )
    .into())
}

/// The profile that was asked for, if it exists. Without one: the default, or else the first.
fn choose_profile(config: &Config, requested: Option<String>) -> Option<String> {
    if let Some(name) = requested {
        return Some(name).filter(|name| config.profiles.contains_key(name));
    }
    let default = config.default_placement();
    if config.profiles.contains_key(default) {
        Some(default.into())
    } else {
        config.profiles.keys().next().cloned()
    }
}

/// The parent's prompt, tools and sync rules, without this tool: a child has no children.
async fn frozen_for_child(
    config: &Config,
    parent: &Session,
    profile: &str,
) -> Result<FrozenSettings, ToolFailure> {
    let of_parent = parent.frozen().await.map_err(ToolFailure::error)?;
    let mut frozen = FrozenSettings::clone(&of_parent);
    frozen
        .sync
        .check_against_profile(profile, &config.profiles[profile].sync)
        .map_err(ToolFailure::denied)?;
    frozen.prefix.tools.retain(|tool| tool.name != NAME);
    Ok(frozen)
}

fn await_child(draft: &mut Draft, child: SessionId, max_children: usize) -> Result<(), Refused> {
    if draft.state().children.len() >= max_children {
        return Err(Refused::Limit(format!(
            "{max_children} workers are busy (agent.max_children); wait for a report"
        )));
    }
    draft.await_child(child);
    Ok(())
}

/// Creates a child that the parent already awaits. If that fails, the parent stops awaiting it.
async fn create_child(
    sessions: &Arc<Sessions>,
    parent: &Session,
    new_child: NewSession,
) -> Result<Arc<Session>, ToolFailure> {
    let id = new_child.id;
    let failure = match sessions.create(new_child).await {
        Ok(Some(child)) => return Ok(child),
        Ok(None) => ToolFailure::message("No name is free for the worker."),
        Err(error) => ToolFailure::error(error),
    };

    parent
        .change_unconditionally("child.forget", |draft| draft.forget_child(id))
        .await
        .map_err(ToolFailure::error)?;
    Err(failure)
}
