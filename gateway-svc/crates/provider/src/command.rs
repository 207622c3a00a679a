//! `command`: a plugin. Each call runs the plugin's program once, with a JSON request on stdin and
//! a JSON answer on stdout.
//!
//! docs/plugins.md is the contract. Answers may carry fields that we do not know.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use gateway_config::expand_home;
use gateway_domain::environment::{Dial, Lease, Route, Secret, SshEndpoint, SshIdentity};
use gateway_support::clock::Millis;
use outrigger_protocol::ids::EnvironmentId;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    context::ProviderContext,
    contract::{Presence, Provider, SnapshotOutcome},
    error::Error,
    operation::Operation,
    probes::Probes,
    process,
    settings::{self, BadSetting, require, require_program},
};

const CONTRACT_VERSION: u32 = 1;
/// A lease is renewed no more often than this, so that a plugin cannot make the Gateway spin.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// The provider, which is just the profile's `settings`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plugin {
    /// The program and its arguments. Required.
    command: Vec<String>,
    /// A table that is passed on in every request. Default: empty.
    #[serde(default)]
    options: toml::Table,
    /// How long one call may take. Default: 20 min.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    timeout: Duration,
    /// Where a sealed box must fail to connect.
    #[serde(default)]
    probe: Probes,
    /// Whether the plugin answers the calls for snapshots, which may cost money. Default: no.
    #[serde(default)]
    snapshots: bool,
}

fn default_timeout() -> Duration {
    Duration::from_mins(20)
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let plugin: Plugin = settings::parse(settings)?;
    require(
        !plugin.command.is_empty(),
        "command",
        "give the program and its arguments, as a list",
    )?;
    require_program("command", &plugin.command[0])?;
    Ok(Box::new(plugin))
}

/// The fields by which any answer can report a failure.
#[derive(Deserialize)]
struct ErrorAnswer {
    error: Option<String>,
    /// Whether the same call may work later.
    #[serde(default)]
    retry: bool,
}

/// The answer to `provision`.
#[derive(Deserialize)]
struct ProvisionAnswer {
    lease_id: String,
    dial: PluginDial,
    user: String,
    host_key: String,
    client_key: Option<Secret>,
    identity_file: Option<PathBuf>,
    directory: Option<String>,
    worker: Option<String>,
    renew_every_ms: Option<u64>,
    expires_at_ms: Option<Millis>,
    #[serde(default)]
    seal: bool,
    instance_role: Option<String>,
    workspace: Option<String>,
    #[serde(default)]
    from_snapshot: bool,
}

/// How to reach the box's sshd. It mirrors [`Dial`], so that the contract cannot change with that
/// type.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PluginDial {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
    Command(Vec<String>),
}

/// The answer to `inspect`, to `destroy` and to `remove_snapshot`.
#[derive(Deserialize)]
struct StateAnswer {
    state: String,
}

/// The answer to `renew`.
#[derive(Deserialize)]
struct RenewAnswer {
    expires_at_ms: Option<Millis>,
}

/// The answer to `list`.
#[derive(Deserialize)]
struct ListAnswer {
    operation_ids: Vec<String>,
}

/// The answer to `snapshot`.
#[derive(Deserialize)]
struct SnapshotAnswer {
    state: String,
    #[serde(default)]
    bytes: u64,
}

/// The answer to `list_snapshots`.
#[derive(Deserialize)]
struct SnapshotListAnswer {
    snapshot_ids: Vec<String>,
}

impl Plugin {
    /// Runs the plugin for one call, adding to `request` the fields that every request has.
    async fn call<T: DeserializeOwned>(
        &self,
        context: &ProviderContext,
        call: &str,
        mut request: Value,
    ) -> Result<T, Error> {
        request["version"] = CONTRACT_VERSION.into();
        request["call"] = call.into();
        request["gateway_id"] = json!(context.gateway);
        request["options"] = json!(self.options);
        let input = format!("{request}\n");

        let mut command = Command::new(expand_home(self.command[0].as_ref()));
        command
            .args(&self.command[1..])
            .current_dir(&context.home.data);
        let output = process::run(&mut command, input.as_bytes(), self.timeout).await?;

        // An answer that names an error counts whatever the exit status is.
        if let Ok(answer) = output.json::<ErrorAnswer>()
            && let Some(error) = answer.error
        {
            let error = gateway_text::one_line(&error, 2000);
            let message = format!("the plugin's {call} failed: {error}");
            return Err(if answer.retry {
                Error::Unknown(message)
            } else {
                Error::Failed(message)
            });
        }
        output.require_success()?.json()
    }

    /// Fails for a lease whose workspace a snapshot could not be used at.
    fn check_workspace(&self, answer: &ProvisionAnswer) -> Result<(), Error> {
        let why = match &answer.workspace {
            Some(path) if !path.starts_with('/') => "its `workspace` is not a whole path",
            None if self.snapshots => "it names no `workspace`, which `snapshots = true` needs",
            _ => return Ok(()),
        };
        Err(Error::Failed(format!(
            "cannot use the plugin's lease: {why}"
        )))
    }
}

impl ProvisionAnswer {
    /// The lease that this answer describes. We log in with `offered_key` unless it names another.
    fn into_lease(self, offered_key: Secret) -> Lease {
        let dial = match self.dial {
            PluginDial::Tcp { host, port } => Dial::Tcp { host, port },
            PluginDial::Unix(path) => Dial::Unix(path),
            PluginDial::Command(argv) => Dial::Command(argv),
        };
        let identity = match self.identity_file {
            Some(file) => SshIdentity::File(file),
            None => SshIdentity::Key(self.client_key.unwrap_or(offered_key)),
        };
        let endpoint = SshEndpoint {
            dial,
            user: self.user,
            identity,
            host_key: self.host_key,
        };
        let renew_every = self.renew_every_ms.map(Duration::from_millis);

        Lease {
            directory: self.directory,
            worker: self.worker,
            renew_every: renew_every.map(|interval| interval.max(MIN_RENEWAL_INTERVAL)),
            expires_at: self.expires_at_ms,
            needs_seal: self.seal,
            instance_role: self.instance_role,
            workspace: self.workspace,
            from_snapshot: self.from_snapshot,
            ..Lease::new(self.lease_id, Route::Endpoint(endpoint))
        }
    }
}

/// The request of every call that is about one lease.
fn lease_request(operation: &Operation, lease: Option<&Lease>) -> Value {
    json!({ "operation_id": operation.to_string(), "lease_id": lease.map(|lease| &lease.id) })
}

#[async_trait]
impl Provider for Plugin {
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error> {
        let client_key = operation.client_key();
        let host_key = operation.host_key();
        let request = json!({
            "operation_id": operation.to_string(),
            "ttl_ms": gateway_support::clock::millis(operation.ttl),
            "authorized_key": client_key.public,
            "host_key": host_key.public,
            "host_private_key": host_key.private,
            "snapshot_id": operation.snapshot,
        });
        let answer: ProvisionAnswer = self.call(context, "provision", request).await?;
        self.check_workspace(&answer)?;
        Ok(answer.into_lease(client_key.private))
    }

    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let request = lease_request(operation, Some(lease));
        let answer: StateAnswer = self.call(context, "inspect", request).await?;
        match answer.state.as_str() {
            "alive" => Ok(Presence::Alive),
            "gone" => Ok(Presence::Gone),
            _ => Err(Error::Unknown(
                "the plugin does not know whether the box exists".into(),
            )),
        }
    }

    async fn renew(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Option<Millis>, Error> {
        let request = lease_request(operation, Some(lease));
        let answer: RenewAnswer = self.call(context, "renew", request).await?;
        Ok(answer.expires_at_ms)
    }

    async fn seal(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<(), Error> {
        let request = lease_request(operation, Some(lease));
        self.call::<IgnoredAny>(context, "seal", request).await?;
        Ok(())
    }

    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let request = lease_request(operation, lease);
        let answer: StateAnswer = self.call(context, "destroy", request).await?;
        if answer.state != "gone" {
            return Err(Error::Unknown(
                "the plugin has not confirmed the teardown".into(),
            ));
        }
        Ok(())
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        let answer: ListAnswer = self.call(context, "list", json!({})).await?;
        let ids = answer.operation_ids.iter();
        Ok(ids.filter_map(|id| context.environment_of(id)).collect())
    }

    fn takes_snapshots(&self) -> bool {
        self.snapshots
    }

    async fn snapshot(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
        max_bytes: u64,
    ) -> Result<SnapshotOutcome, Error> {
        let mut request = lease_request(operation, Some(lease));
        request["snapshot_id"] = operation.to_string().into();
        request["max_bytes"] = max_bytes.into();
        let answer: SnapshotAnswer = self.call(context, "snapshot", request).await?;
        match answer.state.as_str() {
            "ready" => Ok(SnapshotOutcome::Taken {
                bytes: answer.bytes,
            }),
            "too_large" => Ok(SnapshotOutcome::TooLarge),
            _ => Err(Error::Unknown(
                "the plugin has not confirmed the snapshot".into(),
            )),
        }
    }

    async fn remove_snapshot(
        &self,
        context: &ProviderContext,
        name: &str,
        _made_in: Option<&str>,
    ) -> Result<(), Error> {
        let request = json!({ "snapshot_id": name });
        let answer: StateAnswer = self.call(context, "remove_snapshot", request).await?;
        if answer.state != "gone" {
            return Err(Error::Unknown(
                "the plugin has not confirmed the removal".into(),
            ));
        }
        Ok(())
    }

    async fn list_snapshots(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        let answer: SnapshotListAnswer = self.call(context, "list_snapshots", json!({})).await?;
        let ids = answer.snapshot_ids.iter();
        Ok(ids.filter_map(|id| context.environment_of(id)).collect())
    }

    fn probes(&self) -> Probes {
        self.probe.clone()
    }
}
