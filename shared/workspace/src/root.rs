//! Opening the folders of a tree one name at a time, never through a symbolic link.

use std::{
    fs::{self, DirEntry},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use rustix::{
    fs::{AtFlags, Mode, OFlags, Stat, mkdirat, open, openat, statat},
    io::Errno,
};

use crate::{IoContext, Result, path};

/// The most folders that one cursor keeps open, so that deep trees do not use up file descriptors.
const MAX_OPEN_FOLDERS: usize = 12;
const OPEN_FOLDER: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::CLOEXEC);
/// Opens a file without following a link, and without waiting on a pipe that has taken its place.
pub(crate) const OPEN_TO_READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

/// The open top folder of a tree.
pub struct TreeRoot {
    path: PathBuf,
    folder: OwnedFd,
}

/// Opens folders below a root. It keeps the way to the last folder open, which makes visiting paths
/// in sorted order cheap.
pub(crate) struct FolderCursor<'a> {
    root: &'a TreeRoot,
    /// The folder that was last asked for.
    path: Vec<u8>,
    /// Folders along `path`, outermost first.
    open: Vec<OpenFolder>,
}

struct OpenFolder {
    /// The folder's path is this many bytes from the start of the cursor's path.
    path_length: usize,
    descriptor: OwnedFd,
}

/// What a cursor does about a folder that does not exist.
#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Fail,
    Create,
}

impl TreeRoot {
    /// Opens an existing folder. Links are followed in `path` itself, but never below it.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            folder: open(path, OPEN_FOLDER, Mode::empty()).at("open the folder", path)?,
            path: path.into(),
        })
    }

    /// The path that the root was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the path is a folder that is reached through no link.
    pub fn has_folder(&self, path: &[u8]) -> bool {
        self.cursor().folder(path).is_ok()
    }

    pub(crate) fn cursor(&self) -> FolderCursor<'_> {
        FolderCursor {
            root: self,
            path: Vec::new(),
            open: Vec::new(),
        }
    }
}

impl FolderCursor<'_> {
    /// Opens a folder. The empty path is the root.
    pub fn folder(&mut self, path: &[u8]) -> Result<BorrowedFd<'_>, Errno> {
        self.move_to(path, IfMissing::Fail)
    }

    /// Opens a folder, first making it and any missing folders above it.
    pub fn make_folder(&mut self, path: &[u8]) -> Result<BorrowedFd<'_>, Errno> {
        self.move_to(path, IfMissing::Create)
    }

    /// The metadata of whatever is at a path. A link is described itself, not followed.
    pub fn stat(&mut self, path: &[u8]) -> Result<Stat, Errno> {
        let (folder, name) = path::split(path);
        statat(self.folder(folder)?, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn move_to(&mut self, path: &[u8], if_missing: IfMissing) -> Result<BorrowedFd<'_>, Errno> {
        // Go up to the deepest open folder that is also on the way to the new path.
        while let Some(folder) = self.open.last()
            && !path::is_within(path, &self.path[..folder.path_length])
        {
            self.open.pop();
        }
        path.clone_into(&mut self.path);

        let mut start = self.open.last().map_or(0, |folder| folder.path_length + 1);
        while start < path.len() {
            let end = match path[start..].find_byte(b'/') {
                Some(name_length) => start + name_length,
                None => path.len(),
            };
            let descriptor = open_child(self.innermost(), &path[start..end], if_missing)?;
            self.open.truncate(MAX_OPEN_FOLDERS - 1);
            self.open.push(OpenFolder {
                path_length: end,
                descriptor,
            });
            start = end + 1;
        }
        Ok(self.innermost())
    }

    fn innermost(&self) -> BorrowedFd<'_> {
        match self.open.last() {
            Some(folder) => folder.descriptor.as_fd(),
            None => self.root.folder.as_fd(),
        }
    }
}

/// The entries of one of our own folders, such as a git directory. Unlike a cursor, it follows
/// links. A folder or an entry that cannot be read is passed over.
pub(crate) fn entries_in(folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn open_child(
    parent: BorrowedFd<'_>,
    name: &[u8],
    if_missing: IfMissing,
) -> Result<OwnedFd, Errno> {
    if name == b".." {
        return Err(Errno::INVAL);
    }
    let flags = OPEN_FOLDER | OFlags::NOFOLLOW;
    match openat(parent, name, flags, Mode::empty()) {
        Err(Errno::NOENT) if if_missing == IfMissing::Create => {}
        opened => return opened,
    }
    match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        // Another thread may have made the folder since we tried to open it.
        Ok(()) | Err(Errno::EXIST) => openat(parent, name, flags, Mode::empty()),
        Err(error) => Err(error),
    }
}
