//! What can be wrong with the config file.

use std::{fmt::Display, io, path::PathBuf, time::Duration};

use gateway_domain::advice::{Advice, Advise, Remedy};

/// Why the config file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file does not exist.
    #[error("there is no {}", path.display())]
    Missing {
        /// Where the file was expected.
        path: PathBuf,
    },
    /// The file exists but cannot be read as text.
    #[error("cannot read {}, which must be UTF-8 text", path.display())]
    Read {
        /// The config file.
        path: PathBuf,
        /// Why reading failed.
        source: io::Error,
    },
    /// The file has a syntax error, an unknown key or an unusable value.
    #[error("{}:{line}: {message}", path.display())]
    Bad {
        /// The config file.
        path: PathBuf,
        /// The line at fault, counted from 1.
        line: usize,
        /// The cause and the fix.
        message: String,
    },
}

/// A value that parses but cannot be used. [`Config::locate`](crate::Config::locate) turns it into
/// an [`Error`] with a line number.
#[derive(Debug)]
pub struct InvalidSetting {
    /// The key's path from the top of the file. If the key is not in the file, the line reported is
    /// that of the nearest table above it.
    pub key: Vec<String>,
    /// The cause and the fix.
    pub message: String,
}

impl InvalidSetting {
    /// A problem with the key at this path, such as `["limits", "max_workers"]`.
    pub fn new(key: &[&str], message: impl Into<String>) -> Self {
        Self {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            message: message.into(),
        }
    }

    /// Puts the path of the enclosing table in front of a key that was relative to that table.
    pub(crate) fn within(mut self, table: &[&str]) -> Self {
        let mut key: Vec<_> = table.iter().map(|&part| part.to_owned()).collect();
        key.append(&mut self.key);
        Self { key, ..self }
    }
}

/// Fails with `fix` for `key` unless `is_valid`.
pub(crate) fn require(
    is_valid: bool,
    key: &str,
    fix: impl Into<String>,
) -> Result<(), InvalidSetting> {
    if is_valid {
        Ok(())
    } else {
        Err(InvalidSetting::new(&[key], fix))
    }
}

/// Fails if the number under `key` is less than `least`.
pub(crate) fn require_at_least<T: PartialOrd + Display>(
    key: &str,
    value: T,
    least: T,
) -> Result<(), InvalidSetting> {
    require(value >= least, key, format!("set it to {least} or more"))
}

/// Fails if the duration under `key` is too short to serve as a timeout or an interval.
pub(crate) fn require_usable_wait(key: &str, wait: Duration) -> Result<(), InvalidSetting> {
    require(
        wait >= Duration::from_millis(100),
        key,
        "set it to \"100ms\" or more",
    )
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        match self {
            Self::Missing { .. } => Some(Remedy::Init.into()),
            _ => None,
        }
    }
}
