//! The one agent loop and its tools. It runs on a box or on the Gateway, and reaches the session through a [`Backend`].
//!
//! A tool's result is the same bytes wherever the loop runs: it holds no duration, process id or path of ours.

mod agent;
mod backend;
mod files;
mod jobs;
mod ledger;
mod prompt;
mod run;
mod stop;
#[cfg(test)]
mod tests;
mod text;
mod tools;

use std::path::PathBuf;

pub use agent::Agent;
pub use backend::{Backend, Verdict};
pub use jobs::end_leftovers;
pub use prompt::system_prompt;
pub use tools::{TOOL_NAMES, ToolSpec, tool_specs};

/// Where the tools work.
#[derive(Clone, Debug)]
pub struct Workplace {
    /// The workspace, as an absolute path.
    pub root: PathBuf,
    /// Where commands start and relative paths are read from, relative to the root.
    pub working_directory: PathBuf,
    /// A folder outside the workspace that no other live loop uses. It is made when first needed.
    pub state_dir: PathBuf,
    /// Put before the inherited PATH.
    pub path_entries: Vec<String>,
    /// Given to every command, over what it would inherit.
    pub variables: Vec<(String, String)>,
    pub site: Site,
}

/// Whose machine this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// A disposable one. File tools reach whatever a command could.
    Box,
    /// The operator's. File tools stay inside the root and out of its git metadata.
    Gateway,
}
