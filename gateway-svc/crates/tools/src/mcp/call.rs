//! A call of a tool on an MCP server that the Gateway runs or dials.

use gateway_domain::entry::ToolOutcome;
use gateway_session::wire;
use outrigger_mcp::{CALL_CANCELLED, CallOutput, Error, server_of};
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde_json::Value;

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::GatewayTool,
};

/// The most that a user is asked to read and approve.
const MAX_APPROVED_BYTES: usize = 256 << 10;

/// Stands for every MCP tool. Their names, descriptions and approvals come from each server and
/// its settings, so this is never offered itself.
pub const TOOL: GatewayTool = GatewayTool {
    name: "mcp",
    description: "",
    schema: |_| Value::Null,
    is_offered: |_| false,
    is_local_only: false,
    approval: GatewayApproval::NotNeeded,
    run: |_, invocation| Box::pin(run(invocation)),
    display: ToolDisplay {
        label: "MCP",
        icon: ToolIcon::Plug,
        summary_argument: "url",
        detail: ToolDetail::External,
    },
};

async fn run(invocation: &GatewayInvocation) -> Result<ToolOutput, ToolFailure> {
    let GatewayInvocation {
        session,
        caller,
        scope,
        call,
        mcp,
        ..
    } = invocation;
    let name = server_of(&call.name).unwrap_or_default();
    let server = mcp
        .gateway_server(session, *caller, *scope, name)
        .await
        .map_err(ToolFailure::error)?;
    let server = server.ok_or_else(|| {
        ToolFailure::denied(format!("The MCP server {name} is no longer configured."))
    })?;
    let failure = |error: Error| {
        let outcome = match error {
            Error::Broken(_) | Error::TimedOut(_) => ToolOutcome::Unknown,
            _ => ToolOutcome::Error,
        };
        ToolFailure::new(outcome, error.describe(name))
    };

    let tool = invocation
        .unless_stopped(server.client.find_tool(&call.name))
        .await?
        .map_err(failure)?;
    if server.settings.asks_about(&tool) {
        invocation
            .ask(&approval_summary(invocation, name, &tool)?)
            .await?;
    }
    invocation.begin("").await?;

    let answer = invocation
        .unless_stopped(server.client.call(tool, &call.arguments))
        .await;
    let output = answer
        .map_err(|_| ToolFailure::cancelled(CALL_CANCELLED))?
        .map_err(failure)?;
    to_result(output).await
}

/// The arguments as the server will read them. The model's own text could hide one, by naming it twice.
fn approval_summary(
    invocation: &GatewayInvocation,
    server: &str,
    tool: &str,
) -> Result<String, ToolFailure> {
    let arguments = match invocation.call.arguments.trim() {
        "" => serde_json::Map::new(),
        _ => invocation.arguments()?,
    };
    let summary = format!("{server}: {tool}\n{:#}", Value::Object(arguments));
    if summary.len() > MAX_APPROVED_BYTES {
        return Err(ToolFailure::message(format!(
            "The arguments are over {MAX_APPROVED_BYTES} bytes, which is too much to approve."
        )));
    }
    Ok(summary)
}

async fn to_result(mut output: CallOutput) -> Result<ToolOutput, ToolFailure> {
    if output.is_error {
        return Err(ToolFailure::message(output.text));
    }
    let mut images = Vec::new();
    for file in std::mem::take(&mut output.images) {
        match wire::images_of_result(vec![file], &mut output.text).await {
            Ok(checked) => images.extend(checked),
            Err(_) => output.add_line("[An image is left out, because no model can take it.]"),
        }
    }
    Ok(ToolOutput::Result {
        text: output.text,
        images,
    })
}
