//! What each tool declares about itself.

use futures_util::future::BoxFuture;
use outrigger_protocol::tool_display::ToolDisplay;

use super::{
    answer::ToolAnswer,
    invocation::{ApprovalPolicy, ToolInvocation},
    spec::ToolParameter,
    toolbox::Toolbox,
};

/// One entry of the registry: all that there is to know about a tool.
pub struct AgentTool {
    pub name: &'static str,
    /// For the model. Like the parameters, it is part of every request of a session.
    pub description: &'static str,
    pub required: &'static [ToolParameter],
    pub optional: &'static [ToolParameter],
    pub run: RunTool,
    pub approval: ApprovalPolicy,
    pub display: ToolDisplay,
}

/// Runs one call of a tool. A tool that only works on files does so through
/// [`Toolbox::run_file_tool`].
pub type RunTool = for<'a> fn(&'a Toolbox, &'a ToolInvocation<'a>) -> BoxFuture<'a, ToolAnswer>;
