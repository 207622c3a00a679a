//! What can go wrong in the engine.

use std::{io, os::unix::ffi::OsStrExt, path::Path};

use rustix::io::Errno;

use crate::path::show;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}")]
    Io {
        action: &'static str,
        path: String,
        source: io::Error,
    },
    #[error("cannot run {program}{}", spawn_advice(source))]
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

/// Names the action and the path of a failed system call.
pub trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| {
            let path = show(path.as_ref().as_os_str().as_bytes());
            Error::Io {
                action,
                path,
                source: source.into(),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_program_is_reported_as_not_installed() {
        let failed = |errno: Errno| Error::Spawn {
            program: "git".into(),
            source: errno.into(),
        };
        assert!(failed(Errno::NOENT).to_string().contains("installed"));
        assert!(
            failed(Errno::MFILE)
                .to_string()
                .contains("too many files are open")
        );
        for errno in [Errno::MFILE, Errno::AGAIN, Errno::NOMEM] {
            assert!(!failed(errno).to_string().contains("installed"));
        }
    }
}
