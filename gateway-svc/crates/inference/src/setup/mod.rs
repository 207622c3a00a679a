//! What the `init` and `doctor` commands ask a model server. The questions cost nothing.
//!
//! - `init`: makes the configuration for a local server.
//! - `doctor`: checks a configured model.
//! - `listing`: reads what a server says about its models.

mod doctor;
mod init;
mod listing;

pub use doctor::check_model;
pub use init::local_server;
