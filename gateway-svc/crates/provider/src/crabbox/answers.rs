//! What the Crabbox CLI prints. Its exit codes are no stable contract, so failures are read from its words.

use std::{path::Path, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{Error, Output};
use gateway_domain::environment::{Dial, Endpoint, Identity, Route};
use gateway_support::clock::{self, Millis};

const ENDED: &[&str] = &[
    "deleting",
    "expired",
    "failed",
    "missing",
    "released",
    "stopped",
    "stopped_with_code",
    "terminated",
];
const GCP_ROLE: &str = "GCP may attach a service account, and Crabbox does not report it";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setup {
    coordinator: String,
    broker_mode: String,
    aws: Value,
}

impl Setup {
    pub fn is_brokered(&self) -> bool {
        !self.coordinator.is_empty() && self.broker_mode == "managed"
    }

    pub fn instance_role(&self, backend: &str) -> Option<String> {
        match (backend, self.aws["instanceProfile"].as_str()) {
            ("aws", Some(name)) if !name.is_empty() => {
                Some(format!("Crabbox attaches the instance profile {name:?}"))
            }
            ("gcp", _) => Some(GCP_ROLE.into()),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inspection {
    state: String,
    ready: bool,
    ssh_host: String,
    ssh_port: String,
    ssh_user: String,
    ssh_key: String,
    ssh_host_key: String,
    provider_metadata: Value,
    tailscale: Value,
}

impl Inspection {
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&&*self.state)
    }

    /// The coordinator can attach a role of its own, so on AWS only its explicit "no" counts.
    pub fn instance_role(&self, backend: &str) -> Option<String> {
        match (
            backend,
            self.provider_metadata["instanceProfileAttached"].as_bool(),
        ) {
            (_, Some(true)) => Some("an instance profile is attached".into()),
            ("aws", None) => {
                Some("the coordinator does not say whether an instance profile is attached".into())
            }
            ("gcp", None) => Some(GCP_ROLE.into()),
            _ => None,
        }
    }

    pub fn route(self, id: &str) -> Result<Route, Error> {
        // With the lease's own key missing, the CLI names the user's personal one instead.
        let own_key = Path::new(&self.ssh_key)
            .parent()
            .is_some_and(|folder| folder.ends_with(format!("testboxes/{id}")));
        let faults = [
            (self.has_ended(), "has already ended"),
            (
                self.ssh_host_key.is_empty(),
                "has no host key, and none is trusted on first use; use a public lease of a stock image",
            ),
            (self.ssh_user == "<token>", "has no plain SSH login"),
            (
                !self.tailscale.is_null(),
                "has joined a tailnet; turn Tailscale off in Crabbox's configuration",
            ),
            (
                !own_key,
                "has lost its client key; keep Crabbox's own directories between runs",
            ),
        ];
        if let Some((_, fault)) = faults.iter().find(|(holds, _)| *holds) {
            return Err(Error::Failed(format!("the lease {id} {fault}")));
        }
        // Only when it is ready is `sshPort` the port that answered.
        let port = self.ssh_port.parse().ok().filter(|_| self.ready);
        let port = port
            .ok_or_else(|| Error::Unknown(format!("the lease {id} does not answer on SSH yet")))?;
        let dial = Dial::Tcp {
            host: self.ssh_host,
            port,
        };
        let identity = Identity::File(self.ssh_key.into());
        Ok(Route::Endpoint(Endpoint {
            dial,
            user: self.ssh_user,
            identity,
            host_key: self.ssh_host_key,
        }))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    last_touched_at: Option<String>,
    expires_at: Option<String>,
}

impl Heartbeat {
    /// An expiry that a heartbeat could not push out by the idle timeout is the lease's end. The coordinator may have
    /// capped that below what we asked for.
    pub fn hard_expiry(&self, idle_timeout: Duration) -> Option<Millis> {
        const ROUNDING: Duration = Duration::from_secs(2);
        let time = |text: &Option<String>| humantime::parse_rfc3339(text.as_ref()?).ok();
        let touched = time(&self.last_touched_at)?;
        let expires = time(&self.expires_at)?;
        let since_epoch = expires.duration_since(std::time::UNIX_EPOCH).ok()?;
        (expires + ROUNDING < touched + idle_timeout).then(|| clock::millis(since_epoch))
    }
}

#[derive(Deserialize)]
pub struct Row {
    /// A number in the rows of direct leases, which are never ours.
    pub id: Value,
    pub slug: Option<String>,
}

/// Whether the coordinator itself said that it has no such lease.
pub fn is_not_found(output: &Output, id: &str) -> bool {
    let last = output
        .stderr
        .rsplit_once("coordinator ")
        .map_or("", |(_, last)| last);
    let signs = [&format!("/v1/leases/{id}"), "http 404", "not_found"];
    output.status.code() == Some(1) && signs.iter().all(|sign| last.contains(sign))
}

pub fn warmup_failure(output: &Output) -> Error {
    let says = |words| output.stderr.contains(words);
    if output.status.code() == Some(2) {
        Error::Refused(output.complaint())
    } else if says("coordinator PUT") && (says("http 401") || says("http 403")) {
        Error::Refused(format!(
            "{}; check the coordinator's token",
            output.complaint()
        ))
    } else if says("lease_id_conflict") && !says("unresolved ") {
        Error::Failed(output.complaint())
    } else {
        Error::Unknown(output.complaint())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_expiry_short_of_the_idle_timeout_is_hard() {
        let expiry = |expires: &str| {
            let touched = "1970-01-01T10:00:00.250Z".into();
            let expires = format!("1970-01-01T{expires}Z");
            Heartbeat {
                last_touched_at: Some(touched),
                expires_at: Some(expires),
            }
            .hard_expiry(Duration::from_hours(2))
        };
        assert_eq!(
            ["12:00:00", "11:00:00"].map(expiry),
            [None, Some(11 * 3_600_000)]
        );
    }
}
