//! The means of reaching machines, shared by all boxes and lent to the providers that work on a host.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::ids::GatewayId;

use super::{Error, bundle::Bundles, install};
use crate::{
    config::{Config, home::Home},
    domain::environment::Route,
    provider::{self, Context, Hosts, Job},
    ssh::{self, Connection, Dialer, Exec},
    text,
};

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
    ) -> Result<String, provider::Error> {
        let output = finish(exec).await.map_err(|error| match error {
            ssh::Error::Command {
                status: Some(_), ..
            } => provider::Error::Failed(text::chain(&error)),
            _ => provider::Error::Unknown(text::chain(&error)),
        })?;
        self.dialer.park(route, connection);
        Ok(output)
    }

    async fn start(
        &self,
        route: &Route,
        script: &str,
    ) -> Result<(Arc<Connection>, Exec), provider::Error> {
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
pub async fn finish(mut exec: Exec) -> Result<String, ssh::Error> {
    let finished = tokio::time::timeout(SCRIPT_TIME, exec.finish(b"")).await;
    finished.map_err(|_| ssh::Error::Broken {
        server: exec.server().into(),
        why: "a command there stalled".into(),
    })?
}

/// An error from before a script could start.
fn before_start(error: Error) -> provider::Error {
    match &error {
        Error::Ssh(cause) if cause.is_connection() => {
            provider::Error::Unreachable(text::chain(&error))
        }
        _ => provider::Error::Refused(text::chain(&error)),
    }
}

#[async_trait]
impl Hosts for Access {
    fn worker(&self) -> Result<&Path, provider::Error> {
        self.bundles.own().map_err(before_start)
    }

    async fn run(&self, route: &Route, script: &str) -> Result<String, provider::Error> {
        let (connection, exec) = self.start(route, script).await?;
        self.finish(route, connection, exec).await
    }

    async fn run_with_worker(
        &self,
        route: &Route,
        job: Job<'_>,
    ) -> Result<(String, String), provider::Error> {
        let script = install::script(self.bundles.all().await.map_err(before_start)?, job, None);
        let (connection, mut exec) = self.start(route, &script).await?;
        let installed = install::converse(&self.bundles, &mut exec, job.input)
            .await
            .map_err(|error| match error {
                // The script goes on without us, so a broken link may hide a job that ran.
                Error::Ssh(cause) if cause.is_connection() => {
                    provider::Error::Unknown(text::chain(&cause))
                }
                error => before_start(error),
            })?;
        Ok((installed.place, self.finish(route, connection, exec).await?))
    }
}
