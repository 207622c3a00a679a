//! Where a loop's tools work.

use std::path::PathBuf;

use crate::mask::Secrets;

/// The folders and the variables that a loop's tools work with.
#[derive(Clone, Debug)]
pub struct Workplace {
    /// The workspace, as an absolute path.
    pub root: PathBuf,
    /// Where commands start and relative paths are read from, relative to the root.
    pub working_directory: PathBuf,
    /// A folder outside the workspace that no other live loop uses. It is made when first needed.
    pub state_dir: PathBuf,
    /// Folders that commands search before those of the inherited `PATH`.
    pub path_entries: Vec<String>,
    /// Environment variables for every command. They override what it would inherit.
    pub variables: Vec<(String, String)>,
    /// Further variables, whose values no result shows.
    pub secrets: Secrets,
    /// Decides whether the file tools are confined to the root.
    pub site: MachineKind,
}

/// The kind of machine that a loop runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineKind {
    /// A disposable machine. File tools reach whatever a command could.
    Box,
    /// The operator's machine. File tools stay inside the root and out of its git metadata.
    Gateway,
}
