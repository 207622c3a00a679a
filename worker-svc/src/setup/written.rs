//! What a set-up command wrote, in the workspace and in the home.
//!
//! No link is followed. A folder or a file that cannot be read is passed over.

use std::{
    collections::HashSet,
    env,
    fs::{self, DirEntry, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use outrigger_workspace::secret::SecretSearch;

/// The file in the job's folder whose time says when the command began.
const BEGAN_FILE: &str = "began";

/// When an inode last changed, in seconds and nanoseconds. No program can set it back.
type ChangeTime = (i64, i64);

/// What is known of the files from before the command ran.
pub struct FilesBefore<'a> {
    workspace: &'a Path,
    /// Every folder in the workspace, apart from git's own.
    folders: HashSet<PathBuf>,
    /// The folders that held nothing, as that of a submodule does until it is checked out.
    empty_folders: Vec<PathBuf>,
    began: ChangeTime,
}

/// A file that holds a secret's value.
pub struct Leak {
    pub secret_name: String,
    pub path: PathBuf,
}

impl<'a> FilesBefore<'a> {
    pub fn note(workspace: &'a Path, job_folder: &Path) -> io::Result<Self> {
        let mut folders = HashSet::new();
        let mut empty_folders = Vec::new();
        let mut unvisited = vec![workspace.to_owned()];
        while let Some(folder) = unvisited.pop() {
            if entries(&folder).next().is_none() {
                empty_folders.push(folder.clone());
            }
            unvisited.extend(subfolders(&folder));
            folders.insert(folder);
        }

        // The time comes from a file, because the clock that stamps files lags behind the system's.
        let began = File::create(job_folder.join(BEGAN_FILE))?.metadata()?;
        Ok(Self {
            workspace,
            folders,
            empty_folders,
            began: change_time(&began),
        })
    }

    /// The topmost new folders, each relative to the workspace and ended by a NUL.
    pub fn list_new_folders(&self) -> Vec<u8> {
        let mut list = Vec::new();
        let mut unvisited = vec![self.workspace.to_owned()];
        while let Some(folder) = unvisited.pop() {
            if self.folders.contains(&folder) {
                unvisited.extend(subfolders(&folder));
            } else if let Ok(relative) = folder.strip_prefix(self.workspace) {
                list.extend(relative.as_os_str().as_bytes());
                list.push(0);
            }
        }
        list
    }

    /// A submodule that has been checked out since, relative to the workspace.
    pub fn find_new_submodule(&self) -> Option<&Path> {
        let mut folders = self.empty_folders.iter();
        let filled = folders.find(|folder| folder.join(".git").exists())?;
        filled.strip_prefix(self.workspace).ok()
    }

    /// Searches what has been written since, in the workspace and in the home, for the secrets.
    pub fn find_secret(&self, secrets: &SecretSearch) -> Option<Leak> {
        if secrets.is_empty() {
            return None;
        }
        let mut unvisited = vec![self.workspace.to_owned()];
        unvisited.extend(env::var_os("HOME").map(PathBuf::from));

        while let Some(folder) = unvisited.pop() {
            for entry in entries(&folder) {
                let path = entry.path();
                let Ok(metadata) = entry.metadata() else {
                    continue;
                };
                if metadata.is_dir() && path != self.workspace {
                    unvisited.push(path);
                } else if change_time(&metadata) >= self.began
                    && let Ok(Some(name)) = secret_in(&path, &metadata, secrets)
                {
                    let secret_name = name.into();
                    return Some(Leak { secret_name, path });
                }
            }
        }
        None
    }
}

fn change_time(metadata: &Metadata) -> ChangeTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> {
    entries(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter(|entry| entry.file_name() != ".git")
        .map(|entry| entry.path())
}

/// The name of a secret that is in a file, or in the target of a link.
fn secret_in<'a>(
    path: &Path,
    metadata: &Metadata,
    secrets: &'a SecretSearch,
) -> io::Result<Option<&'a str>> {
    if metadata.is_symlink() {
        secrets.find_in(fs::read_link(path)?.as_os_str().as_bytes())
    } else if metadata.is_file() {
        secrets.find_in(File::open(path)?)
    } else {
        Ok(None)
    }
}
