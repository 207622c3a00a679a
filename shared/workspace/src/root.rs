//! Reaching the folders of a tree one name at a time, never through a link.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use rustix::{
    fs::{Mode, OFlags, mkdirat, open, openat},
    io::Errno,
};

use crate::{At, Result, path};

/// Open folders that one cursor holds, so that deep trees do not use up file descriptors.
const HELD: usize = 12;
const FOLDER: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::CLOEXEC);
/// Opens a file without following a link, or waiting on a pipe that has taken its place.
pub(crate) const READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

/// The top of a tree.
pub struct Root {
    path: PathBuf,
    folder: OwnedFd,
}

/// Remembers the way to the last folder, which makes paths in sorted order cheap.
pub(crate) struct Cursor<'a> {
    root: &'a Root,
    path: Vec<u8>,
    /// Folders along `path`, each with the length of its own path.
    open: Vec<(usize, OwnedFd)>,
}

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            folder: open(path, FOLDER, Mode::empty()).at("open the folder", path)?,
            path: path.into(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor {
            root: self,
            path: Vec::new(),
            open: Vec::new(),
        }
    }

    /// Whether the path is a folder that is reached through no link.
    pub fn has_folder(&self, path: &[u8]) -> bool {
        self.cursor().folder(path).is_ok()
    }
}

impl Cursor<'_> {
    pub fn folder(&mut self, path: &[u8]) -> Result<BorrowedFd<'_>, Errno> {
        self.reach(path, |_, _| Err(Errno::NOENT))
    }

    /// The same, making the folders that are missing.
    pub fn make_folder(&mut self, path: &[u8]) -> Result<BorrowedFd<'_>, Errno> {
        self.reach(path, |parent, name| {
            match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) => Ok(()),
                other => other,
            }
        })
    }

    fn reach(
        &mut self,
        path: &[u8],
        missing: impl Fn(BorrowedFd<'_>, &[u8]) -> Result<(), Errno>,
    ) -> Result<BorrowedFd<'_>, Errno> {
        while self
            .open
            .last()
            .is_some_and(|(end, _)| !path::within(path, &self.path[..*end]))
        {
            self.open.pop();
        }
        path.clone_into(&mut self.path);
        let mut start = self.open.last().map_or(0, |(end, _)| end + 1);
        while start < path.len() {
            let end = path[start..]
                .find_byte(b'/')
                .map_or(path.len(), |length| start + length);
            let name = &path[start..end];
            if name == b".." {
                return Err(Errno::INVAL);
            }
            let enter = || openat(self.last(), name, FOLDER | OFlags::NOFOLLOW, Mode::empty());
            let folder = match enter() {
                Err(Errno::NOENT) => missing(self.last(), name).and_then(|()| enter()),
                other => other,
            }?;
            self.open.truncate(HELD - 1);
            self.open.push((end, folder));
            start = end + 1;
        }
        Ok(self.last())
    }

    fn last(&self) -> BorrowedFd<'_> {
        self.open
            .last()
            .map_or(self.root.folder.as_fd(), |(_, folder)| folder.as_fd())
    }
}

/// Whether an error says that nothing is at the path, or that a file or a link is on the way to it.
pub(crate) fn is_absent(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}
