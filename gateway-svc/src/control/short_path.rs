//! A stand-in for `outrigger_os::net::ShortSocketPath`.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub(crate) struct ShortSocketPath {
    path: PathBuf,
    _folder: File,
}

impl ShortSocketPath {
    pub(crate) fn new(socket: &Path) -> io::Result<Self> {
        let (Some(folder), Some(name)) = (socket.parent(), socket.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let folder = File::open(folder)?;
        let path = Path::new("/proc/self/fd")
            .join(folder.as_raw_fd().to_string())
            .join(name);
        Ok(Self {
            path,
            _folder: folder,
        })
    }

    pub(crate) fn as_path(&self) -> &Path {
        &self.path
    }
}
