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
    /// Whether a call changes nothing, so that it may run beside others of its kind.
    pub is_read_only: bool,
    /// Whether a new session gets the tool, by the id of its model.
    pub suits_model: fn(&str) -> bool,
    pub approval: ApprovalPolicy,
    pub display: ToolDisplay,
}

impl AgentTool {
    /// The parameter with this name, whether required or optional.
    pub fn parameter(&self, name: &str) -> Option<&ToolParameter> {
        let mut parameters = self.required.iter().chain(self.optional);
        parameters.find(|parameter| parameter.name == name)
    }
}

/// Runs one call of a tool. A tool that only works on files does so through
/// [`Toolbox::run_file_tool`].
pub type RunTool = for<'a> fn(&'a Toolbox, &'a ToolInvocation<'a>) -> BoxFuture<'a, ToolAnswer>;
