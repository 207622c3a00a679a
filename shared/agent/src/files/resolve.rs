//! Follows a path one name at a time, as the kernel would, and checks each step.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use outrigger_os::fs::LOOKUP_ONLY;
use outrigger_protocol::ids::random_bytes;
use rustix::{
    fs::{
        AtFlags, CWD, FileType, Mode, OFlags, mkdirat, openat, readlinkat, renameat, statat,
        unlinkat,
    },
    io::Errno,
};

use super::{
    error::{Error, MAX_DEPTH, MAX_PATH_BYTES},
    folder::{file_type, is_git_metadata},
    resolved::ResolvedPath,
};
use crate::workplace::MachineKind;

/// The most links on one path. Linux has the same limit.
const MAX_LINKS: usize = 40;

/// What to do about a folder on a path that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingParents {
    Fail,
    Create,
}

/// The workspace as the file tools see it.
pub struct WorkspaceFiles {
    pub(super) root: PathBuf,
    working_directory: PathBuf,
    /// Whether paths must stay inside the root and out of git metadata.
    is_confined: bool,
}

impl WorkspaceFiles {
    pub fn new(root: &Path, working_directory: &Path, site: MachineKind) -> Self {
        Self {
            root: root.into(),
            working_directory: working_directory.into(),
            is_confined: site == MachineKind::Gateway,
        }
    }

    /// Resolves a path that is absolute, or relative to the working directory. Its last name need
    /// not exist.
    pub fn resolve(
        &self,
        path: &Path,
        missing_parents: MissingParents,
    ) -> Result<ResolvedPath, Error> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::TooLong);
        }
        let top = if self.is_confined {
            &self.root
        } else {
            Path::new("/")
        };
        let flags = LOOKUP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = openat(CWD, top, flags, Mode::empty())?;

        let mut lookup = PathLookup {
            files: self,
            missing_parents,
            resolved: ResolvedPath::at_top(top),
            names_ahead: Vec::new(),
            links_followed: 0,
        };
        lookup.push_path(&self.root.join(&self.working_directory).join(path))?;
        while let Some(name) = lookup.names_ahead.pop() {
            lookup.step(name)?;
        }
        Ok(lookup.resolved)
    }

    /// Removes a file. Of a link, it removes the link.
    pub fn remove(&self, path: &Path) -> Result<(), Error> {
        let (parent, name) = self.resolve_parent(path, MissingParents::Fail)?;
        Ok(unlinkat(parent.folder(), name, AtFlags::empty())?)
    }

    /// Moves a file or a link, and makes the folders that it needs.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        let (old_parent, old_name) = self.resolve_parent(from, MissingParents::Fail)?;
        let (new_parent, new_name) = self.resolve_parent(to, MissingParents::Create)?;
        Ok(renameat(
            old_parent.folder(),
            old_name,
            new_parent.folder(),
            new_name,
        )?)
    }

    /// Resolves all of a path but its last name, so that a link there is not followed.
    fn resolve_parent<'a>(
        &self,
        path: &'a Path,
        missing_parents: MissingParents,
    ) -> Result<(ResolvedPath, &'a OsStr), Error> {
        let name = path.file_name().ok_or(Error::Folder)?;
        self.check_allowed(name)?;
        // No file has this name, so the lookup stops in the folder that would hold it.
        let free_name = format!(".{:032x}", u128::from_le_bytes(random_bytes()));
        let beside = self.resolve(&path.with_file_name(free_name), missing_parents)?;
        Ok((beside, name))
    }

    fn check_allowed(&self, name: &OsStr) -> Result<(), Error> {
        if self.is_confined && is_git_metadata(name) {
            return Err(Error::GitMetadata);
        }
        Ok(())
    }

    /// The part of an absolute path that is below the root.
    fn strip_root<'a>(&self, path: &'a Path) -> Result<&'a Path, Error> {
        if let Ok(below_root) = path.strip_prefix(&self.root) {
            return Ok(below_root);
        }
        // The model may have the root from `pwd`, which prints it with its own links resolved.
        let real_root = self.root.canonicalize().map_err(|_| Error::Outside)?;
        path.strip_prefix(real_root).map_err(|_| Error::Outside)
    }
}

/// A path that is being resolved.
struct PathLookup<'a> {
    files: &'a WorkspaceFiles,
    missing_parents: MissingParents,
    /// How far the lookup has come.
    resolved: ResolvedPath,
    /// The names still to resolve. The next one is last.
    names_ahead: Vec<OsString>,
    links_followed: usize,
}

impl PathLookup<'_> {
    /// Puts a path's names in front of those still to resolve.
    fn push_path(&mut self, mut path: &Path) -> Result<(), Error> {
        if path.is_absolute() {
            self.resolved.return_to_top();
            if self.files.is_confined {
                path = self.files.strip_root(path)?;
            }
        }
        for component in path.components().rev() {
            if matches!(component, Component::Normal(_) | Component::ParentDir) {
                self.names_ahead.push(component.as_os_str().to_owned());
            }
        }
        Ok(())
    }

    /// Resolves one name in the current folder.
    fn step(&mut self, name: OsString) -> Result<(), Error> {
        if name == ".." {
            return self.step_up();
        }
        self.files.check_allowed(&name)?;

        let stat = match statat(self.resolved.folder(), &name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Some(stat),
            Err(Errno::NOENT) => None,
            Err(errno) => return Err(errno.into()),
        };
        match stat.as_ref().map(file_type) {
            Some(FileType::Symlink) => self.follow_link(&name),
            Some(FileType::Directory) => self.resolved.enter(name),
            _ if self.names_ahead.is_empty() => {
                self.resolved.end_at(name, stat);
                Ok(())
            }
            Some(_) => Err(Errno::NOTDIR.into()),
            None => self.create_parent(name),
        }
    }

    fn step_up(&mut self) -> Result<(), Error> {
        if !self.resolved.is_at_top() {
            self.resolved.leave();
        } else if self.files.is_confined {
            return Err(Error::Outside);
        }
        // Otherwise the top is `/`, which is its own parent.
        Ok(())
    }

    fn follow_link(&mut self, name: &OsStr) -> Result<(), Error> {
        if self.links_followed == MAX_LINKS {
            return Err(Error::Loop);
        }
        self.links_followed += 1;

        let target = readlinkat(self.resolved.folder(), name, Vec::new())?;
        self.push_path(OsString::from_vec(target.into_bytes()).as_ref())
    }

    /// Makes and enters a missing folder, if that is wanted.
    fn create_parent(&mut self, name: OsString) -> Result<(), Error> {
        let goes_back_up = self.names_ahead.iter().any(|name| name == "..");
        if self.missing_parents == MissingParents::Fail || goes_back_up {
            return Err(Error::Missing);
        }

        // The rest of the path is checked now, so that a path that will be refused leaves no
        // folders behind.
        for name in &self.names_ahead {
            self.files.check_allowed(name)?;
        }
        if self.resolved.folders.len() + self.names_ahead.len() > MAX_DEPTH {
            return Err(Error::TooLong);
        }

        match mkdirat(self.resolved.folder(), &name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.resolved.enter(name),
            Err(errno) => Err(errno.into()),
        }
    }
}
