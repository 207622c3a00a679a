//! Unix socket paths of any length, and TCP acknowledgements.

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use crate::fs::descriptor_path;

/// A path to a Unix socket that fits in a socket address, which holds only 107 bytes.
///
/// The path leads through the socket's open folder, so keep this value until `bind` or `connect`
/// has returned.
#[derive(Debug)]
pub struct ShortSocketPath {
    path: PathBuf,
    _folder: File,
}

impl ShortSocketPath {
    /// Opens the socket's folder. The socket itself need not exist.
    ///
    /// Fails with [`io::ErrorKind::InvalidInput`] if `socket` has no folder or no name.
    pub fn new(socket: &Path) -> io::Result<Self> {
        let (Some(folder), Some(name)) = (socket.parent(), socket.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let folder = File::open(folder)?;
        Ok(Self {
            path: descriptor_path(&folder).join(name),
            _folder: folder,
        })
    }

    /// What to give to `bind` or `connect`.
    pub fn as_path(&self) -> &Path {
        &self.path
    }
}

/// Has a TCP socket acknowledge data at once, without the usual delay. The kernel can go back to
/// delaying at any time, so call this again after each read.
pub fn acknowledge_at_once(socket: impl AsFd) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_tcp_quickack(socket, true)?)
}
