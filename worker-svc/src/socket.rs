//! Unix sockets at paths of any length.

use std::{
    fs, io,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
};

use outrigger_os::net::ShortSocketPath;

/// Binds a socket, replacing any that is there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    fs::remove_file(path).ok();
    let short = ShortSocketPath::new(path)?;
    UnixListener::bind(short.as_path())
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let short = ShortSocketPath::new(path)?;
    UnixStream::connect(short.as_path())
}
