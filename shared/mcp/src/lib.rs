//! A client of MCP servers, on top of `rmcp`. A loop uses it for the servers on its box, and the
//! Gateway for those that hold credentials.
//!
//! A server is not trusted. Whatever it does, a call gets one result of bounded size in bounded
//! time.
//!
//! - `server`: [`McpServer`], which starts a server when it is needed, and again after a failure.
//! - `connection`: one connection, from its handshake on. `pipes` is a process's side of it.
//! - `offer`: a server's tools, as a model is offered them. `output`: a result, as a model gets it.
//! - `variables`: `${NAME}` in a server's settings.

mod connection;
mod error;
mod offer;
mod output;
mod pipes;
mod server;
mod variables;

pub use connection::{Connection, Connector, Handshake, MAX_MESSAGE_BYTES};
pub use error::{CALL_CANCELLED, Error};
pub use offer::{OfferedTool, offered_name, offered_tool, server_of};
pub use output::CallOutput;
pub use pipes::ServerProcess;
pub use server::{McpServer, ServerTerms};
pub use variables::{expand, variables_in};
