//! The lease inside the record of a box. It holds the keys to that box.

use std::{path::PathBuf, time::Duration};

use gateway_domain::{
    Millis,
    environment::{Dial, Lease, Route, Secret, SshEndpoint, SshHost, SshIdentity},
};
use outrigger_protocol::limits::BoxLimits;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct LeaseRecord {
    id: String,
    route: RouteRecord,
    directory: Option<String>,
    worker: Option<String>,
    /// The folder for tunnel sockets: its path on the box, and on the Gateway's machine.
    sockets: Option<(String, PathBuf)>,
    renew_every: Option<Duration>,
    expires_at: Option<Millis>,
    needs_seal: bool,
    instance_role: Option<String>,
    made_in: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    from_snapshot: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lent_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    limits: String,
}

impl From<&Lease> for LeaseRecord {
    fn from(lease: &Lease) -> Self {
        Self {
            id: lease.id.clone(),
            route: RouteRecord::from(&lease.route),
            directory: lease.directory.clone(),
            worker: lease.worker.clone(),
            sockets: lease.sockets.clone(),
            renew_every: lease.renew_every,
            expires_at: lease.expires_at,
            needs_seal: lease.needs_seal,
            instance_role: lease.instance_role.clone(),
            made_in: lease.made_in.clone(),
            workspace: lease.workspace.clone(),
            from_snapshot: lease.from_snapshot,
            lent_at: lease.lent_at,
            limits: lease.limits.to_string(),
        }
    }
}

impl From<LeaseRecord> for Lease {
    fn from(record: LeaseRecord) -> Self {
        Self {
            id: record.id,
            route: record.route.into(),
            directory: record.directory,
            worker: record.worker,
            sockets: record.sockets,
            renew_every: record.renew_every,
            expires_at: record.expires_at,
            needs_seal: record.needs_seal,
            instance_role: record.instance_role,
            made_in: record.made_in,
            workspace: record.workspace,
            from_snapshot: record.from_snapshot,
            lent_at: record.lent_at,
            limits: BoxLimits::parse(&record.limits),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum RouteRecord {
    Endpoint(EndpointRecord),
    Host(HostRecord),
}

impl From<&Route> for RouteRecord {
    fn from(route: &Route) -> Self {
        match route {
            Route::Endpoint(endpoint) => Self::Endpoint(endpoint.into()),
            Route::Host(host) => Self::Host(host.into()),
        }
    }
}

impl From<RouteRecord> for Route {
    fn from(record: RouteRecord) -> Self {
        match record {
            RouteRecord::Endpoint(endpoint) => Self::Endpoint(endpoint.into()),
            RouteRecord::Host(host) => Self::Host(host.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct EndpointRecord {
    dial: DialRecord,
    user: String,
    identity: SshIdentityRecord,
    host_key: String,
}

impl From<&SshEndpoint> for EndpointRecord {
    fn from(endpoint: &SshEndpoint) -> Self {
        Self {
            dial: DialRecord::from(&endpoint.dial),
            user: endpoint.user.clone(),
            identity: SshIdentityRecord::from(&endpoint.identity),
            host_key: endpoint.host_key.clone(),
        }
    }
}

impl From<EndpointRecord> for SshEndpoint {
    fn from(record: EndpointRecord) -> Self {
        Self {
            dial: record.dial.into(),
            user: record.user,
            identity: record.identity.into(),
            host_key: record.host_key,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum DialRecord {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
    Command(Vec<String>),
    Through { host: HostRecord, script: String },
}

impl From<&Dial> for DialRecord {
    fn from(dial: &Dial) -> Self {
        match dial {
            Dial::Tcp { host, port } => Self::Tcp {
                host: host.clone(),
                port: *port,
            },
            Dial::Unix(path) => Self::Unix(path.clone()),
            Dial::Command(words) => Self::Command(words.clone()),
            Dial::Through { host, script } => Self::Through {
                host: host.into(),
                script: script.clone(),
            },
        }
    }
}

impl From<DialRecord> for Dial {
    fn from(record: DialRecord) -> Self {
        match record {
            DialRecord::Tcp { host, port } => Self::Tcp { host, port },
            DialRecord::Unix(path) => Self::Unix(path),
            DialRecord::Command(words) => Self::Command(words),
            DialRecord::Through { host, script } => Self::Through {
                host: host.into(),
                script,
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
enum SshIdentityRecord {
    Key(String),
    File(PathBuf),
}

impl From<&SshIdentity> for SshIdentityRecord {
    fn from(identity: &SshIdentity) -> Self {
        match identity {
            SshIdentity::Key(Secret(key)) => Self::Key(key.clone()),
            SshIdentity::File(path) => Self::File(path.clone()),
        }
    }
}

impl From<SshIdentityRecord> for SshIdentity {
    fn from(record: SshIdentityRecord) -> Self {
        match record {
            SshIdentityRecord::Key(key) => Self::Key(Secret(key)),
            SshIdentityRecord::File(path) => Self::File(path),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct HostRecord {
    name: String,
    port: Option<u16>,
    user: Option<String>,
    identity_file: Option<PathBuf>,
    host_key: Option<String>,
    ssh_config: Option<PathBuf>,
}

impl From<&SshHost> for HostRecord {
    fn from(host: &SshHost) -> Self {
        Self {
            name: host.name.clone(),
            port: host.port,
            user: host.user.clone(),
            identity_file: host.identity_file.clone(),
            host_key: host.host_key.clone(),
            ssh_config: host.ssh_config.clone(),
        }
    }
}

impl From<HostRecord> for SshHost {
    fn from(record: HostRecord) -> Self {
        Self {
            name: record.name,
            port: record.port,
            user: record.user,
            identity_file: record.identity_file,
            host_key: record.host_key,
            ssh_config: record.ssh_config,
        }
    }
}
