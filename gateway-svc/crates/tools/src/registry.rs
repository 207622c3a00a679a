//! The list of the Gateway's tools. The agent has a registry of its own, for the tools that run
//! beside the workspace.

use gateway_config::Config;
use gateway_domain::entry::ToolSpec;
use outrigger_protocol::tool_display::ToolDisplay;

use crate::{
    dispatch, fetch, invocation::ToolFailure, mcp, publish, search, skill, task, tool::GatewayTool,
};

/// Every tool, in the order in which they are offered to the model.
static TOOLS: &[GatewayTool] = &[
    task::TOOL,
    skill::TOOL,
    search::TOOL,
    fetch::TOOL,
    publish::TOOL,
    dispatch::TOOL,
];

/// What the model of a new session is told of the Gateway's tools.
pub fn specs(config: &Config, starts_locally: bool) -> Vec<ToolSpec> {
    TOOLS
        .iter()
        .filter(|tool| (tool.is_offered)(config) && (starts_locally || !tool.is_local_only))
        .map(|tool| ToolSpec {
            name: tool.name.into(),
            description: tool.description.into(),
            schema: (tool.schema)(config),
            on_gateway: true,
        })
        .collect()
}

/// How to show a call of any tool, the Gateway's or the agent's. `None` if neither has the name.
pub fn tool_display(name: &str) -> Option<ToolDisplay> {
    match find(name) {
        Ok(tool) => Some(tool.display),
        Err(_) => outrigger_agent::tool_display(name),
    }
}

/// A session's tools are frozen, so it may name one that this version does not have.
pub(crate) fn find(name: &str) -> Result<&'static GatewayTool, ToolFailure> {
    if outrigger_mcp::server_of(name).is_some() {
        return Ok(&mcp::TOOL);
    }
    let tool = TOOLS.iter().find(|tool| tool.name == name);
    tool.ok_or_else(|| ToolFailure::message(format!("The Gateway has no tool called `{name}`.")))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use gateway_domain::entry::ToolOutcome;

    use super::*;

    #[test]
    fn no_two_tools_share_a_name_on_either_side() {
        let mut names: HashSet<_> = outrigger_agent::tool_names().collect();
        for tool in TOOLS {
            assert!(names.insert(tool.name), "{}", tool.name);
        }
    }

    #[test]
    fn an_unknown_name_is_an_error() {
        let failure = find("teleport").err().unwrap();
        assert_eq!(failure.outcome, ToolOutcome::Error);
        assert_eq!(failure.text, "The Gateway has no tool called `teleport`.");
        assert_eq!(tool_display("teleport"), None);
    }

    #[test]
    fn each_tool_is_summed_up_by_an_argument_that_it_requires() {
        let config = Config::parse("config.toml".as_ref(), String::new()).unwrap();
        for tool in TOOLS {
            let schema = (tool.schema)(&config);
            let required = schema["required"].as_array().unwrap();
            let summary_argument = tool.display.summary_argument.into();
            assert!(required.contains(&summary_argument), "{}", tool.name);
        }
    }
}
