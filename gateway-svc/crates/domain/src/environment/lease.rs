//! What a provider hands out: a box, and the way to reach it.

use std::{fmt, path::PathBuf, time::Duration};

use outrigger_protocol::limits::BoxLimits;
use serde::{Deserialize, Serialize};

use crate::Millis;

/// A provider's grant of one box.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// The provider's own name for the box.
    pub id: String,
    /// How to log in to it.
    pub route: Route,
    /// Where on the box to keep the Gateway's files. `None` takes the first of the usual places
    /// that works.
    pub directory: Option<String>,
    /// A worker that is already on the box. It is used if its hash is right.
    pub worker: Option<String>,
    /// A folder for tunnel sockets: its path on the box, and on the Gateway's machine.
    pub sockets: Option<(String, PathBuf)>,
    /// How often to call `renew`, if at all.
    pub renew_every: Option<Duration>,
    /// When the provider will take the box away, however often it is renewed.
    pub expires_at: Option<Millis>,
    /// Whether `seal` must be called after the set-up phase.
    pub needs_seal: bool,
    /// Why the provider cannot rule out a cloud identity on the box.
    pub instance_role: Option<String>,
    /// Where the provider made the box, if its settings leave that open. Teardown must look there,
    /// since the box's absence from any other place proves nothing.
    pub made_in: Option<String>,
    /// The workspace's path on the box. `None` puts it among the Gateway's files.
    pub workspace: Option<String>,
    /// Whether the box starts from a snapshot, and so has the result of its set-up command already.
    pub from_snapshot: bool,
    /// When the check began that found the box's lent files equal to the user's. `None` with no loan.
    pub lent_at: Option<Millis>,
    /// The limits that the provider has put on the box.
    pub limits: BoxLimits,
}

impl Lease {
    /// A lease that asks for no renewal and no seal, and does not expire.
    pub fn new(id: String, route: Route) -> Self {
        Self {
            id,
            route,
            directory: None,
            worker: None,
            sockets: None,
            renew_every: None,
            expires_at: None,
            needs_seal: false,
            instance_role: None,
            made_in: None,
            workspace: None,
            from_snapshot: false,
            lent_at: None,
            limits: BoxLimits::default(),
        }
    }
}

/// The way to an SSH server.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// A server that the provider has described in full.
    Endpoint(SshEndpoint),
    /// A name in the user's SSH configuration. It is resolved at each dial, so that a new agent
    /// socket or a corrected address takes effect.
    Host(SshHost),
}

/// An SSH server, with all that is needed to log in.
#[derive(Clone, Debug, PartialEq)]
pub struct SshEndpoint {
    /// How to get a byte stream to the server.
    pub dial: Dial,
    /// The account to log in to.
    pub user: String,
    /// The key to log in with.
    pub identity: SshIdentity,
    /// The only host key that is accepted, as `ALGORITHM BASE64`.
    pub host_key: String,
}

/// How to get a byte stream to an SSH server.
#[derive(Clone, Debug, PartialEq)]
pub enum Dial {
    /// A TCP connection from the Gateway's machine.
    Tcp {
        /// A name or an address.
        host: String,
        /// The server's port.
        port: u16,
    },
    /// A socket on the Gateway's machine.
    Unix(PathBuf),
    /// A program on the Gateway's machine whose stdin and stdout reach the server.
    Command(Vec<String>),
    /// A script on another host whose stdin and stdout reach the server.
    Through {
        /// The host in between.
        host: SshHost,
        /// POSIX shell text.
        script: String,
    },
}

/// A private SSH key.
#[derive(Clone, Debug, PartialEq)]
pub enum SshIdentity {
    /// The key itself.
    Key(Secret),
    /// A file on the Gateway's machine that holds it.
    File(PathBuf),
}

/// A machine as `ssh` would name it. What is left out comes from the user's SSH configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct SshHost {
    /// A host name, or an alias in the SSH configuration.
    pub name: String,
    /// As for `ssh -p`.
    pub port: Option<u16>,
    /// As for `ssh -l`.
    pub user: Option<String>,
    /// As for `ssh -i`.
    pub identity_file: Option<PathBuf>,
    /// The only host key to accept, in place of those in `known_hosts`.
    pub host_key: Option<String>,
    /// As for `ssh -F`.
    pub ssh_config: Option<PathBuf>,
}

/// Text that `Debug` leaves out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}
