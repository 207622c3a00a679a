//! `task`: a helper with a context of its own, in the same workspace. The session's loop runs it.

use gateway_config::Config;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::GatewayTool,
};

pub const TOOL: GatewayTool = GatewayTool {
    name: "task",
    description: "Hand a self-contained job to a helper, and get its report. It has your tools and \
        workspace, but an empty context, and you see nothing of its steps. Use it to keep a wide \
        search or a long investigation out of your context, and not for a few calls of your own.",
    schema,
    is_offered: |_| true,
    is_local_only: false,
    approval: GatewayApproval::NotNeeded,
    run: |_, invocation| Box::pin(async { run(invocation) }),
    display: ToolDisplay {
        label: "Helper",
        icon: ToolIcon::Helper,
        summary_argument: "description",
        detail: ToolDetail::Helper,
    },
};

#[derive(Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(expecting = "struct Arguments")]
struct TaskArguments {
    prompt: String,
}

fn schema(_config: &Config) -> Value {
    json!({
        "type": "object",
        "properties": {
            "description": { "type": "string", "description": "The job in a few words, for the user." },
            "prompt": {
                "type": "string",
                "description": "All that the helper needs to know, whether it may change files, and what to report.",
            },
        },
        "required": ["description", "prompt"],
    })
}

fn run(invocation: &GatewayInvocation) -> Result<ToolOutput, ToolFailure> {
    let TaskArguments { prompt } = invocation.arguments()?;
    if prompt.trim().is_empty() {
        return Err(ToolFailure::message("`prompt` is empty."));
    }
    if invocation.session.state().has_helper() {
        return Err(ToolFailure::denied(
            "A helper cannot start another. Do the work yourself.",
        ));
    }
    Ok(ToolOutput::Helper(prompt))
}
