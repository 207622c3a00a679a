//! `read_skill`: a file of one of the user's own skills, which are on no box.

use gateway_config::Config;
use outrigger_agent::{has_personal_skills, read_personal_skill};
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::{GatewayTool, ToolServices},
};

pub const TOOL: GatewayTool = GatewayTool {
    name: "read_skill",
    description: "Read a file of a skill that is listed with this tool's name. Those files are not in \
        the workspace, so to run a script of one, write a copy to /tmp first.",
    schema,
    is_offered: |config| has_personal_skills(&config.folder()),
    is_local_only: false,
    approval: GatewayApproval::NotNeeded,
    run: |services, invocation| Box::pin(run(services, invocation)),
    display: ToolDisplay {
        label: "Skill",
        icon: ToolIcon::File,
        summary_argument: "path",
        detail: ToolDetail::Arguments,
    },
};

#[derive(Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(expecting = "struct Arguments")]
struct SkillArguments {
    path: String,
}

fn schema(_config: &Config) -> Value {
    json!({
        "type": "object",
        "properties": {
            "path": { "type": "string", "description": "As listed, or another file in that skill's folder." },
        },
        "required": ["path"],
    })
}

async fn run(
    services: &ToolServices,
    invocation: &GatewayInvocation,
) -> Result<ToolOutput, ToolFailure> {
    let SkillArguments { path } = invocation.arguments()?;
    let folder = services.config.get().folder();
    let reading = spawn_blocking(move || read_personal_skill(&folder, path.as_ref()));
    match invocation
        .unless_stopped(reading)
        .await?
        .map_err(ToolFailure::error)?
    {
        Ok(text) => Ok(text.into()),
        Err(error) => Err(ToolFailure::message(format!("Cannot read that: {error}."))),
    }
}
