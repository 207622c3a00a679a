//! The SSH client. It trusts only pinned host keys, never forwards an agent, and assumes nothing of a login shell.

mod alias;
mod auth;
mod connection;
mod dialer;
mod exec;
mod revocation;
mod transport;
mod trust;

use std::{io, path::PathBuf};

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::{
    connection::{Connection, Incoming},
    dialer::Dialer,
    exec::Exec,
};

/// A two-way byte stream.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {server}")]
    Dial { server: String, source: io::Error },
    #[error("the connection to {server} broke: {why}")]
    Broken { server: String, why: String },
    #[error("{server} refused to open a session; check MaxSessions in its sshd_config")]
    SessionRefused { server: String },
    #[error(
        "the host key of {server} is {offered}, but {pinned} is pinned; \
         if the key was really changed, pin the new one with `host_key` or in known_hosts"
    )]
    WrongHostKey {
        server: String,
        offered: String,
        pinned: String,
    },
    #[error(
        "the host key of {server} ({offered}), its certificate or its authority is revoked by {} (RevokedHostKeys); \
         give the host a new key, and pin that",
        path.display()
    )]
    RevokedHostKey {
        server: String,
        offered: String,
        path: PathBuf,
    },
    #[error("{server} is refused until the list of revoked keys {} (RevokedHostKeys) can be read", path.display())]
    BadRevocations {
        server: String,
        path: PathBuf,
        source: io::Error,
    },
    #[error(
        "no host key is pinned for {server}; set `host_key`, or connect once with `ssh` to put it in known_hosts"
    )]
    NoHostKey { server: String },
    #[error(
        "the host key for {server} is not of the form \"ssh-ed25519 AAAA...\"; copy it from the host's .pub file"
    )]
    BadHostKey { server: String },
    #[error(
        "{server} offers none of our algorithms, only {theirs}; allow curve25519-sha256 and aes256-gcm on it"
    )]
    NoCommonAlgorithm { server: String, theirs: String },
    #[error("the key {} has a passphrase and no SSH agent holds it; run `ssh-add` on it", path.display())]
    LockedKey { path: PathBuf },
    #[error("cannot read the SSH key {key}; check `identity_file`")]
    BadKey {
        key: String,
        source: Box<russh::keys::Error>,
    },
    #[error(
        "{server} accepted no key for {user} (tried: {tried}); check `user`, `identity_file` and authorized_keys"
    )]
    Denied {
        server: String,
        user: String,
        tried: String,
    },
    #[error("cannot look up {name} in the SSH configuration: {why}")]
    Alias { name: String, why: String },
    #[error("a command on {server} {ending}: {said}")]
    Command {
        server: String,
        status: Option<u32>,
        ending: String,
        said: String,
    },
}

impl Error {
    /// Whether the link failed, so that the same call may work later.
    pub fn is_connection(&self) -> bool {
        matches!(
            self,
            Self::Dial { .. } | Self::Broken { .. } | Self::SessionRefused { .. }
        )
    }
}

/// The end of what a program wrote to stderr, which is where the cause usually is.
#[derive(Debug, Default)]
struct Tail(Vec<u8>);

impl Tail {
    const BYTES: usize = 2000;

    fn push(&mut self, bytes: &[u8]) {
        self.0
            .extend_from_slice(&bytes[bytes.len().saturating_sub(Self::BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(Self::BYTES));
    }

    fn text(&self) -> String {
        gateway_text::one_line(&String::from_utf8_lossy(&self.0), Self::BYTES)
    }
}
