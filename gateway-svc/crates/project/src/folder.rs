//! Where a project is, and what tells it from another at the same path.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crate::Error;

/// A project's place on the Gateway's machine.
#[derive(Clone, Debug)]
pub(crate) struct ProjectFolder {
    /// The top of the checkout, or the plain folder, with no link in its path.
    pub root: PathBuf,
    /// The folder that was asked about, relative to `root`.
    pub working_directory: PathBuf,
    pub is_checkout: bool,
    /// `None` if the folder has gone.
    pub id: Option<String>,
}

impl ProjectFolder {
    /// The project that `dir` belongs to, by the rule that also decides which files a session gets.
    pub fn find(dir: &Path) -> Result<Self, Error> {
        let readable = fs::read_dir(dir).and_then(|_| fs::canonicalize(dir));
        let folder = readable.map_err(|source| {
            let path = dir.to_owned();
            Error::Folder(gateway_anchor::Error::Folder { path, source })
        })?;
        let top = gateway_anchor::top_of(&folder).map_err(Error::Folder)?;
        let is_checkout = top.is_some();
        let root = top.unwrap_or_else(|| folder.clone());

        // A new clone in the same folder has a new `.git`.
        let id = if is_checkout {
            id_of(&root.join(".git"))
        } else {
            id_of(&root)
        };
        Ok(Self {
            working_directory: folder.strip_prefix(&root).unwrap_or(Path::new("")).into(),
            root,
            is_checkout,
            id,
        })
    }

    /// Stands for a session's folder that can no longer be read.
    pub fn gone(dir: &Path) -> Self {
        Self {
            root: dir.into(),
            working_directory: PathBuf::new(),
            is_checkout: false,
            id: None,
        }
    }

    /// The root as text, which names the project's record.
    pub fn key(&self) -> String {
        self.root.to_string_lossy().into()
    }

    /// How many levels the root lies above the working directory.
    pub fn levels_up_to_root(&self) -> usize {
        self.working_directory.components().count()
    }

    /// How many levels `folder` lies above the working directory, if it is on the way up to the root.
    pub fn levels_up_to(&self, folder: &Path) -> Option<usize> {
        let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.into());
        let below_root = folder.strip_prefix(&self.root).ok()?;
        let rest = self.working_directory.strip_prefix(below_root).ok()?;
        Some(rest.components().count())
    }

    /// Whether the project is the user's whole home, or a folder above it.
    pub fn holds_users_home(&self) -> bool {
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        home.is_some_and(|home| home.starts_with(&self.root))
    }
}

/// The inode's number and, since numbers are reused, the time at which it was made.
fn id_of(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let created = metadata.created().unwrap_or(UNIX_EPOCH);
    let age = created.duration_since(UNIX_EPOCH).unwrap_or_default();
    Some(format!("{}:{}", metadata.ino(), age.as_nanos()))
}
