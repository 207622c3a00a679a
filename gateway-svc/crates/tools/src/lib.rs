//! The tools that run on the Gateway, because they need its keys or its network.
//!
//! A loop only names an open call. The arguments come from the Gateway's own transcript, policy is
//! checked at each call, and the call is marked as started before it acts, so that nothing makes it
//! act twice.
//!
//! | Module | Job |
//! |---|---|
//! | `registry` | The list of tools. A new tool is a module and one line there. |
//! | `tool` | What each entry of that list declares |
//! | `task`, `skill`, `search`, `fetch`, `publish`, `dispatch` | The tools |
//! | `mcp` | Which MCP tools a session has, and calls of those that the Gateway makes |
//! | `invocation` | One call, as its tool sees it |
//! | `runner` | [`GatewayTools`], which runs each call once and stores its result |

mod dispatch;
mod fetch;
mod invocation;
mod mcp;
mod publish;
mod registry;
mod runner;
mod search;
mod skill;
mod task;
mod tool;

pub use registry::{specs, tool_display};
pub use runner::GatewayTools;
pub use tool::{SaveWorkspace, ToolServices};
