//! `sandbox`: a bubblewrap box with its own sshd, on the Gateway's machine or on a remote host.
//!
//! `worker-svc sandbox` does the work in both cases.
//!
//! - `host` runs that command, here or there.
//! - `settings` reads the profile, and `loan` writes what the box borrows.

mod host;
mod loan;
mod settings;

use async_trait::async_trait;
use gateway_domain::environment::{Lease, Route};
use outrigger_protocol::{ids::EnvironmentId, limits::BoxLimits};

use self::{
    host::{FolderKind, SandboxAnswer, SandboxCommand, SandboxHost, Verb},
    settings::SandboxSettings,
};
use crate::{
    context::ProviderContext,
    contract::{Presence, Provider, SnapshotOutcome},
    error::Error,
    operation::Operation,
    remote_host::RemoteHost,
    settings::BadSetting,
    shell,
};

/// The workspace's path in a box that has no loan. It is the same in every box, since the files in a
/// snapshot may hold it.
const FIXED_WORKSPACE: &str = "/workspaces/project";
/// Where the Gateway's files are in a box of release 0.1.0, which does not say.
const OLD_DIRECTORY: &str = "/home/box/.outrigger";

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let (host_table, sandbox_table): (toml::Table, _) = settings
        .into_iter()
        .partition(|(key, _)| RemoteHost::SETTING_KEYS.contains(&key.as_str()));

    let settings: SandboxSettings = crate::settings::parse(sandbox_table)?;
    settings.validate()?;
    let host = if host_table.is_empty() {
        SandboxHost::Local
    } else {
        SandboxHost::Remote(RemoteHost::new(host_table)?)
    };
    Ok(Box::new(Sandbox { settings, host }))
}

struct Sandbox {
    settings: SandboxSettings,
    host: SandboxHost,
}

impl Sandbox {
    fn is_local(&self) -> bool {
        matches!(self.host, SandboxHost::Local)
    }

    /// The arguments that every `worker-svc sandbox` gets.
    fn arguments(&self, context: &ProviderContext) -> Vec<String> {
        let mut arguments = self.settings.arguments();
        // On the Gateway's own machine, no mount may show the Gateway's files or its keys.
        if self.is_local() {
            let home_paths = [&context.home.data, &context.home.config_file];
            for path in home_paths.into_iter().chain(&context.key_files) {
                arguments.push(format!("private={}", path.display()));
            }
        }
        arguments
    }

    /// The lease of a box that `up` has just answered for.
    fn lease(&self, operation: &Operation, answer: &SandboxAnswer) -> Lease {
        let SandboxAnswer { folder, stdout } = answer;
        // Only a local box shares a folder of sockets with the Gateway.
        let sockets = if self.is_local() {
            Some(("/run/outrigger".into(), folder.join("run")))
        } else {
            None
        };
        let directory = shell::values(stdout, "directory").next();
        let workspace = match &operation.loan {
            _ if directory.is_none() => None,
            Some(loan) => Some(loan.workspace.to_string_lossy().into()),
            None => Some(FIXED_WORKSPACE.into()),
        };

        let route = operation.route(self.host.dial(folder), "box");
        Lease {
            directory: Some(directory.unwrap_or(OLD_DIRECTORY).into()),
            made_in: folder.parent().map(|place| place.to_string_lossy().into()),
            worker: Some("/opt/outrigger/worker-svc".into()),
            sockets,
            workspace,
            from_snapshot: stdout.lines().any(|line| line == "from-snapshot"),
            lent_at: shell::values(stdout, "lent-at").find_map(|time| time.parse().ok()),
            limits: BoxLimits::parse(stdout),
            ..Lease::new(operation.to_string(), route)
        }
    }
}

#[async_trait]
impl Provider for Sandbox {
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error> {
        let mut arguments = self.arguments(context);
        arguments.push(format!("client-key={}", operation.client_key().public));
        // The key must be one line, and it holds no comma.
        let host_key = operation.host_key().private.0.replace('\n', ",");
        let mut input = host_key.into_bytes();
        if let Some(loan) = &operation.loan {
            arguments.push("lends=".into());
            input.push(b'\n');
            input.extend(loan::encode(loan));
        } else {
            arguments.push(format!("workspace={FIXED_WORKSPACE}"));
        }

        let name = operation.to_string();
        let up = SandboxCommand {
            snapshot: operation.snapshot.as_deref().map(|name| ("snapshot", name)),
            input: &input,
            ..SandboxCommand::new(Verb::Up, &name, &arguments)
        };
        let answer = self.host.run(context, up).await?;
        Ok(self.lease(operation, &answer))
    }

    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let name = operation.to_string();
        let arguments = self.arguments(context);
        let revive = SandboxCommand {
            made_in: lease.made_in.as_deref(),
            ..SandboxCommand::new(Verb::Revive, &name, &arguments)
        };
        let answer = self.host.run(context, revive).await?;

        match answer.stdout.lines().next() {
            Some("alive") => Ok(Presence::Alive),
            Some("gone") => Ok(Presence::Gone),
            _ => Err(Error::Unknown("the sandbox's host gave no status".into())),
        }
    }

    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let name = operation.to_string();
        let arguments = self.arguments(context);
        let down = SandboxCommand {
            made_in: lease.and_then(|lease| lease.made_in.as_deref()),
            ..SandboxCommand::new(Verb::Down, &name, &arguments)
        };
        self.host.run(context, down).await.map(drop)
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        self.host.list(context, FolderKind::Sandbox).await
    }

    fn takes_snapshots(&self) -> bool {
        true
    }

    async fn snapshot(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
        max_bytes: u64,
    ) -> Result<SnapshotOutcome, Error> {
        let name = operation.to_string();
        let mut arguments = self.arguments(context);
        arguments.push(format!("max-bytes={max_bytes}"));
        let take = SandboxCommand {
            made_in: lease.made_in.as_deref(),
            snapshot: Some(("to", &name)),
            ..SandboxCommand::new(Verb::Snapshot, &name, &arguments)
        };
        let stdout = self.host.run(context, take).await?.stdout;

        let bytes = shell::values(&stdout, "bytes").find_map(|bytes| bytes.parse().ok());
        match bytes {
            Some(bytes) => Ok(SnapshotOutcome::Taken { bytes }),
            None if stdout.lines().any(|line| line == "too-large") => Ok(SnapshotOutcome::TooLarge),
            None => Err(Error::Unknown("the sandbox's host gave no size".into())),
        }
    }

    async fn remove_snapshot(
        &self,
        context: &ProviderContext,
        name: &str,
        made_in: Option<&str>,
    ) -> Result<(), Error> {
        let remove = SandboxCommand {
            made_in,
            ..SandboxCommand::new(Verb::RemoveSnapshot, name, &[])
        };
        self.host.run(context, remove).await.map(drop)
    }

    async fn list_snapshots(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        self.host.list(context, FolderKind::Snapshot).await
    }

    async fn preflight(&self, context: &ProviderContext) -> Result<(), Error> {
        self.host.check(context, &self.arguments(context)).await
    }

    fn host(&self) -> Option<Route> {
        match &self.host {
            SandboxHost::Local => None,
            SandboxHost::Remote(remote) => Some(remote.route()),
        }
    }

    fn lends(&self) -> bool {
        self.is_local()
    }

    fn is_paid(&self) -> bool {
        false
    }
}
