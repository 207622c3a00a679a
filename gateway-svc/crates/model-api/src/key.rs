//! Keys: read from a variable, a file or a command, and kept out of every message.

use std::{
    env, fmt, io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use http::HeaderValue;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use gateway_config::{expand_home, models::KeySource};

/// Room for a signed token. More than this is not a key.
const MAX_KEY_BYTES: u64 = 16 << 10;
/// Long enough to unlock a password manager.
const READ_DEADLINE: Duration = Duration::from_mins(1);
/// A local server's placeholder, such as "x", is no secret, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 4;

#[derive(Clone, PartialEq, Eq)]
pub struct Key(Arc<str>);

/// None of these holds the command or what it printed, since either may hold the key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the variable {0} is not set in the Gateway's environment")]
    Unset(String),
    #[error("cannot read {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot run api_key_command")]
    Run(#[source] io::Error),
    #[error("api_key_command ended with {0}; run it by hand to see why")]
    Failed(ExitStatus),
    #[error("the key did not come within {} seconds", READ_DEADLINE.as_secs())]
    Slow,
    #[error("the key must be one line of ASCII text, and not empty")]
    Malformed,
}

impl Key {
    pub async fn read(source: &KeySource) -> Result<Self, Error> {
        let reading = async {
            match source {
                KeySource::Env(name) => env::var(name).map_err(|_| Error::Unset(name.clone())),
                KeySource::File(path) => {
                    let read =
                        async { bounded(tokio::fs::File::open(expand_home(path)).await?).await };
                    read.await.map_err(|source| Error::File {
                        path: path.clone(),
                        source,
                    })
                }
                KeySource::Command(command) => run(command).await,
            }
        };
        let text = tokio::time::timeout(READ_DEADLINE, reading)
            .await
            .map_err(|_| Error::Slow)??;
        let key = text.trim_start_matches('\u{feff}').trim();
        let one_line = key
            .bytes()
            .all(|byte| byte.is_ascii_graphic() || byte == b' ');
        let valid = one_line && !key.is_empty() && (text.len() as u64) < MAX_KEY_BYTES;
        valid.then(|| Self(key.into())).ok_or(Error::Malformed)
    }

    /// The value of the header that carries it, marked so that no library logs it.
    pub fn header(&self, name: &http::HeaderName) -> HeaderValue {
        let scheme = if name == http::header::AUTHORIZATION && !self.0.contains(' ') {
            "Bearer "
        } else {
            ""
        };
        let mut value =
            HeaderValue::try_from(format!("{scheme}{}", self.0)).expect("a key is printable ASCII");
        value.set_sensitive(true);
        value
    }

    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.0)
    }
}

pub(super) fn redact(text: &str, secret: &str) -> String {
    let secret = secret.rsplit(' ').next().unwrap_or(secret);
    if secret.len() < SHORTEST_SECRET {
        text.into()
    } else {
        text.replace(secret, "[key]")
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[key]")
    }
}

async fn bounded(source: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut text = String::new();
    source.take(MAX_KEY_BYTES).read_to_string(&mut text).await?;
    Ok(text)
}

/// Ends a command that is given up on, with its children.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

async fn run(command: &str) -> Result<String, Error> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0);
    let mut child = shell.spawn().map_err(Error::Run)?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let printed = bounded(child.stdout.take().expect("stdout is piped"))
        .await
        .map_err(Error::Run)?;
    let status = child.wait().await.map_err(Error::Run)?;
    // An agent that the command started on purpose, as password managers do, may stay.
    group.0 = None;
    if status.success() {
        Ok(printed)
    } else {
        Err(Error::Failed(status))
    }
}
