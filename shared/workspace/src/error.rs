//! What can go wrong in the engine.

use std::{io, os::unix::ffi::OsStrExt, path::Path};

use crate::path::show;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}")]
    Io { action: &'static str, path: String, source: io::Error },
    #[error("cannot run {program}; check that it is installed and on PATH")]
    Spawn { program: String, source: io::Error },
    #[error("`{command}` failed: {message}")]
    Command { command: String, message: String },
    #[error("some content changed or went missing while it was being copied; try again")]
    Missing,
    #[error("{0} is malformed")]
    Malformed(&'static str),
    #[error("the work was stopped")]
    Stopped,
}

/// Names the action and the path of a failed system call.
pub trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| {
            let path = show(path.as_ref().as_os_str().as_bytes());
            Error::Io { action, path, source: source.into() }
        })
    }
}
