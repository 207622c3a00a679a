//! What can go wrong in the engine, and what a failed system call says about a path.

use std::{io, path::Path};

use rustix::io::Errno;

use crate::path;

/// A result whose error is the engine's by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that ends a whole scan, transfer or write.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed.
    #[error("cannot {action} {path}")]
    Io {
        /// A verb that follows "cannot", such as "open".
        action: &'static str,
        /// The object of the verb, quoted if it is not plain text.
        path: String,
        /// The system's error.
        source: io::Error,
    },
    /// A program could not be started.
    #[error("cannot run {program}{}", spawn_advice(source))]
    Spawn {
        /// The name that was looked up on `PATH`.
        program: String,
        /// The system's error.
        source: io::Error,
    },
    /// A program started, but failed or ran out of time.
    #[error("`{command}` failed: {message}")]
    Command {
        /// The program, with its subcommand if it is git.
        command: String,
        /// The start of its standard error, or else how it ended.
        message: String,
    },
    /// The tree changed after it was scanned, or a needed chunk is lost. A new scan usually helps.
    #[error("some content changed or went missing while it was being copied; try again")]
    Missing,
    /// Stored or received data is invalid. The text names the data, such as "a list of files".
    #[error("{0} is malformed")]
    Malformed(&'static str),
    /// Commits or staged files hold the value of the secret with this name.
    #[error(
        "they hold the value of the secret {0}; have it taken out of the commits and the index"
    )]
    HoldsSecret(String),
    /// The caller cancelled the work or hung up.
    #[error("the work was stopped")]
    Stopped,
}

impl Error {
    /// The message followed by that of its cause, for sending to the Gateway as text.
    pub(crate) fn with_cause(&self) -> String {
        match std::error::Error::source(self) {
            Some(cause) => format!("{self}: {cause}"),
            None => self.to_string(),
        }
    }
}

/// Why the work on one file ended early.
pub(crate) enum FileError {
    /// A system call on the file failed. The caller decides whether other files can go on.
    Io(io::Error),
    /// The file's content looks like a secret.
    Secret,
    /// The whole scan or write must end.
    Fatal(Error),
}

impl<E: Into<io::Error>> From<E> for FileError {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

/// Adds the action and the path to the error of a system call.
pub trait IoContext<T> {
    /// Turns an error into [`Error::Io`], which reads "cannot ACTION PATH".
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            action,
            path: path::show(path::bytes(path.as_ref())),
            source: source.into(),
        })
    }
}

/// Whether an error says that nothing is at the path, or that a file or a link is on the way to it.
pub(crate) fn is_absent(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

/// Whether this process ran out of file descriptors or memory, which says nothing about the path.
pub(crate) fn is_shortage(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM)
}

/// What to do about a program that would not start.
fn spawn_advice(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT) => "; check that it is installed and on PATH",
        Some(Errno::MFILE | Errno::NFILE) => {
            ", because too many files are open; raise the limit (`ulimit -n`)"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spawn_message(errno: Errno) -> String {
        let error = Error::Spawn {
            program: "git".into(),
            source: errno.into(),
        };
        error.to_string()
    }

    #[test]
    fn only_a_missing_program_is_reported_as_not_installed() {
        assert!(spawn_message(Errno::NOENT).contains("installed"));
        assert!(spawn_message(Errno::MFILE).contains("too many files are open"));
        for errno in [Errno::MFILE, Errno::AGAIN, Errno::NOMEM] {
            assert!(!spawn_message(errno).contains("installed"));
        }
    }
}
