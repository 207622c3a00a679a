//! Text for people, made from the control API's messages. Nothing here prints or calls the Gateway.
//!
//! - [`format`]: numbers, times and tables.
//! - [`session`], [`environment`]: sessions; boxes and their audit trail.
//! - [`project`], [`config`]: a project's settings; edits of the config that are not in force.
//! - [`changes`], [`apply`], [`publish`]: a session's work, and what is done with it.

pub mod apply;
pub mod changes;
pub mod config;
pub mod environment;
pub mod format;
pub mod project;
pub mod publish;
pub mod session;
mod suggest;

pub use self::suggest::SuggestedCommands;
