//! What a provider hands out: a box, and the way to reach it.

use std::{fmt, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::Millis;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub id: String,
    pub route: Route,
    /// Where on the box to keep our files. `None` takes the first of the usual places that works.
    pub directory: Option<String>,
    /// A worker that is already on the box. It is used if its hash is right.
    pub worker: Option<String>,
    /// A folder for tunnel sockets: its path on the box, and on the Gateway's machine.
    pub sockets: Option<(String, PathBuf)>,
    /// How often to call `renew`, if at all.
    pub renew_every: Option<Duration>,
    pub expires_at: Option<Millis>,
    /// Whether `seal` must be called after the set-up phase.
    pub needs_seal: bool,
    /// Why the provider cannot rule out a cloud identity on the box.
    pub instance_role: Option<String>,
    /// Where the provider made it, for one whose settings leave that open. Absence elsewhere would prove nothing.
    pub made_in: Option<String>,
}

impl Lease {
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    Endpoint(Endpoint),
    /// Resolved at each dial, so that a new agent socket or a corrected address takes effect.
    Host(Host),
}

/// An SSH server, with all that is needed to log in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub dial: Dial,
    pub user: String,
    pub identity: Identity,
    /// `ALGORITHM BASE64`.
    pub host_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dial {
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
    /// A program on the Gateway's machine whose stdin and stdout reach the server.
    Command(Vec<String>),
    /// A script on another host whose stdin and stdout reach the server.
    Through {
        host: Host,
        script: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Identity {
    Key(Secret),
    File(PathBuf),
}

/// A machine as `ssh` would name it. What is left out comes from the user's SSH configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub identity_file: Option<PathBuf>,
    pub host_key: Option<String>,
    pub ssh_config: Option<PathBuf>,
}

/// Text that `Debug` leaves out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
