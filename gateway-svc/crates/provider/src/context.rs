//! What the Gateway lends to a provider for each call.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use gateway_config::home::Home;
use gateway_domain::environment::Route;
use outrigger_protocol::ids::{EnvironmentId, GatewayId};

use crate::error::Error;

/// The Gateway on whose behalf a provider is called.
pub struct ProviderContext {
    /// The id that marks this Gateway's leases, so that several Gateways can share an account.
    pub gateway: GatewayId,
    /// The Gateway's own files, which must never be visible in a box.
    pub home: Home,
    /// The files that hold API keys, which must never be visible in a box either.
    pub key_files: Vec<PathBuf>,
    /// The way to run scripts on other machines.
    pub hosts: Arc<dyn Hosts>,
}

impl ProviderContext {
    /// The id of an environment's operation, which also names its snapshot.
    pub fn operation_id(&self, environment: EnvironmentId) -> String {
        format!("{}-{environment}", self.gateway)
    }

    /// The environment that an operation id stands for, if the id is this Gateway's.
    pub(crate) fn environment_of(&self, operation_id: &str) -> Option<EnvironmentId> {
        let prefix = format!("{}-", self.gateway);
        operation_id.strip_prefix(&prefix)?.parse().ok()
    }
}

/// SSH and the worker program, for providers that work on a host. The `environment` crate
/// implements it, so that providers need know nothing of either.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// The path of the worker program for the Gateway's own machine.
    fn worker(&self) -> Result<&Path, Error>;

    /// Runs a POSIX shell script at the end of `route`, and gives its stdout.
    async fn run(&self, route: &Route, script: &str) -> Result<String, Error>;

    /// Installs the worker on a host and runs a script there. Gives the folder that was chosen for
    /// our files, and then the script's stdout.
    async fn run_with_worker(
        &self,
        route: &Route,
        job: HostScript<'_>,
    ) -> Result<(String, String), Error>;
}

/// A script that needs the worker program on its host.
#[derive(Clone, Copy)]
pub struct HostScript<'a> {
    /// Where our files go on the host. `None` takes the first of the usual places that works.
    pub directory: Option<&'a str>,
    /// The name of the lease's folder within `directory`.
    pub name: &'a str,
    /// A POSIX shell script. It finds the worker in `$W`, the lease's folder in `$D`, and `input`
    /// in `$INPUT`.
    pub script: &'a str,
    /// One line for the script. It is sent on stdin, so that no process list shows it.
    pub input: &'a str,
}
