//! Calls on the names in one open folder. None of them follows a link.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat};

use super::error::Error;

/// A name in a folder.
pub struct NamedEntry {
    pub name: OsString,
    pub kind: FileType,
}

/// The entries of a folder that is open for reading, sorted by name and without git metadata.
pub fn list(folder: &OwnedFd) -> Result<Vec<NamedEntry>, Error> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." || is_git_metadata(name) {
            continue;
        }

        let mut kind = entry.file_type();
        // Some file systems do not give an entry's type with its name.
        if kind == FileType::Unknown
            && let Ok(stat) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
        {
            kind = file_type(&stat);
        }
        entries.push(NamedEntry {
            name: name.to_owned(),
            kind,
        });
    }
    entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(entries)
}

pub fn open_folder(parent: &OwnedFd, name: &OsStr, access: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = access | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

/// Opens a file for reading. It fails, without waiting, if the name is not a regular file's.
pub fn open_regular(folder: &OwnedFd, name: &OsStr) -> Result<File, Error> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(Error::Special)
    }
}

/// Reads to the end, or until it has `limit` bytes.
pub fn read_up_to(reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The name's case is ignored, because the file system may ignore it too.
pub fn is_git_metadata(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}
