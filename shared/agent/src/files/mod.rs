//! Finding and opening what a path names.
//!
//! The kernel is only ever given one name in a folder that is already open, and never follows a link. So a confined
//! lookup cannot be led out of the root or into git metadata, whatever changes meanwhile. Only regular files are opened
//! for their content, so nothing waits on a FIFO or a device.

mod replace;
mod walk;

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, mkdirat, openat, readlinkat, statat},
    io::Errno,
};
pub use walk::{Ignored, Visit};

use crate::Site;

/// As in the kernel.
const MAX_LINKS: usize = 40;
/// Each level holds a descriptor, and real trees are a fifth as deep.
const MAX_DEPTH: usize = 128;
/// `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// Each message completes "Cannot read PATH: ".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it does not exist")]
    Missing,
    #[error("it leads outside the workspace, where file tools may not go in this session")]
    Outside,
    #[error(
        "it is git metadata, which file tools may not touch in this session; run git with exec"
    )]
    GitMetadata,
    #[error("it is a folder")]
    Folder,
    #[error("it is a pipe, socket or device, not a regular file")]
    Special,
    #[error("it is read-only; use chmod first if it is meant to change")]
    ReadOnly,
    #[error("its symbolic links form a loop")]
    Loop,
    #[error("the path is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders deep")]
    TooLong,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        if errno == Errno::NOENT {
            Self::Missing
        } else {
            Self::Io(errno.into())
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parents {
    MustExist,
    Create,
}

/// The workspace as the file tools see it.
pub struct Files {
    root: PathBuf,
    working_directory: PathBuf,
    confined: bool,
}

/// Where a path ends, with every link followed.
pub struct Spot {
    /// The folders on the way, outermost first, each with its name. The first is the root, or `/` when not confined.
    folders: Vec<(OsString, OwnedFd)>,
    /// The name in the last folder. None when the path names that folder itself.
    name: Option<OsString>,
    /// None for a folder, and for a name that does not exist.
    stat: Option<Stat>,
}

impl Files {
    pub fn new(root: &Path, working_directory: &Path, site: Site) -> Self {
        Self {
            root: root.into(),
            working_directory: working_directory.into(),
            confined: site == Site::Gateway,
        }
    }

    /// Resolves a path that is absolute or relative to the working directory. Its last name need not exist.
    pub fn locate(&self, path: &Path, parents: Parents) -> Result<Spot, Error> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::TooLong);
        }
        let top = if self.confined {
            &self.root
        } else {
            Path::new("/")
        };
        let top = openat(
            CWD,
            top,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let mut spot = Spot {
            folders: vec![(OsString::new(), top)],
            name: None,
            stat: None,
        };
        // The names still to resolve, next one last.
        let mut ahead = Vec::new();
        self.follow(
            &self.root.join(&self.working_directory).join(path),
            &mut spot,
            &mut ahead,
        )?;
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if name == ".." {
                match spot.folders.len() {
                    1 if self.confined => return Err(Error::Outside),
                    depth => spot.folders.truncate((depth - 1).max(1)),
                }
                continue;
            }
            self.check(&name)?;
            let stat = match statat(spot.folder(), &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => None,
                found => Some(found?),
            };
            match stat.as_ref().map(kind) {
                Some(FileType::Symlink) if links == MAX_LINKS => return Err(Error::Loop),
                Some(FileType::Symlink) => {
                    links += 1;
                    let target = OsString::from_vec(
                        readlinkat(spot.folder(), &name, Vec::new())?.into_bytes(),
                    );
                    self.follow(target.as_ref(), &mut spot, &mut ahead)?;
                }
                Some(FileType::Directory) => spot.enter(name)?,
                _ if ahead.is_empty() => (spot.name, spot.stat) = (Some(name), stat),
                Some(_) => return Err(Errno::NOTDIR.into()),
                None if parents == Parents::MustExist || ahead.iter().any(|name| name == "..") => {
                    return Err(Error::Missing);
                }
                None => {
                    // A path that will be refused leaves no folders behind.
                    ahead.iter().try_for_each(|name| self.check(name))?;
                    if spot.folders.len() + ahead.len() > MAX_DEPTH {
                        return Err(Error::TooLong);
                    }
                    match mkdirat(spot.folder(), &name, Mode::from_raw_mode(0o777)) {
                        Ok(()) | Err(Errno::EXIST) => spot.enter(name)?,
                        Err(errno) => return Err(errno.into()),
                    }
                }
            }
        }
        Ok(spot)
    }

    /// Puts a path's names in front of those still to resolve.
    fn follow(&self, path: &Path, spot: &mut Spot, ahead: &mut Vec<OsString>) -> Result<(), Error> {
        let mut rest = path;
        if path.is_absolute() {
            spot.folders.truncate(1);
            if self.confined {
                // `pwd` prints the root with its own links resolved.
                let resolved = || path.strip_prefix(self.root.canonicalize().ok()?).ok();
                rest = path
                    .strip_prefix(&self.root)
                    .ok()
                    .or_else(resolved)
                    .ok_or(Error::Outside)?;
            }
        }
        let names = rest
            .components()
            .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        ahead.extend(names.rev().map(|part| part.as_os_str().to_owned()));
        Ok(())
    }

    fn check(&self, name: &OsStr) -> Result<(), Error> {
        if self.confined && is_git_metadata(name) {
            Err(Error::GitMetadata)
        } else {
            Ok(())
        }
    }
}

impl Spot {
    pub fn is_folder(&self) -> bool {
        self.name.is_none()
    }

    /// The last name, after links. None for a folder.
    pub fn name(&self) -> Option<&Path> {
        self.name.as_deref().map(Path::new)
    }

    /// The size of an existing file.
    pub fn size(&self) -> Option<u64> {
        self.stat.and_then(|stat| stat.st_size.try_into().ok())
    }

    /// When an existing file was last changed, in whole seconds since 1970.
    pub fn modified_second(&self) -> Option<u64> {
        self.stat.and_then(|stat| stat.st_mtime.try_into().ok())
    }

    pub fn open(&self) -> Result<File, Error> {
        open_regular(self.folder(), self.regular_name()?)
    }

    /// The name, unless something other than a regular file has it. Merely opening a device can have effects.
    fn regular_name(&self) -> Result<&OsStr, Error> {
        match &self.stat {
            Some(stat) if kind(stat) != FileType::RegularFile => Err(Error::Special),
            _ => self.name.as_deref().ok_or(Error::Folder),
        }
    }

    fn folder(&self) -> &OwnedFd {
        &self.folders[self.folders.len() - 1].1
    }

    fn enter(&mut self, name: OsString) -> Result<(), Error> {
        if self.folders.len() >= MAX_DEPTH {
            return Err(Error::TooLong);
        }
        let folder = open_folder(self.folder(), &name, OFlags::PATH)?;
        self.folders.push((name, folder));
        Ok(())
    }
}

/// At most `limit` bytes from the start.
pub fn read_up_to(reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In any case, because the disk may fold it.
fn is_git_metadata(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn open_folder(parent: &OwnedFd, name: &OsStr, access: OFlags) -> rustix::io::Result<OwnedFd> {
    openat(
        parent,
        name,
        access | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn open_regular(folder: &OwnedFd, name: &OsStr) -> Result<File, Error> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(Error::Special)
    }
}
