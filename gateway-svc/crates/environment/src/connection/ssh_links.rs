//! The two SSH connections to one box.
//!
//! The *tunnel connection* is handed to each tunnel in turn, and is closed with it. The *command
//! connection* carries workspace transfers and every other command, so that none of them can delay
//! the worker's calls.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::try_join;
use gateway_domain::environment::Lease;
use gateway_provider::{HostScript, shell};
use gateway_ssh::{Exec, SshConnection};
use gateway_support::failpoint;
use outrigger_protocol::reconnect::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{layout::BoxLayout, probe::HygieneFinding, worker_command::WorkerCommand};
use crate::{
    Error,
    access::{self, MachineAccess, install},
    open_connections::OpenConnections,
};

/// What a folder's path may take of the 107 bytes of a socket address, leaving room for the
/// socket's name.
const MAX_SOCKET_FOLDER_BYTES: usize = 90;
const MAX_SHOWN_PATH_CHARS: usize = 200;
/// How long a new box has to start answering.
const BOOT_TIME: Duration = Duration::from_mins(3);
const FIRST_BOOT_WAIT: Duration = Duration::from_millis(50);
const LONGEST_BOOT_WAIT: Duration = Duration::from_secs(2);

/// The connections to a leased box, and what is known of its layout.
pub(crate) struct SshLinks {
    access: Arc<MachineAccess>,
    open: Arc<OpenConnections>,
    lease: Lease,
    /// The name of the box's folder, which is the operation's id.
    folder_name: String,
    /// A connection that is dialled already, for the next tunnel to take.
    spare_tunnel_connection: Mutex<Option<Arc<SshConnection>>>,
    /// Locked while it is dialled, so that callers share one connection.
    command_connection: tokio::sync::Mutex<Option<Arc<SshConnection>>>,
    /// `None` until this process has looked at the box, and again after a command has failed.
    layout: Mutex<Option<Arc<BoxLayout>>>,
}

/// What an installation does if the box's folder is missing.
#[derive(Clone, Copy, PartialEq)]
enum MissingFolder {
    /// The box is new, so make the folder.
    Create,
    /// The box has been used, so its work is gone.
    Fail,
}

impl SshLinks {
    pub fn new(
        access: Arc<MachineAccess>,
        open: Arc<OpenConnections>,
        lease: Lease,
        folder_name: String,
    ) -> Self {
        Self {
            access,
            open,
            lease,
            folder_name,
            spare_tunnel_connection: Mutex::new(None),
            command_connection: tokio::sync::Mutex::new(None),
            layout: Mutex::new(None),
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Installs the worker on a new box, giving the box time to boot.
    ///
    /// Each time that the box does not answer, `on_silence` is told why.
    pub async fn bootstrap<F: Future<Output = ()>>(
        &self,
        on_silence: impl Fn(String) -> F,
    ) -> Result<Arc<BoxLayout>, Error> {
        let deadline = Instant::now() + BOOT_TIME;
        let mut backoff = Backoff::new(FIRST_BOOT_WAIT, LONGEST_BOOT_WAIT);
        loop {
            match self.try_bootstrap().await {
                Err(Error::Ssh(error)) if error.is_link_failure() && Instant::now() < deadline => {
                    on_silence(gateway_text::chain(&error)).await;
                }
                result => return result,
            }
            backoff.wait().await;
        }
    }

    /// Dials both connections at once, and installs over the one that the first tunnel will take.
    async fn try_bootstrap(&self) -> Result<Arc<BoxLayout>, Error> {
        let install = async {
            let connection = self.take_tunnel_connection().await?;
            let layout = self.install(&connection, MissingFolder::Create).await?;
            *self.spare_tunnel_connection.lock() = Some(connection);
            Ok(layout)
        };
        // Provisioning may have left a connection with the dialer, and the first to dial gets it.
        // The installation goes first, because it has more to do.
        let (layout, _) = try_join(install, self.command_connection()).await?;
        Ok(layout)
    }

    /// Has both connections ready for the next session, and gives one to watch for a break.
    pub async fn connect_both(&self) -> Result<Arc<SshConnection>, Error> {
        let (for_tunnel, for_commands) =
            try_join(self.take_tunnel_connection(), self.command_connection()).await?;
        *self.spare_tunnel_connection.lock() = Some(for_tunnel);
        Ok(for_commands)
    }

    /// A connection that nobody else uses: the spare one if it is still open, or else a new one.
    pub async fn take_tunnel_connection(&self) -> Result<Arc<SshConnection>, Error> {
        let spare = self.spare_tunnel_connection.lock().take();
        match spare {
            Some(connection) if !connection.is_closed() => Ok(connection),
            _ => self.dial().await,
        }
    }

    pub async fn command_connection(&self) -> Result<Arc<SshConnection>, Error> {
        let mut current = self.command_connection.lock().await;
        match &*current {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(current.insert(self.dial().await?).clone()),
        }
    }

    pub async fn exec_on(
        &self,
        connection: &Arc<SshConnection>,
        script: &str,
    ) -> Result<Exec, Error> {
        let dialer = &self.access.dialer;
        let started = dialer.exec(&self.lease.route, connection, script).await;
        let exec = started.map_err(Error::Ssh)?;
        // The dialer may have opened a further connection for the command.
        self.open.track(exec.connection());
        Ok(exec)
    }

    /// Starts the worker's program on the command connection.
    pub async fn start_worker(&self, command: WorkerCommand<'_>) -> Result<Exec, Error> {
        let connection = self.command_connection().await?;
        let layout = self.layout_over(&connection).await?;
        self.exec_on(&connection, &command.script(&layout)).await
    }

    /// Runs the worker's program to its end, and gives its stdout.
    pub async fn run_worker(&self, command: WorkerCommand<'_>) -> Result<String, Error> {
        let exec = self.start_worker(command).await?;
        access::read_output(exec).await.map_err(Error::Ssh)
    }

    /// Waits for the worker's answer. If none comes in time, a ping over `connection` tells whether
    /// the worker or the whole box is silent.
    pub async fn await_worker<T>(
        &self,
        connection: &SshConnection,
        answer: impl Future<Output = T>,
    ) -> Result<T, Error> {
        if let Ok(answer) = timeout(self.access.dialer.silence_timeout(), answer).await {
            return Ok(answer);
        }
        connection.ping().await.map_err(Error::Ssh)?;
        Err(Error::WorkerSilent)
    }

    /// Like [`Self::layout_over`] the command connection.
    pub async fn layout(&self) -> Result<Arc<BoxLayout>, Error> {
        let connection = self.command_connection().await?;
        self.layout_over(&connection).await
    }

    /// The box's layout. If it is not known, this looks at the box again, which also brings the
    /// worker's program there up to date.
    pub async fn layout_over(
        &self,
        connection: &Arc<SshConnection>,
    ) -> Result<Arc<BoxLayout>, Error> {
        let known = self.layout.lock().clone();
        match known {
            Some(layout) => Ok(layout),
            None => self.install(connection, MissingFolder::Fail).await,
        }
    }

    pub fn forget_layout(&self) {
        *self.layout.lock() = None;
    }

    /// Where a socket on the box shows on the Gateway's machine, if the two share its folder.
    pub fn socket_on_gateway(&self, socket_on_box: &str) -> Option<PathBuf> {
        let (_, shared_folder) = self.lease.sockets.as_ref()?;
        let (_, name) = socket_on_box.rsplit_once('/')?;
        Some(shared_folder.join(name))
    }

    async fn dial(&self) -> Result<Arc<SshConnection>, Error> {
        failpoint!("environment.dial.before");
        let dialled = self.access.dialer.connect(&self.lease.route).await;
        let connection = dialled.map_err(Error::Ssh)?;
        failpoint!("environment.dial.after");
        self.open.track(&connection);
        Ok(connection)
    }

    /// Makes sure that the box has the worker's program and its folders, and notes where they are.
    async fn install(
        &self,
        connection: &Arc<SshConnection>,
        missing: MissingFolder,
    ) -> Result<Arc<BoxLayout>, Error> {
        let script = self.install_script(missing).await?;

        failpoint!("environment.bootstrap.before");
        let mut exec = self.exec_on(connection, &script).await?;
        let installed = install::follow(&self.access.bundles, &mut exec, "").await?;
        let output = access::read_output(exec).await.map_err(Error::Ssh)?;
        failpoint!("environment.bootstrap.after");

        if let Some(folder) = first_value(&output, "gone") {
            let folder = gateway_text::one_line(&folder, MAX_SHOWN_PATH_CHARS);
            return Err(Error::FolderGone(folder));
        }
        let folder = format!("{}/{}", installed.base_folder, self.folder_name);
        let workspace = self.lease.workspace.clone();
        let layout = Arc::new(BoxLayout {
            runtime: installed.runtime,
            bundle_hash: installed.bundle_hash,
            worker_path: installed.worker_path,
            workspace: workspace.unwrap_or_else(|| format!("{folder}/workspace")),
            folder,
            socket_folder: first_value(&output, "sockets").unwrap_or_default(),
            home: first_value(&output, "home").unwrap_or_default(),
            findings: HygieneFinding::all_in(&output),
        });
        *self.layout.lock() = Some(layout.clone());
        Ok(layout)
    }

    async fn install_script(&self, missing: MissingFolder) -> Result<String, Error> {
        const CHECK_DISK: &str = concat!(
            r#"[ -x "${1%/*}/" ] || "#,
            r#"{ echo "failed=${1%/*} is missing; is its disk mounted?"; exit; }"#,
        );

        let make_folders = self.folder_script(missing);
        let job = HostScript {
            directory: self.lease.directory.as_deref(),
            name: &self.folder_name,
            script: &make_folders,
            input: "",
        };
        let bundles = self.access.bundles.all().await?;
        let script = install::script(bundles, job, self.lease.worker.as_deref());

        if missing == MissingFolder::Fail && job.directory.is_some() {
            // If the configured folder's disk is only unmounted, installing would make the folder
            // anew, find no lease in it, and have the box condemned.
            let places = shell::places(job.directory);
            return Ok(format!("{places}{CHECK_DISK}\n{script}"));
        }
        Ok(script)
    }

    /// The script that follows `install.sh`: it makes the box's folders and reports on them.
    fn folder_script(&self, missing: MissingFolder) -> String {
        let check = match missing {
            MissingFolder::Create => "",
            MissingFolder::Fail => r#"[ -d "$D" ] || { echo "gone=$D"; exit; }"#,
        };
        let sockets = match &self.lease.sockets {
            Some((on_box, _)) => shell::quote(on_box),
            None => r#""$D/run""#.into(),
        };
        format!(
            r#"{check}
LC_ALL=C; S={sockets}; [ ${{#S}} -le {MAX_SOCKET_FOLDER_BYTES} ] || S=/tmp/outrigger-$NAME
mkdir -p -m 700 "$D" "$D/workspace" "$S" && ln -sf "$W" "$D/worker" || exit
[ -O "$S" ] && [ ! -L "$S" ] || {{ echo "$S belongs to another account" >&2; exit 1; }}
printf 'sockets=%s\n%s\n' "$S" "$LOOK""#
        )
    }
}

/// The value of the first line `key=value` in a script's output.
fn first_value(output: &str, key: &str) -> Option<String> {
    shell::values(output, key).next().map(str::to_owned)
}
