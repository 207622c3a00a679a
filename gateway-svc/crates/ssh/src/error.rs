//! What can go wrong in reaching a server and running a script on it.

use std::{io, path::PathBuf};

/// Why an SSH call failed. [`Error::is_link_failure`] says whether to try it again.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message shows what its fields hold")]
pub enum Error {
    /// No connection was made.
    #[error("cannot reach {server}")]
    Dial { server: String, source: io::Error },
    /// A connection was made, and then ended.
    #[error("the connection to {server} broke: {why}")]
    Broken { server: String, why: String },
    /// The server allows no more sessions on this connection.
    #[error("{server} refused to open a session; check MaxSessions in its sshd_config")]
    SessionRefused { server: String },
    /// The server's key is not one of the pinned ones. Both are given as fingerprints.
    #[error(
        "the host key of {server} is {offered}, but {pinned} is pinned; \
         if the key was really changed, pin the new one with `host_key` or in known_hosts"
    )]
    WrongHostKey {
        server: String,
        offered: String,
        pinned: String,
    },
    /// A `RevokedHostKeys` file lists the server's key.
    #[error(
        "the host key of {server} ({offered}), its certificate or its authority is revoked by {} \
         (RevokedHostKeys); give the host a new key, and pin that",
        path.display()
    )]
    RevokedHostKey {
        server: String,
        offered: String,
        path: PathBuf,
    },
    /// A `RevokedHostKeys` file is missing or damaged, so no key can be trusted.
    #[error(
        "{server} is refused until the list of revoked keys {} (RevokedHostKeys) can be read",
        path.display()
    )]
    BadRevocations {
        server: String,
        path: PathBuf,
        source: io::Error,
    },
    /// Neither the profile nor known_hosts has a key for the server.
    #[error(
        "no host key is pinned for {server}; set `host_key`, or connect once with `ssh` to put it \
         in known_hosts"
    )]
    NoHostKey { server: String },
    /// The pinned key cannot be parsed.
    #[error(
        "the host key for {server} is not of the form \"ssh-ed25519 AAAA...\"; copy it from the \
         host's .pub file"
    )]
    BadHostKey { server: String },
    /// The key exchange found no algorithm that both sides have.
    #[error(
        "{server} offers none of our algorithms, only {theirs}; allow curve25519-sha256 and \
         aes256-gcm on it"
    )]
    NoCommonAlgorithm { server: String, theirs: String },
    /// A client key needs a passphrase, which the Gateway never asks for.
    #[error(
        "the key {} has a passphrase and no SSH agent holds it; run `ssh-add` on it",
        path.display()
    )]
    LockedKey { path: PathBuf },
    /// A client key is missing or cannot be parsed.
    #[error("cannot read the SSH key {key}; check `identity_file`")]
    BadKey {
        key: String,
        source: Box<russh::keys::Error>,
    },
    /// The server refused every client key.
    #[error(
        "{server} accepted no key for {user} (tried: {tried}); check `user`, `identity_file` and \
         authorized_keys"
    )]
    Denied {
        server: String,
        user: String,
        tried: String,
    },
    /// The user's `ssh` could not say how to reach a host.
    #[error("cannot look up {name} in the SSH configuration: {why}")]
    Alias { name: String, why: String },
    /// A script did not run to a successful end.
    #[error("a command on {server} {ending}: {said}")]
    Command {
        server: String,
        /// The exit status, or `None` if the script did not exit by itself.
        status: Option<u32>,
        /// How the script ended, such as "failed" or "ended early".
        ending: String,
        /// The end of the script's stderr, or else our own explanation.
        said: String,
    },
}

impl Error {
    /// Whether the link failed, so that the same call may work later.
    pub fn is_link_failure(&self) -> bool {
        matches!(
            self,
            Self::Dial { .. } | Self::Broken { .. } | Self::SessionRefused { .. }
        )
    }

    pub(crate) fn dial(server: &str, source: io::Error) -> Self {
        Self::Dial {
            server: server.into(),
            source,
        }
    }
}

/// How messages name the server at a TCP address.
pub(crate) fn server_label(host: &str, port: u16) -> String {
    format!("{host} port {port}")
}
