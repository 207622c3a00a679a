//! What the Crabbox CLI prints. Its exit codes are no stable contract, so failures are read from
//! its words.

use std::{path::Path, time::Duration};

use gateway_domain::environment::{Dial, Route, SshEndpoint, SshIdentity};
use gateway_support::clock::{self, Millis};
use serde::Deserialize;
use serde_json::Value;

use crate::{error::Error, process::ProgramOutput};

/// The states from which a lease never comes back.
const ENDED_STATES: &[&str] = &[
    "deleting",
    "expired",
    "failed",
    "missing",
    "released",
    "stopped",
    "stopped_with_code",
    "terminated",
];
/// How far apart the coordinator's timestamps may be through rounding alone.
const TIMESTAMP_ROUNDING: Duration = Duration::from_secs(2);
const GCP_ROLE: &str = "GCP may attach a service account, and Crabbox does not report it";

/// The parts of `crabbox config show` that we read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CliConfig {
    coordinator: String,
    broker_mode: String,
    aws: Value,
}

impl CliConfig {
    /// Whether leases go through a coordinator, and not straight to the cloud.
    pub fn is_brokered(&self) -> bool {
        !self.coordinator.is_empty() && self.broker_mode == "managed"
    }

    /// Why a new lease would have a cloud role, or `None` if it would not.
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

/// The answer to `crabbox inspect`.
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
        ENDED_STATES.contains(&self.state.as_str())
    }

    /// Why this lease may have a cloud role, or `None` if it has none. The coordinator can attach a
    /// role of its own, so on AWS only its explicit "no" counts.
    pub fn instance_role(&self, backend: &str) -> Option<String> {
        let is_attached = self.provider_metadata["instanceProfileAttached"].as_bool();
        match (backend, is_attached) {
            (_, Some(true)) => Some("an instance profile is attached".into()),
            ("aws", None) => {
                Some("the coordinator does not say whether an instance profile is attached".into())
            }
            ("gcp", None) => Some(GCP_ROLE.into()),
            _ => None,
        }
    }

    /// How to reach the lease `id`. It fails if the lease is unfit for use, or is not ready yet.
    pub fn into_route(self, id: &str) -> Result<Route, Error> {
        if let Some(fault) = self.fault(id) {
            return Err(Error::Failed(format!("the lease {id} {fault}")));
        }

        // Until the lease is ready, `sshPort` is not a port that has answered.
        let port = match self.ssh_port.parse() {
            Ok(port) if self.ready => port,
            _ => {
                return Err(Error::Unknown(format!(
                    "the lease {id} does not answer on SSH yet"
                )));
            }
        };

        let dial = Dial::Tcp {
            host: self.ssh_host,
            port,
        };
        let identity = SshIdentity::File(self.ssh_key.into());
        Ok(Route::Endpoint(SshEndpoint {
            dial,
            user: self.ssh_user,
            identity,
            host_key: self.ssh_host_key,
        }))
    }

    /// Why the lease `id` can never be used, in words that complete "the lease ID".
    fn fault(&self, id: &str) -> Option<&'static str> {
        // If the lease's own key is missing, the CLI names the user's personal key instead.
        let has_client_key = Path::new(&self.ssh_key)
            .parent()
            .is_some_and(|folder| folder.ends_with(format!("testboxes/{id}")));

        if self.has_ended() {
            Some("has already ended")
        } else if self.ssh_host_key.is_empty() {
            Some(
                "has no host key, and none is trusted on first use; use a public lease of a stock \
                 image",
            )
        } else if self.ssh_user == "<token>" {
            Some("has no plain SSH login")
        } else if !self.tailscale.is_null() {
            Some("has joined a tailnet; turn Tailscale off in Crabbox's configuration")
        } else if !has_client_key {
            Some("has lost its client key; keep Crabbox's own directories between runs")
        } else {
            None
        }
    }
}

/// The answer to `crabbox heartbeat`. Its times are in RFC 3339.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatAnswer {
    last_touched_at: Option<String>,
    expires_at: Option<String>,
}

impl HeartbeatAnswer {
    /// The lease's hard expiry, if this answer reveals it.
    ///
    /// A heartbeat normally moves the expiry to one idle timeout from now. If it falls short of
    /// that, it has met the lease's end, which the coordinator may have set earlier than we asked.
    pub fn hard_expiry(&self, idle_timeout: Duration) -> Option<Millis> {
        let touched = humantime::parse_rfc3339(self.last_touched_at.as_ref()?).ok()?;
        let expires = humantime::parse_rfc3339(self.expires_at.as_ref()?).ok()?;
        if expires + TIMESTAMP_ROUNDING >= touched + idle_timeout {
            return None;
        }

        let since_epoch = expires.duration_since(std::time::UNIX_EPOCH).ok()?;
        Some(clock::millis(since_epoch))
    }
}

/// One row of `crabbox list`.
#[derive(Deserialize)]
pub struct ListedLease {
    /// A string for a brokered lease. It is a number for a direct lease, which is never ours.
    pub id: Value,
    pub slug: Option<String>,
}

/// Whether the coordinator itself said that it has no such lease.
pub fn is_not_found(output: &ProgramOutput, id: &str) -> bool {
    let Some((_, last_complaint)) = output.stderr.rsplit_once("coordinator ") else {
        return false;
    };
    output.status.code() == Some(1)
        && last_complaint.contains(&format!("/v1/leases/{id}"))
        && last_complaint.contains("http 404")
        && last_complaint.contains("not_found")
}

/// Works out from a failed `warmup` whether to try again, and whether a lease may exist.
pub fn warmup_failure(output: &ProgramOutput) -> Error {
    let stderr = &output.stderr;
    let is_usage_error = output.status.code() == Some(2);
    let is_unauthorized = stderr.contains("coordinator PUT")
        && (stderr.contains("http 401") || stderr.contains("http 403"));
    let is_conflict = stderr.contains("lease_id_conflict") && !stderr.contains("unresolved ");

    let message = output.failure_message();
    if is_usage_error {
        Error::Refused(message)
    } else if is_unauthorized {
        Error::Refused(format!("{message}; check the coordinator's token"))
    } else if is_conflict {
        Error::Failed(message)
    } else {
        Error::Unknown(message)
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
            HeartbeatAnswer {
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
