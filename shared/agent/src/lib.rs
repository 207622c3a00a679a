//! The one agent loop and its tools. The loop runs on a box or on the Gateway, and reaches its
//! session through a [`Backend`].
//!
//! A tool's result is the same bytes wherever the loop runs: it holds no duration, no process id
//! and no path to Outrigger's own files.
//!
//! From the top down:
//!
//! - `agent` follows the Gateway's orders, and starts and stops runs.
//! - `run` takes the steps of one run: a model call, then its tool calls.
//! - `transcript` makes a run's durable writes, and `run_end` says why a run stopped.
//! - `tools` holds the registry and each tool, and `mcp` the MCP servers that the loop runs.
//! - `prompt` builds the system prompt, and `machine` finds what the note of facts says of a machine.
//! - `jobs` runs shell commands, and `files` finds and opens files.
//! - `backend`, `run_context`, `stop`, `workplace` and `text` are small parts that the rest share.

mod agent;
mod backend;
mod files;
mod jobs;
mod machine;
mod mask;
mod mcp;
mod prompt;
mod run;
mod run_context;
mod run_end;
mod stop;
#[cfg(test)]
mod tests;
mod text;
mod tools;
mod transcript;
mod workplace;

pub use agent::Agent;
pub use backend::{ApprovalVerdict, Backend};
pub use jobs::end_leftovers;
pub use machine::describe_machine;
pub use mask::{Secrets, StreamMask};
pub use mcp::CommandConnector;
pub use prompt::{SystemPrompt, has_personal_skills, read_personal_skill, system_prompt};
pub use tools::{AgentToolSpec, is_tool, tool_display, tool_names, tool_specs};
pub use workplace::{MachineKind, Workplace};
