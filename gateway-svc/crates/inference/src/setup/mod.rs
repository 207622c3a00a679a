//! What a model server is asked about itself. The questions cost nothing.
//!
//! - `init`: makes the configuration for a local server.
//! - `doctor`: checks a configured model.
//! - `listing`: reads what a server says about its models, and `window`: about their windows.

mod doctor;
mod init;
mod listing;
mod window;

pub use doctor::check_model;
pub use init::local_server;
pub use window::{ServedWindows, small_window_warning};
