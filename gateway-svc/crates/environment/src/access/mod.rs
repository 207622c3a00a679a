//! The means of reaching machines. All boxes share them, and they are lent to the providers that
//! work on a host.
//!
//! - `bundle` holds the worker's program, for each architecture that this Gateway has it for.
//! - `install` puts one of them on a machine, with the script `install.sh`.

mod bundle;
pub(crate) mod install;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use gateway_config::{Config, home::Home};
use gateway_domain::environment::Route;
use gateway_provider::{Error as ProviderError, HostScript, Hosts, ProviderContext};
use gateway_ssh::{Dialer, Exec, SshConnection};
use outrigger_protocol::ids::GatewayId;
use tokio::time::timeout;

use self::bundle::Bundles;
use crate::Error;

/// How long one of the Gateway's scripts may run. The slowest removes a large tree.
const SCRIPT_TIME: Duration = Duration::from_mins(10);

/// The SSH dialer, and the worker's programs to send through it.
pub(crate) struct MachineAccess {
    pub dialer: Dialer,
    pub bundles: Bundles,
}

/// A provider's script that is running on a host.
struct RunningScript {
    connection: Arc<SshConnection>,
    exec: Exec,
}

impl MachineAccess {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            dialer: Dialer::new(config.timing.heartbeat_deadline),
            bundles: Bundles::new(),
        })
    }

    /// What a provider's calls are given, which includes the use of `self`.
    pub fn provider_context(
        self: &Arc<Self>,
        gateway: GatewayId,
        home: Home,
        config: &Config,
    ) -> ProviderContext {
        ProviderContext {
            gateway,
            home,
            key_files: config.key_files(),
            hosts: self.clone(),
        }
    }

    async fn start_script(
        &self,
        route: &Route,
        script: &str,
    ) -> Result<RunningScript, ProviderError> {
        let started = async {
            let connection = self.dialer.connect(route).await?;
            let exec = self.dialer.exec(route, &connection, script).await?;
            Ok(RunningScript { connection, exec })
        };
        started
            .await
            .map_err(|error| failed_before_start(Error::Ssh(error)))
    }

    /// Lets a script finish, and keeps its connection for the next caller.
    async fn finish_script(
        &self,
        route: &Route,
        script: RunningScript,
    ) -> Result<String, ProviderError> {
        let output = read_output(script.exec).await.map_err(failed_after_start)?;
        self.dialer.park(route, script.connection);
        Ok(output)
    }
}

#[async_trait]
impl Hosts for MachineAccess {
    fn worker(&self) -> Result<&Path, ProviderError> {
        self.bundles.native_path().map_err(failed_before_start)
    }

    async fn run(&self, route: &Route, script: &str) -> Result<String, ProviderError> {
        let running = self.start_script(route, script).await?;
        self.finish_script(route, running).await
    }

    async fn run_with_worker(
        &self,
        route: &Route,
        job: HostScript<'_>,
    ) -> Result<(String, String), ProviderError> {
        let bundles = self.bundles.all().await.map_err(failed_before_start)?;
        let script = install::script(bundles, job, None);
        let mut running = self.start_script(route, &script).await?;

        let installed = match install::follow(&self.bundles, &mut running.exec, job.input).await {
            Ok(installed) => installed,
            // The script goes on when the connection breaks, so the job may have run after all.
            Err(Error::Ssh(cause)) if cause.is_link_failure() => {
                return Err(ProviderError::Unknown(gateway_text::chain(&cause)));
            }
            Err(error) => return Err(failed_before_start(error)),
        };
        let output = self.finish_script(route, running).await?;
        Ok((installed.base_folder, output))
    }
}

/// Waits for a script that needs no more input, and gives its stdout.
pub(crate) async fn read_output(mut exec: Exec) -> Result<String, gateway_ssh::Error> {
    match timeout(SCRIPT_TIME, exec.finish(b"")).await {
        Ok(finished) => finished,
        Err(_) => Err(gateway_ssh::Error::Broken {
            server: exec.server().into(),
            why: "a command there stalled".into(),
        }),
    }
}

/// A provider's error for a script that never ran, and so made nothing.
fn failed_before_start(error: Error) -> ProviderError {
    let message = gateway_text::chain(&error);
    match error {
        Error::Ssh(cause) if cause.is_link_failure() => ProviderError::Unreachable(message),
        _ => ProviderError::Refused(message),
    }
}

/// A provider's error for a script that ran, and so may have made something.
fn failed_after_start(error: gateway_ssh::Error) -> ProviderError {
    let message = gateway_text::chain(&error);
    match error {
        gateway_ssh::Error::Command {
            status: Some(_), ..
        } => ProviderError::Failed(message),
        _ => ProviderError::Unknown(message),
    }
}
