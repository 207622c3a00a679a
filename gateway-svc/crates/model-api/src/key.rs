//! API keys: read from a variable, a file or a command, and kept out of every message.

use std::{
    env, fmt, io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use gateway_config::{expand_home, models::KeySource};
use http::{HeaderName, HeaderValue, header};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

/// Room for a signed token. More than this is not a key.
const MAX_KEY_BYTES: u64 = 16 << 10;
/// Long enough to unlock a password manager.
const READ_DEADLINE: Duration = Duration::from_mins(1);
/// A local server's placeholder, such as "x", is no secret, and hiding it would garble messages.
const MIN_SECRET_BYTES: usize = 4;
/// Some editors start a file with this.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// One line of printable ASCII, which `Debug` hides. It may start with a scheme, as in `Basic …`.
#[derive(Clone, PartialEq, Eq)]
pub struct ApiKey(Arc<str>);

/// Why a key could not be read. No variant holds the command or its output, which may hold the key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The variable that `api_key_env` names is missing, or is not Unicode.
    #[error("the variable {0} is not set in the Gateway's environment")]
    Unset(String),
    /// `api_key_file` is missing, unreadable or not text.
    #[error("cannot read {}", path.display())]
    File {
        /// As it is configured, before `~` is expanded.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The shell did not start, or its output could not be read.
    #[error("cannot run api_key_command")]
    Run(#[source] io::Error),
    /// The command ran and did not succeed.
    #[error("api_key_command ended with {0}; run it by hand to see why")]
    Failed(ExitStatus),
    /// The source is still waiting, as a command does that asks for a password.
    #[error("the key did not come within {} seconds", READ_DEADLINE.as_secs())]
    TimedOut,
    /// What was read cannot go into an HTTP header.
    #[error("the key must be one line of ASCII text, and not empty")]
    Malformed,
}

impl ApiKey {
    /// Reads the key afresh, without the space around it.
    pub async fn read(source: &KeySource) -> Result<Self, Error> {
        let text = timeout(READ_DEADLINE, read_source(source))
            .await
            .map_err(|_| Error::TimedOut)??;
        let was_cut = text.len() as u64 >= MAX_KEY_BYTES;

        let key = text.trim_start_matches(BYTE_ORDER_MARK).trim();
        let is_printable = key
            .bytes()
            .all(|byte| byte.is_ascii_graphic() || byte == b' ');
        if was_cut || key.is_empty() || !is_printable {
            return Err(Error::Malformed);
        }
        Ok(Self(key.into()))
    }

    /// The value of the header that carries the key, marked so that no library logs it.
    pub fn header_value(&self, name: &HeaderName) -> HeaderValue {
        let has_scheme = self.0.contains(' ');
        let text = if name == header::AUTHORIZATION && !has_scheme {
            format!("Bearer {}", self.0)
        } else {
            self.0.to_string()
        };

        let mut value = HeaderValue::try_from(text).expect("a key is printable ASCII");
        value.set_sensitive(true);
        value
    }

    /// The text with `[key]` wherever it quotes the key.
    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.0)
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[key]")
    }
}

/// The text with `[key]` in place of the credential's last word, which leaves out any scheme.
pub(crate) fn redact(text: &str, credential: &str) -> String {
    let secret = credential.rsplit(' ').next().unwrap_or(credential);
    if secret.len() < MIN_SECRET_BYTES {
        text.into()
    } else {
        text.replace(secret, "[key]")
    }
}

async fn read_source(source: &KeySource) -> Result<String, Error> {
    match source {
        KeySource::Env(name) => env::var(name).map_err(|_| Error::Unset(name.clone())),
        KeySource::File(path) => read_file(path).await.map_err(|source| Error::File {
            path: path.clone(),
            source,
        }),
        KeySource::Command(command) => run_command(command).await,
    }
}

async fn read_file(path: &Path) -> io::Result<String> {
    let file = File::open(expand_home(path)).await?;
    read_bounded(file).await
}

async fn run_command(command: &str) -> Result<String, Error> {
    let mut child = Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(Error::Run)?;
    let mut guard = KeyCommandGuard {
        group: child.id().and_then(|id| Pid::from_raw(id.cast_signed())),
    };

    let stdout = child.stdout.take().expect("stdout is piped");
    let printed = read_bounded(stdout).await.map_err(Error::Run)?;
    let status = child.wait().await.map_err(Error::Run)?;
    // A daemon that the command started on purpose, as password managers do, may stay.
    guard.disarm();

    if !status.success() {
        return Err(Error::Failed(status));
    }
    Ok(printed)
}

async fn read_bounded(source: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut text = String::new();
    source.take(MAX_KEY_BYTES).read_to_string(&mut text).await?;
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
