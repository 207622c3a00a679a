//! The tools. Whatever a call holds and however it ends, it gets exactly one result, of bounded
//! size.
//!
//! To add a tool, write a module with a `TOOL` entry and list that entry in `registry`.
//!
//! - `registry` lists the tools, and runs a call by its tool's name.
//! - `exec`, `process`, `read`, `write`, `edit`, `grep`, `glob`, `patch` and `plan` are the tools.
//! - `mcp` calls the tools of MCP servers.
//! - `entry` is what each tool declares, and `spec` is the part of it that the model is told.
//! - `invocation` is a call on its way in, `arguments` parses it, and `answer` is what comes out.
//! - `toolbox` holds what outlasts a call. `file_context` is the file tools' view of it.
//! - `encoding`, `image`, `job_list`, `selection` and `sieve` are helpers of the tools.

mod answer;
mod arguments;
mod edit;
mod encoding;
mod entry;
mod exec;
mod file_context;
mod glob;
mod grep;
mod image;
mod invocation;
mod job_list;
mod mcp;
mod patch;
mod plan;
mod process;
mod read;
mod registry;
mod selection;
mod sieve;
mod spec;
mod toolbox;
mod write;

pub use answer::{ToolAnswer, ToolError, into_result};
pub use registry::{is_read_only, is_tool, run, tool_display, tool_names, tool_specs};
pub use spec::AgentToolSpec;
pub use toolbox::Toolbox;
