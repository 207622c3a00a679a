//! What a sandbox borrows from the user's machine.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// Everything that is lent to one box. Each path is absolute, and is the same in the box as on the
/// user's machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    /// The root of the user's checkout, where the box has the workspace.
    pub workspace: PathBuf,
    /// The user's home. The box has only what is lent of it.
    pub home: PathBuf,
    /// Lent read-only.
    pub toolchains: Vec<Toolchain>,
    /// The symbolic links that lead to the toolchains.
    pub links: Vec<LentLink>,
    /// Lent copy-on-write.
    pub copies: Vec<LentFiles>,
    /// Files that are made for the box, such as a tool's settings without its credentials.
    pub files: Vec<MadeFile>,
    /// Folders to put before the box's PATH, in order.
    pub path: Vec<String>,
    /// Variables for the box's commands.
    pub variables: BTreeMap<String, String>,
}

/// A compiler, an interpreter or a build tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolchain {
    /// Its usual name, such as `node`.
    pub name: String,
    /// `None` if only running it would tell.
    pub version: Option<String>,
    /// Its files and folders, with links resolved. Empty if every box has it already.
    pub paths: Vec<PathBuf>,
}

/// A symbolic link to make in the box.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LentLink {
    /// Where the link is.
    pub path: PathBuf,
    /// What it points to.
    pub target: PathBuf,
}

/// Files and folders of one kind, below one folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LentFiles {
    /// What they are for.
    pub kind: LentKind,
    /// The workspace, or a download cache.
    pub root: PathBuf,
    /// Relative to `root`. A folder is lent with all that is in it.
    pub entries: Vec<PathBuf>,
    /// Paths inside those entries that stay home, relative to `root`.
    pub left_out: Vec<PathBuf>,
}

/// What lent files are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LentKind {
    /// Installed packages, such as `node_modules`.
    Dependencies,
    /// A build's output, such as `target`.
    Build,
    /// Generated files that git ignores, such as a lock file.
    Generated,
    /// Packages in a download cache.
    Packages,
}

/// A small text file to write in the box.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadeFile {
    /// Where it goes.
    pub path: PathBuf,
    /// All that it holds.
    pub text: String,
}

impl Loan {
    /// The lent files and folders that lie in the workspace, relative to its root.
    pub fn workspace_entries(&self) -> impl Iterator<Item = &PathBuf> {
        let copies = self.copies.iter();
        copies
            .filter(|files| files.root == self.workspace)
            .flat_map(|files| &files.entries)
    }
}
