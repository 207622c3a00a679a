//! Text for people, made from the control API's messages. Nothing here prints or calls the Gateway.
//!
//! - [`format`]: numbers, times and tables.
//! - [`session`], [`environment`]: sessions; boxes and their audit trail.
//! - [`changes`], [`apply`], [`publish`]: a session's work, and what is done with it.

pub mod apply;
pub mod changes;
pub mod environment;
pub mod format;
pub mod publish;
pub mod session;
mod suggest;

pub use self::suggest::SuggestedCommands;
