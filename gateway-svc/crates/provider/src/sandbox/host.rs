//! Runs `worker-svc sandbox` on the machine that has the boxes: as a child process here, or over SSH.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use gateway_domain::environment::Dial;
use outrigger_protocol::ids::EnvironmentId;
use tokio::process::Command;

use crate::{
    context::{HostScript, ProviderContext},
    error::Error,
    process::{self, ProgramOutput},
    remote_host::RemoteHost,
    shell,
};

/// How long `worker-svc sandbox` may run. Copying or removing a large tree is the slowest thing that
/// it does.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(10);
/// Keeps a copy of the worker in the sandbox's folder, so that a dial finds a relay there whichever
/// version of the worker is current.
const KEEP_RELAY: &str = r#"{ [ -x "$D/relay" ] || ln "$W" "$D/relay" || cp "$W" "$D/relay"; }"#;

/// What `worker-svc sandbox` can do.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Verb {
    /// Makes the sandbox and starts it.
    Up,
    /// Starts the sandbox again if it has stopped, and prints whether it is alive or gone.
    Revive,
    /// Stops the sandbox and removes its folder.
    Down,
    /// Takes a snapshot of the sandbox.
    Snapshot,
    RemoveSnapshot,
}

/// What a folder on the host is for.
#[derive(Clone, Copy)]
pub enum FolderKind {
    Sandbox,
    Snapshot,
}

impl FolderKind {
    /// The folder that holds all of this kind on the Gateway's own machine.
    fn local_folder(self, context: &ProviderContext) -> PathBuf {
        context.home.data.join(match self {
            Self::Sandbox => "boxes",
            Self::Snapshot => "snapshots",
        })
    }

    /// Ends the folder's name on a remote host. Without it, the sweep of a `static-ssh` profile on
    /// the same host would take the folder for one of its own leases.
    fn suffix(self) -> &'static str {
        match self {
            Self::Sandbox => ".sandbox",
            Self::Snapshot => ".snapshot",
        }
    }
}

/// One run of `worker-svc sandbox`.
#[derive(Clone, Copy)]
pub struct SandboxCommand<'a> {
    pub verb: Verb,
    /// The operation id of the sandbox, or the name of the snapshot, that the verb acts on.
    pub name: &'a str,
    /// Where that was made, if it exists. It stays there, even if another place would now be chosen.
    pub made_in: Option<&'a str>,
    /// Arguments of the form `name=value`.
    pub arguments: &'a [String],
    /// The name of an argument that gives a snapshot's folder, and that snapshot's name.
    pub snapshot: Option<(&'a str, &'a str)>,
    /// For the command's stdin. On a remote host it must be one line.
    pub input: &'a [u8],
}

impl<'a> SandboxCommand<'a> {
    pub fn new(verb: Verb, name: &'a str, arguments: &'a [String]) -> Self {
        Self {
            verb,
            name,
            made_in: None,
            arguments,
            snapshot: None,
            input: b"",
        }
    }

    fn folder_kind(&self) -> FolderKind {
        match self.verb {
            Verb::Up | Verb::Revive | Verb::Down | Verb::Snapshot => FolderKind::Sandbox,
            Verb::RemoveSnapshot => FolderKind::Snapshot,
        }
    }
}

/// The result of a [`SandboxCommand`] that succeeded.
pub struct SandboxAnswer {
    /// The folder that the command acted on, on the machine that has it.
    pub folder: PathBuf,
    pub stdout: String,
}

/// The machine to make boxes on.
pub enum SandboxHost {
    /// The Gateway's own.
    Local,
    Remote(RemoteHost),
}

impl SandboxHost {
    pub async fn run(
        &self,
        context: &ProviderContext,
        command: SandboxCommand<'_>,
    ) -> Result<SandboxAnswer, Error> {
        match self {
            Self::Local => run_locally(context, command).await,
            Self::Remote(remote) => run_remotely(remote, context, command).await,
        }
    }

    /// Checks that the machine can run a sandbox.
    pub async fn check(
        &self,
        context: &ProviderContext,
        arguments: &[String],
    ) -> Result<(), Error> {
        // On a remote host a check would cost a login, and `up` makes the same checks there before
        // it makes anything.
        if let Self::Local = self {
            let mut worker = Command::new(context.hosts.worker()?);
            worker.args(["sandbox", "check"]).args(arguments);
            let output = process::run(&mut worker, b"", COMMAND_TIMEOUT).await?;
            stdout_or_cause(output).map_err(Error::Refused)?;
        }
        Ok(())
    }

    /// The environments for which this Gateway has a folder of this kind.
    pub async fn list(
        &self,
        context: &ProviderContext,
        kind: FolderKind,
    ) -> Result<Vec<EnvironmentId>, Error> {
        if let Self::Remote(remote) = self {
            return remote.list(context, kind.suffix()).await;
        }

        let folder = kind.local_folder(context);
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

    /// How to reach the sshd of the sandbox in `folder`.
    pub fn dial(&self, folder: &Path) -> Dial {
        let Self::Remote(remote) = self else {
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
    command: SandboxCommand<'_>,
) -> Result<SandboxAnswer, Error> {
    let folder = command
        .folder_kind()
        .local_folder(context)
        .join(command.name);
    let verb: &str = command.verb.into();
    let mut worker = Command::new(context.hosts.worker()?);
    worker
        .args(["sandbox", verb])
        .arg(&folder)
        .args(command.arguments)
        .arg(path_argument("layers", &context.home.data.join("layers")));
    if let Some((argument, name)) = command.snapshot {
        let snapshot = FolderKind::Snapshot.local_folder(context).join(name);
        worker.arg(path_argument(argument, &snapshot));
    }

    let output = process::run(&mut worker, command.input, COMMAND_TIMEOUT).await?;
    let stdout = stdout_or_cause(output).map_err(Error::Failed)?;
    Ok(SandboxAnswer { folder, stdout })
}

async fn run_remotely(
    remote: &RemoteHost,
    context: &ProviderContext,
    command: SandboxCommand<'_>,
) -> Result<SandboxAnswer, Error> {
    let verb: &str = command.verb.into();
    let mut words: Vec<_> = command
        .arguments
        .iter()
        .map(|it| shell::quote(it))
        .collect();
    if let Some((argument, name)) = command.snapshot {
        // A snapshot lies beside the sandboxes.
        let name = shell::quote(&format!("{name}{}", FolderKind::Snapshot.suffix()));
        words.push(format!(r#"{argument}="${{D%/*}}"/{name}"#));
    }
    let words = words.join(" ");
    let mut script = format!(r#"printf %s "$INPUT" | "$W" sandbox {verb} "$D" {words}"#);
    if command.verb == Verb::Up {
        script = format!("{script} && {KEEP_RELAY}");
    }

    let name = format!("{}{}", command.name, command.folder_kind().suffix());
    let job = HostScript {
        directory: command.made_in.or(remote.directory.as_deref()),
        name: &name,
        script: &script,
        input: &String::from_utf8_lossy(command.input),
    };

    let (directory, stdout) = context.hosts.run_with_worker(&remote.route(), job).await?;
    let folder = Path::new(&directory).join(name);
    Ok(SandboxAnswer { folder, stdout })
}

fn path_argument(name: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(format!("{name}="));
    argument.push(path);
    argument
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
