//! Reading an API key or a secret from a variable, a file or a command.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

use crate::{expand_home, models::KeySource};

/// Room for a signed token or a private key.
const MAX_VALUE_BYTES: u64 = 16 << 10;
/// Long enough to unlock a password manager.
const READ_DEADLINE: Duration = Duration::from_mins(1);
/// Some editors start a file with this.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Why a value could not be read. No variant holds the command or its output, which may hold it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The variable is missing, or is not Unicode.
    #[error("the variable {0} is not set in the Gateway's environment")]
    Unset(String),
    /// The file is missing, unreadable or not text.
    #[error("cannot read {}", path.display())]
    File {
        /// As it is configured, before `~` is expanded.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The shell did not start, or its output could not be read.
    #[error("cannot run {setting}")]
    Run {
        /// The config key that holds the command.
        setting: &'static str,
        /// What the system said.
        source: io::Error,
    },
    /// The command ran and did not succeed.
    #[error("{setting} ended with {status}; run it by hand to see why")]
    Failed {
        /// The config key that holds the command.
        setting: &'static str,
        /// How it ended.
        status: ExitStatus,
    },
    /// The source is still waiting, as a command does that asks for a password.
    #[error("the value did not come within {} seconds", READ_DEADLINE.as_secs())]
    TimedOut,
    /// The source holds more than any key does.
    #[error("the value is over {} KiB; give a source that holds nothing else", MAX_VALUE_BYTES >> 10)]
    TooLong,
}

impl KeySource {
    /// Reads the value afresh, without the space around it. `setting` is what an error calls the
    /// command.
    pub async fn read(&self, setting: &'static str) -> Result<String, Error> {
        let text = timeout(READ_DEADLINE, self.read_text(setting))
            .await
            .map_err(|_| Error::TimedOut)??;
        if text.len() as u64 > MAX_VALUE_BYTES {
            return Err(Error::TooLong);
        }
        Ok(text.trim_start_matches(BYTE_ORDER_MARK).trim().into())
    }

    async fn read_text(&self, setting: &'static str) -> Result<String, Error> {
        match self {
            Self::Env(name) => env::var(name).map_err(|_| Error::Unset(name.clone())),
            Self::File(path) => read_file(path).await.map_err(|source| Error::File {
                path: path.clone(),
                source,
            }),
            Self::Command(command) => run_command(command, setting).await,
        }
    }
}

async fn read_file(path: &Path) -> io::Result<String> {
    let file = File::open(expand_home(path)).await?;
    read_bounded(file).await
}

async fn run_command(command: &str, setting: &'static str) -> Result<String, Error> {
    let cannot_run = |source| Error::Run { setting, source };
    let mut child = Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(cannot_run)?;
    let mut guard = KeyCommandGuard {
        group: child.id().and_then(|id| Pid::from_raw(id.cast_signed())),
    };

    let stdout = child.stdout.take().expect("stdout is piped");
    let printed = read_bounded(stdout).await.map_err(cannot_run)?;
    let status = child.wait().await.map_err(cannot_run)?;
    // A daemon that the command started on purpose, as password managers do, may stay.
    guard.disarm();

    // A command that prints too much dies of a broken pipe, which is not the cause to give.
    if !status.success() && printed.len() as u64 <= MAX_VALUE_BYTES {
        return Err(Error::Failed { setting, status });
    }
    Ok(printed)
}

async fn read_bounded(source: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut text = String::new();
    source
        .take(MAX_VALUE_BYTES + 1)
        .read_to_string(&mut text)
        .await?;
    Ok(text)
}

/// Kills a command that is given up on, with its children.
struct KeyCommandGuard {
    group: Option<Pid>,
}

impl KeyCommandGuard {
    fn disarm(&mut self) {
        self.group = None;
    }
}

impl Drop for KeyCommandGuard {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}
