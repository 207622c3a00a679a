//! `sandbox`: a bubblewrap box with its own sshd, on the Gateway's machine or on a remote host.
//!
//! `worker-svc sandbox` does the work in both cases: as a child process here, or over SSH there.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use gateway_domain::environment::{Dial, Lease, Route};
use outrigger_protocol::ids::EnvironmentId;
use serde::Deserialize;
use tokio::process::Command;

use crate::{
    context::{HostScript, ProviderContext},
    contract::{Presence, Provider},
    error::Error,
    operation::Operation,
    process::{self, ProgramOutput},
    remote_host::RemoteHost,
    settings::{self, BadSetting, require, require_whole_paths},
    shell,
};

/// How long `worker-svc sandbox` may run. Removing a large tree is the slowest thing that it does.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(10);
/// Ends the name of a sandbox's folder on a remote host. Without it, the sweep of a `static-ssh`
/// profile on the same host would take the folder for one of its own leases.
const FOLDER_SUFFIX: &str = ".sandbox";
/// With less memory or fewer processes, sshd and the worker themselves would not fit.
const MIN_MEMORY_MIB: u32 = 256;
const MIN_PROCESSES: u32 = 64;
/// Keeps a copy of the worker in the sandbox's folder, so that a dial finds a relay there whichever
/// version of the worker is current.
const KEEP_RELAY: &str = r#"{ [ -x "$D/relay" ] || ln "$W" "$D/relay" || cp "$W" "$D/relay"; }"#;

/// The profile's `settings`, apart from those that name a remote host.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SandboxSettings {
    /// Paths to show in the box, read-only and at the same place. Default: none.
    #[serde(default)]
    mounts: Vec<String>,
    /// The writable memory of each process, in MiB. Default: no limit.
    memory_mib: Option<u32>,
    /// The most processes and threads in the box. Default: no limit.
    processes: Option<u32>,
    /// The path of `bwrap`. Default: found on the PATH.
    bwrap: Option<String>,
    /// The path of `sshd`. Default: found on the PATH or in `/usr/sbin`.
    sshd: Option<String>,
}

impl SandboxSettings {
    fn validate(&self) -> Result<(), BadSetting> {
        require_whole_paths("mounts", &self.mounts)?;
        require_whole_paths("bwrap", &self.bwrap)?;
        require_whole_paths("sshd", &self.sshd)?;
        require_at_least("memory_mib", self.memory_mib, MIN_MEMORY_MIB)?;
        require_at_least("processes", self.processes, MIN_PROCESSES)
    }
}

fn require_at_least(key: &str, limit: Option<u32>, least: u32) -> Result<(), BadSetting> {
    let is_enough = limit.is_none_or(|limit| limit >= least);
    require(is_enough, key, &format!("set it to {least} or more"))
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let (host_table, sandbox_table): (toml::Table, _) = settings
        .into_iter()
        .partition(|(key, _)| RemoteHost::SETTING_KEYS.contains(&key.as_str()));

    let settings: SandboxSettings = settings::parse(sandbox_table)?;
    settings.validate()?;
    let remote = if host_table.is_empty() {
        None
    } else {
        Some(RemoteHost::new(host_table)?)
    };
    Ok(Box::new(Sandbox { settings, remote }))
}

struct Sandbox {
    settings: SandboxSettings,
    /// The machine to make boxes on, or `None` for the Gateway's own.
    remote: Option<RemoteHost>,
}

/// What `worker-svc sandbox` can do to one sandbox.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum SandboxVerb {
    /// Makes the sandbox and starts it.
    Up,
    /// Starts the sandbox again if it has stopped, and prints whether it is alive or gone.
    Revive,
    /// Stops the sandbox and removes its folder.
    Down,
}

/// One run of `worker-svc sandbox`.
#[derive(Clone, Copy)]
struct SandboxCommand<'a> {
    verb: SandboxVerb,
    /// Arguments of the form `name=value`.
    options: &'a [String],
    /// One line for the command's stdin.
    input: &'a str,
    /// The sandbox's lease, if it has one yet.
    lease: Option<&'a Lease>,
}

/// The result of a [`SandboxCommand`] that succeeded.
struct SandboxAnswer {
    /// The sandbox's folder, on the machine that it runs on.
    folder: PathBuf,
    stdout: String,
}

impl Sandbox {
    /// The settings, as arguments for `worker-svc sandbox`.
    fn options(&self, context: &ProviderContext) -> Vec<String> {
        let settings = &self.settings;
        let mut options = Vec::new();
        for mount in &settings.mounts {
            options.push(format!("mount={mount}"));
        }
        if let Some(mib) = settings.memory_mib {
            options.push(format!("memory={}", u64::from(mib) << 20));
        }
        if let Some(count) = settings.processes {
            options.push(format!("processes={count}"));
        }
        if let Some(path) = &settings.bwrap {
            options.push(format!("bwrap={path}"));
        }
        if let Some(path) = &settings.sshd {
            options.push(format!("sshd={path}"));
        }

        // On the Gateway's own machine, no mount may show the Gateway's files or its keys.
        if self.remote.is_none() {
            let home_paths = [&context.home.data, &context.home.config_file];
            for path in home_paths.into_iter().chain(&context.key_files) {
                options.push(format!("private={}", path.display()));
            }
        }
        options
    }

    /// Runs a command on the operation's sandbox, wherever that is.
    async fn run(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        command: SandboxCommand<'_>,
    ) -> Result<SandboxAnswer, Error> {
        match &self.remote {
            None => run_locally(context, operation, command).await,
            Some(remote) => run_remotely(remote, context, operation, command).await,
        }
    }

    /// How to reach the sshd of the sandbox in `folder`.
    fn dial(&self, folder: &Path) -> Dial {
        let Some(remote) = &self.remote else {
            return Dial::Unix(folder.join("ssh.sock"));
        };
        let folder = shell::quote(&folder.to_string_lossy());
        Dial::Through {
            host: remote.host.clone(),
            script: format!("exec {folder}/relay relay connect {folder}/ssh.sock"),
        }
    }
}

async fn run_locally(
    context: &ProviderContext,
    operation: &Operation,
    command: SandboxCommand<'_>,
) -> Result<SandboxAnswer, Error> {
    let folder = local_boxes_folder(context).join(operation.to_string());
    let verb: &str = command.verb.into();
    let mut worker = Command::new(context.hosts.worker()?);
    worker
        .args(["sandbox", verb])
        .arg(&folder)
        .args(command.options);

    let output = process::run(&mut worker, command.input.as_bytes(), COMMAND_TIMEOUT).await?;
    let stdout = stdout_or_cause(output).map_err(Error::Failed)?;
    Ok(SandboxAnswer { folder, stdout })
}

async fn run_remotely(
    remote: &RemoteHost,
    context: &ProviderContext,
    operation: &Operation,
    command: SandboxCommand<'_>,
) -> Result<SandboxAnswer, Error> {
    let verb: &str = command.verb.into();
    let options: Vec<_> = command
        .options
        .iter()
        .map(|option| shell::quote(option))
        .collect();
    let options = options.join(" ");
    let mut script = format!(r#"printf %s "$INPUT" | "$W" sandbox {verb} "$D" {options}"#);
    if command.verb == SandboxVerb::Up {
        script = format!("{script} && {KEEP_RELAY}");
    }

    // A sandbox that exists stays where it was made, even if another place would now be chosen.
    let made_in = command.lease.and_then(|lease| lease.made_in.as_deref());
    let name = format!("{operation}{FOLDER_SUFFIX}");
    let job = HostScript {
        directory: made_in.or(remote.directory.as_deref()),
        name: &name,
        script: &script,
        input: command.input,
    };

    let (directory, stdout) = context.hosts.run_with_worker(&remote.route(), job).await?;
    let folder = Path::new(&directory).join(name);
    Ok(SandboxAnswer { folder, stdout })
}

/// The folder that holds the sandboxes on the Gateway's own machine.
fn local_boxes_folder(context: &ProviderContext) -> PathBuf {
    context.home.data.join("boxes")
}

/// What a local `worker-svc` printed, or the cause that it gave for failing.
fn stdout_or_cause(output: ProgramOutput) -> Result<String, String> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    match output.stderr.strip_prefix("worker-svc: ") {
        Some(cause) => Err(cause.into()),
        None => Err(output.failure_message()),
    }
}

#[async_trait]
impl Provider for Sandbox {
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error> {
        let mut options = self.options(context);
        options.push(format!("client-key={}", operation.client_key().public));
        // The input must be one line, and a key holds no comma.
        let host_key = operation.host_key().private.0.replace('\n', ",");
        let up = SandboxCommand {
            verb: SandboxVerb::Up,
            options: &options,
            input: &host_key,
            lease: None,
        };
        let folder = self.run(context, operation, up).await?.folder;

        // Only a local box shares a folder of sockets with the Gateway.
        let sockets = match self.remote {
            None => Some(("/run/outrigger".into(), folder.join("run"))),
            Some(_) => None,
        };
        let route = operation.route(self.dial(&folder), "box");
        Ok(Lease {
            directory: Some("/home/box/.outrigger".into()),
            made_in: folder.parent().map(|place| place.to_string_lossy().into()),
            worker: Some("/opt/outrigger/worker-svc".into()),
            sockets,
            ..Lease::new(operation.to_string(), route)
        })
    }

    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let revive = SandboxCommand {
            verb: SandboxVerb::Revive,
            options: &self.options(context),
            input: "",
            lease: Some(lease),
        };
        let answer = self.run(context, operation, revive).await?;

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
        let down = SandboxCommand {
            verb: SandboxVerb::Down,
            options: &[],
            input: "",
            lease,
        };
        self.run(context, operation, down).await?;
        Ok(())
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        if let Some(remote) = &self.remote {
            return remote.list(context, FOLDER_SUFFIX).await;
        }

        let folder = local_boxes_folder(context);
        let entries = match std::fs::read_dir(&folder) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => {
                let folder = folder.display();
                return Err(Error::Unknown(format!("cannot read {folder}: {error}")));
            }
        };
        let names = entries.flatten().map(|entry| entry.file_name());
        Ok(names
            .filter_map(|name| context.environment_of(name.to_str()?))
            .collect())
    }

    async fn preflight(&self, context: &ProviderContext) -> Result<(), Error> {
        // On a remote host a check would cost a login, and `provision` makes the same checks there
        // before it makes anything.
        if self.remote.is_some() {
            return Ok(());
        }

        let mut worker = Command::new(context.hosts.worker()?);
        worker
            .args(["sandbox", "check"])
            .args(self.options(context));
        let output = process::run(&mut worker, b"", COMMAND_TIMEOUT).await?;
        stdout_or_cause(output).map_err(Error::Refused)?;
        Ok(())
    }

    fn host(&self) -> Option<Route> {
        self.remote.as_ref().map(RemoteHost::route)
    }

    fn is_paid(&self) -> bool {
        false
    }
}
