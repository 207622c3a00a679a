//! The means of reaching machines, shared by all boxes and lent to the providers that work on a host.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::ids::GatewayId;

use super::{Error, bundle::Bundles, install};
use gateway_config::{Config, home::Home};
use gateway_domain::environment::Route;
use gateway_provider::{Context, Hosts, Job};
use gateway_ssh::{Connection, Dialer, Exec};

/// Removing a large tree is the slowest thing that a script of ours does.
const SCRIPT_TIME: Duration = Duration::from_mins(10);

pub struct Access {
    pub dialer: Dialer,
    pub bundles: Bundles,
}

impl Access {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            dialer: Dialer::new(config.timing.heartbeat_deadline),
            bundles: Bundles::new(),
        })
    }

    pub fn context(self: &Arc<Self>, gateway: GatewayId, home: Home, config: &Config) -> Context {
        Context {
            gateway,
            home,
            key_files: config.key_files(),
            hosts: self.clone(),
        }
    }

    /// Lets a script finish, and keeps its connection for whoever comes next.
    async fn finish(
        &self,
        route: &Route,
        connection: Arc<Connection>,
        exec: Exec,
    ) -> Result<String, gateway_provider::Error> {
        let output = finish(exec).await.map_err(|error| match error {
            gateway_ssh::Error::Command {
                status: Some(_), ..
            } => gateway_provider::Error::Failed(gateway_text::chain(&error)),
            _ => gateway_provider::Error::Unknown(gateway_text::chain(&error)),
        })?;
        self.dialer.park(route, connection);
        Ok(output)
    }

    async fn start(
        &self,
        route: &Route,
        script: &str,
    ) -> Result<(Arc<Connection>, Exec), gateway_provider::Error> {
        let started = async {
            let connection = self.dialer.connect(route).await?;
            Ok((
                connection.clone(),
                self.dialer.exec(route, &connection, script).await?,
            ))
        };
        started
            .await
            .map_err(|error| before_start(Error::Ssh(error)))
    }
}

/// The stdout of a script that needs no more input.
pub async fn finish(mut exec: Exec) -> Result<String, gateway_ssh::Error> {
    let finished = tokio::time::timeout(SCRIPT_TIME, exec.finish(b"")).await;
    finished.map_err(|_| gateway_ssh::Error::Broken {
        server: exec.server().into(),
        why: "a command there stalled".into(),
    })?
}

/// An error from before a script could start.
fn before_start(error: Error) -> gateway_provider::Error {
    match &error {
        Error::Ssh(cause) if cause.is_connection() => {
            gateway_provider::Error::Unreachable(gateway_text::chain(&error))
        }
        _ => gateway_provider::Error::Refused(gateway_text::chain(&error)),
    }
}

#[async_trait]
impl Hosts for Access {
    fn worker(&self) -> Result<&Path, gateway_provider::Error> {
        self.bundles.own().map_err(before_start)
    }

    async fn run(&self, route: &Route, script: &str) -> Result<String, gateway_provider::Error> {
        let (connection, exec) = self.start(route, script).await?;
        self.finish(route, connection, exec).await
    }

    async fn run_with_worker(
        &self,
        route: &Route,
        job: Job<'_>,
    ) -> Result<(String, String), gateway_provider::Error> {
        let script = install::script(self.bundles.all().await.map_err(before_start)?, job, None);
        let (connection, mut exec) = self.start(route, &script).await?;
        let installed = install::converse(&self.bundles, &mut exec, job.input)
            .await
            .map_err(|error| match error {
                // The script goes on without us, so a broken link may hide a job that ran.
                Error::Ssh(cause) if cause.is_connection() => {
                    gateway_provider::Error::Unknown(gateway_text::chain(&cause))
                }
                error => before_start(error),
            })?;
        Ok((installed.place, self.finish(route, connection, exec).await?))
    }
}
