//! What each tool declares about itself, and what it may use.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use gateway_anchor::Anchor;
use gateway_config::{Config, LiveConfig};
use gateway_environment::Environments;
use gateway_project::Projects;
use gateway_session::{Session, Sessions};
use outrigger_protocol::tool_display::ToolDisplay;
use serde_json::Value;

use crate::invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput};

/// One entry of the registry: all that there is to know about a tool.
pub struct GatewayTool {
    pub name: &'static str,
    /// For the model. Like the schema, it is frozen into a session when the session is created.
    pub description: &'static str,
    /// The JSON Schema of the arguments.
    pub schema: fn(&Config) -> Value,
    /// Whether a new session gets the tool. Sessions keep their tools when the configuration
    /// changes, so `run` must check for itself whatever it needs.
    pub is_offered: fn(&Config) -> bool,
    /// Whether it is offered only to a session that starts on the Gateway, since a box may not call it.
    pub is_local_only: bool,
    pub approval: GatewayApproval,
    pub run: RunGatewayTool,
    pub display: ToolDisplay,
}

/// Runs one call. It must call [`GatewayInvocation::begin`]
/// before it does anything that has an effect.
pub type RunGatewayTool = for<'a> fn(
    &'a ToolServices,
    &'a GatewayInvocation,
) -> BoxFuture<'a, Result<ToolOutput, ToolFailure>>;

/// The parts of the Gateway that tools use.
pub struct ToolServices {
    /// The configuration that is in force.
    pub config: LiveConfig,
    /// Makes child sessions.
    pub sessions: Arc<Sessions>,
    /// Checks that a child can get a box.
    pub environments: Arc<Environments>,
    /// Knows each project's MCP servers.
    pub projects: Arc<Projects>,
    /// Takes the checkpoint that is published.
    pub save: SaveWorkspace,
}

/// Takes a checkpoint of a session wherever it runs, and gives its anchor.
///
/// It is a callback because checkpoints are taken by the placement layer, which is above this one.
pub type SaveWorkspace =
    Box<dyn Fn(Arc<Session>) -> BoxFuture<'static, Result<Arc<Anchor>, String>> + Send + Sync>;
