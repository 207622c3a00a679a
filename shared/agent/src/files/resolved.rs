//! The end of a path, and what can be done there: open it, list it or replace it.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Write,
    os::fd::OwnedFd,
    path::Path,
};

use outrigger_os::fs::LOOKUP_ONLY;
use outrigger_protocol::ids::random_bytes;
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid, fchmod, fchown, openat, renameat, unlinkat,
};

use super::{
    error::{Error, MAX_DEPTH},
    folder::{NamedEntry, file_type, list, open_folder, open_regular},
};

/// The mode bits that let anyone write to a file.
const WRITE_BITS: u32 = 0o222;

/// Where a path ends, with every link followed.
pub struct ResolvedPath {
    /// The folders on the way, outermost first. The first is the *top*, and is always there: the
    /// workspace's root, or `/` when the tools are not confined.
    pub(super) folders: Vec<EnteredFolder>,
    /// The name in the last folder. `None` when the path names that folder itself.
    name: Option<OsString>,
    /// What had the name when it was resolved. `None` for a folder, and for a name that was free.
    stat: Option<Stat>,
}

/// A folder on the way to the end of a path.
pub(super) struct EnteredFolder {
    /// Empty for the top.
    pub name: OsString,
    /// Good only for looking up names.
    pub fd: OwnedFd,
}

impl ResolvedPath {
    pub fn is_folder(&self) -> bool {
        self.name.is_none()
    }

    /// Whether anything was at the path when it was resolved.
    pub fn exists(&self) -> bool {
        self.is_folder() || self.stat.is_some()
    }

    /// The last name, after links. `None` for a folder.
    pub fn name(&self) -> Option<&Path> {
        self.name.as_deref().map(Path::new)
    }

    /// The size of an existing file, in bytes.
    pub fn size(&self) -> Option<u64> {
        self.stat?.st_size.try_into().ok()
    }

    /// When an existing file was last changed, in whole seconds since 1970.
    pub fn modified_second(&self) -> Option<u64> {
        self.stat?.st_mtime.try_into().ok()
    }

    /// Opens a regular file for reading.
    pub fn open(&self) -> Result<File, Error> {
        open_regular(self.folder(), self.regular_name()?)
    }

    /// The entries of the last folder on the path, sorted by name and without git metadata.
    pub fn list(&self) -> Result<Vec<NamedEntry>, Error> {
        list(&self.open_folder_to_read()?)
    }

    /// Whether both paths end at one existing file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let identity = |path: &Self| path.stat.map(|stat| (stat.st_dev, stat.st_ino));
        self.stat.is_some() && identity(self) == identity(other)
    }

    /// The name, if it is free or a regular file's that may be written.
    pub fn check_replaceable(&self) -> Result<&OsStr, Error> {
        let name = self.regular_name()?;
        // A rename needs no permission on the file, so it is checked here. Root is held to it too,
        // so that the tool behaves alike on every machine.
        if self.stat.is_some_and(|stat| stat.st_mode & WRITE_BITS == 0) {
            return Err(Error::ReadOnly);
        }
        Ok(name)
    }

    /// Creates the file or gives it new content, in one step. A full disk or a kill leaves the old
    /// content whole. The file keeps its mode, and its owner where the kernel allows.
    pub fn replace(&self, content: &[u8]) -> Result<(), Error> {
        let name = self.check_replaceable()?;

        let temporary_name = format!(".{:016x}.tmp", u64::from_le_bytes(random_bytes()));
        // The new content of an existing file stays private until it is given that file's mode.
        let mode = Mode::from_raw_mode(if self.stat.is_some() { 0o600 } else { 0o666 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let temporary = File::from(openat(self.folder(), &temporary_name, flags, mode)?);

        let replaced = self.fill(temporary, content).and_then(|()| {
            renameat(self.folder(), &temporary_name, self.folder(), name).map_err(Error::from)
        });
        if replaced.is_err() {
            unlinkat(self.folder(), &temporary_name, AtFlags::empty()).ok();
        }
        replaced
    }

    /// Gives `file` the content, and the owner and mode of the file that it will replace.
    fn fill(&self, mut file: File, content: &[u8]) -> Result<(), Error> {
        file.write_all(content)?;
        if let Some(old) = &self.stat {
            // The owner is set first, because changing it clears the set-id bits.
            let owner = Uid::from_raw(old.st_uid);
            let group = Gid::from_raw(old.st_gid);
            fchown(&file, Some(owner), Some(group)).ok();
            fchmod(&file, Mode::from_raw_mode(old.st_mode))?;
        }
        Ok(())
    }

    /// The name, unless something other than a regular file has it. Merely opening a device can
    /// have effects.
    fn regular_name(&self) -> Result<&OsStr, Error> {
        match &self.stat {
            Some(stat) if file_type(stat) != FileType::RegularFile => Err(Error::Special),
            _ => self.name.as_deref().ok_or(Error::Folder),
        }
    }
}

/// The moves of a lookup.
impl ResolvedPath {
    pub(super) fn at_top(top: OwnedFd) -> Self {
        let top = EnteredFolder {
            name: OsString::new(),
            fd: top,
        };
        Self {
            folders: vec![top],
            name: None,
            stat: None,
        }
    }

    /// The last folder on the path.
    pub(super) fn folder(&self) -> &OwnedFd {
        &self.folders[self.folders.len() - 1].fd
    }

    pub(super) fn open_folder_to_read(&self) -> rustix::io::Result<OwnedFd> {
        open_folder(self.folder(), ".".as_ref(), OFlags::RDONLY)
    }

    pub(super) fn is_at_top(&self) -> bool {
        self.folders.len() == 1
    }

    pub(super) fn enter(&mut self, name: OsString) -> Result<(), Error> {
        if self.folders.len() >= MAX_DEPTH {
            return Err(Error::TooLong);
        }
        let fd = open_folder(self.folder(), &name, LOOKUP_ONLY)?;
        self.folders.push(EnteredFolder { name, fd });
        Ok(())
    }

    /// Goes back to the parent folder. It must not be called at the top.
    pub(super) fn leave(&mut self) {
        self.folders.pop();
    }

    pub(super) fn return_to_top(&mut self) {
        self.folders.truncate(1);
    }

    /// Ends the path at a name that is not a folder's. `stat` is `None` if the name is free.
    pub(super) fn end_at(&mut self, name: OsString, stat: Option<Stat>) {
        self.name = Some(name);
        self.stat = stat;
    }
}
