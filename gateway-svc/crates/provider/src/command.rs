//! `command`: a plugin. Each call runs its program once, with a JSON request on stdin and a JSON answer on stdout.
//!
//! docs/plugins.md is the contract. Answers may carry fields that we do not know.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::ids::EnvironmentId;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{BadSetting, Context, Error, Operation, Presence, Probes, Provider, parse, process};
use gateway_config::expand_home;
use gateway_domain::environment::{Dial, Endpoint, Identity, Lease, Route, Secret};
use gateway_support::clock::Millis;

const VERSION: u32 = 1;
/// Keeps a plugin from making us spin.
const LEAST_RENEWAL_WAIT: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plugin {
    command: Vec<String>,
    /// Passed on as it is.
    #[serde(default)]
    options: toml::Table,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    timeout: Duration,
    #[serde(default)]
    probe: Probes,
}

fn default_timeout() -> Duration {
    Duration::from_mins(20)
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let plugin: Plugin = parse(settings)?;
    BadSetting::unless(
        !plugin.command.is_empty(),
        "command",
        "give the program and its arguments, as a list",
    )?;
    BadSetting::unless_program("command", &plugin.command[0])?;
    Ok(Box::new(plugin))
}

#[derive(Deserialize)]
struct Verdict {
    error: Option<String>,
    #[serde(default)]
    retry: bool,
}

#[derive(Deserialize)]
struct Provisioned {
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
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PluginDial {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
    Command(Vec<String>),
}

#[derive(Deserialize)]
struct Status {
    state: String,
}

#[derive(Deserialize)]
struct Renewed {
    expires_at_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct Listed {
    operation_ids: Vec<String>,
}

impl Plugin {
    async fn call<T: DeserializeOwned>(
        &self,
        context: &Context,
        call: &str,
        mut request: Value,
    ) -> Result<T, Error> {
        request["version"] = VERSION.into();
        request["call"] = call.into();
        request["gateway_id"] = json!(context.gateway);
        request["options"] = json!(self.options);
        let mut command = Command::new(expand_home(self.command[0].as_ref()));
        command
            .args(&self.command[1..])
            .current_dir(&context.home.data);
        let output = process::run(
            &mut command,
            format!("{request}\n").as_bytes(),
            self.timeout,
        )
        .await?;
        if let Ok(Verdict {
            error: Some(error),
            retry,
        }) = output.json()
        {
            let message = format!(
                "the plugin's {call} failed: {}",
                gateway_text::one_line(&error, 2000)
            );
            return Err(if retry {
                Error::Unknown(message)
            } else {
                Error::Failed(message)
            });
        }
        output.succeeded()?.json()
    }
}

fn about(operation: &Operation, lease: Option<&Lease>) -> Value {
    json!({ "operation_id": operation.to_string(), "lease_id": lease.map(|lease| &lease.id) })
}

#[async_trait]
impl Provider for Plugin {
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error> {
        let client_key = operation.client_key();
        let host_key = operation.host_key();
        let request = json!({
            "operation_id": operation.to_string(),
            "ttl_ms": gateway_support::clock::millis(operation.ttl),
            "authorized_key": client_key.public,
            "host_key": host_key.public,
            "host_private_key": host_key.private,
        });
        let answer: Provisioned = self.call(context, "provision", request).await?;
        let dial = match answer.dial {
            PluginDial::Tcp { host, port } => Dial::Tcp { host, port },
            PluginDial::Unix(path) => Dial::Unix(path),
            PluginDial::Command(argv) => Dial::Command(argv),
        };
        let own = || Identity::Key(answer.client_key.unwrap_or(client_key.private));
        let identity = answer.identity_file.map_or_else(own, Identity::File);
        let endpoint = Endpoint {
            dial,
            user: answer.user,
            identity,
            host_key: answer.host_key,
        };
        Ok(Lease {
            directory: answer.directory,
            worker: answer.worker,
            renew_every: answer
                .renew_every_ms
                .map(|ms| Duration::from_millis(ms).max(LEAST_RENEWAL_WAIT)),
            expires_at: answer.expires_at_ms,
            needs_seal: answer.seal,
            instance_role: answer.instance_role,
            ..Lease::new(answer.lease_id, Route::Endpoint(endpoint))
        })
    }

    async fn inspect(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let Status { state } = self
            .call(context, "inspect", about(operation, Some(lease)))
            .await?;
        match state.as_str() {
            "alive" => Ok(Presence::Alive),
            "gone" => Ok(Presence::Gone),
            _ => Err(Error::Unknown(
                "the plugin does not know whether the box exists".into(),
            )),
        }
    }

    async fn renew(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Option<Millis>, Error> {
        Ok(self
            .call::<Renewed>(context, "renew", about(operation, Some(lease)))
            .await?
            .expires_at_ms)
    }

    async fn seal(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<(), Error> {
        self.call::<IgnoredAny>(context, "seal", about(operation, Some(lease)))
            .await
            .map(drop)
    }

    async fn destroy(
        &self,
        context: &Context,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let Status { state } = self
            .call(context, "destroy", about(operation, lease))
            .await?;
        (state == "gone")
            .then_some(())
            .ok_or_else(|| Error::Unknown("the plugin has not confirmed the teardown".into()))
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        let Listed { operation_ids } = self.call(context, "list", json!({})).await?;
        Ok(operation_ids
            .iter()
            .filter_map(|id| context.environment_of(id))
            .collect())
    }

    fn probes(&self) -> Probes {
        self.probe.clone()
    }
}
