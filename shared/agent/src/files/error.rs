//! Why a file tool cannot use a path.

use std::io;

use rustix::io::Errno;

/// The most folders on a path. Each holds a descriptor, and real trees are a fifth as deep.
pub const MAX_DEPTH: usize = 128;
/// Linux's `PATH_MAX`.
pub const MAX_PATH_BYTES: usize = 4096;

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
