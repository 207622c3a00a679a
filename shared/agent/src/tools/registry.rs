//! The list of the tools that run beside the workspace. The Gateway has a registry of its own, for
//! the tools that need its keys or its network.

use outrigger_protocol::{tool_display::ToolDisplay, worker::ToolCall};

use super::{
    answer::{ToolAnswer, ToolError, quote},
    edit,
    entry::AgentTool,
    exec, glob, grep,
    invocation::ToolInvocation,
    mcp, patch, plan, process, read,
    spec::{AgentToolSpec, object_schema},
    toolbox::Toolbox,
    write,
};
use crate::run_context::RunContext;

/// Every tool, in the order in which they are offered to the model.
static TOOLS: &[AgentTool] = &[
    exec::TOOL,
    process::TOOL,
    read::TOOL,
    write::TOOL,
    edit::TOOL,
    grep::TOOL,
    glob::TOOL,
    patch::TOOL,
    plan::TOOL,
];

/// The names of the agent's tools, in the order in which they are offered.
pub fn tool_names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.name)
}

/// What a new session's model is told of the agent's tools, in the order in which they are offered.
pub fn tool_specs(model_id: &str) -> Vec<AgentToolSpec> {
    TOOLS
        .iter()
        .filter(|tool| (tool.suits_model)(model_id))
        .map(|tool| AgentToolSpec {
            name: tool.name,
            description: tool.description,
            schema: object_schema(tool.required, tool.optional),
        })
        .collect()
}

/// Whether the agent has a tool with this name. The Gateway's own tools do not count.
pub fn is_tool(name: &str) -> bool {
    find(name).is_some()
}

/// Whether a call changes nothing, so that it may run beside others of its kind.
pub fn is_read_only(call: &ToolCall) -> bool {
    !call.on_gateway && find(&call.name).is_some_and(|tool| tool.is_read_only)
}

/// How to show a call of the tool with this name. `None` if the agent has no such tool.
pub fn tool_display(name: &str) -> Option<ToolDisplay> {
    find(name).map(|tool| tool.display)
}

/// Runs a call. After a cancel it returns soon, with whatever the call started ended.
pub async fn run(toolbox: &Toolbox, request: &ToolCall, context: RunContext<'_>) -> ToolAnswer {
    if let Some(server) = outrigger_mcp::server_of(&request.name) {
        return mcp::run(toolbox, server, request, context.signal).await;
    }
    let Some(tool) = find(&request.name) else {
        return Err(unknown_tool(&request.name));
    };
    let call = ToolInvocation {
        request,
        run: context,
        tool,
    };
    (tool.run)(toolbox, &call).await
}

fn find(name: &str) -> Option<&'static AgentTool> {
    TOOLS.iter().find(|tool| tool.name == name)
}

fn unknown_tool(name: &str) -> ToolError {
    // The session's model is not known here, so this names the tools that every model has.
    let known: Vec<_> = tool_specs("").iter().map(|spec| spec.name).collect();
    ToolError::new(format!(
        "There is no tool called `{}`. The tools for commands, files and plans are {}.",
        quote(name),
        known.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_tools_share_a_name() {
        assert_eq!(tool_names().collect::<HashSet<_>>().len(), TOOLS.len());
    }

    #[test]
    fn each_tool_is_summed_up_by_an_argument_that_it_requires() {
        for tool in TOOLS {
            let mut required = tool.required.iter().map(|parameter| parameter.name);
            let summary_argument = tool.display.summary_argument;
            assert!(
                required.any(|name| name == summary_argument),
                "{}",
                tool.name
            );
        }
    }
}
