//! Reaching one box: its SSH connections, the tunnel to its worker, and the commands run on it.
//!
//! - `ssh_links` dials the box's two connections, and installs the worker's program over them.
//! - `tunnel` greets the worker, hands it a session, and carries its calls back to ingress.
//! - `relay` stands in for forwarding, on a server that refuses it.
//! - `shell_command` runs the set-up command or a check, and follows its output.
//! - `worker_command` builds every command line that the Gateway gives the worker's program.
//! - `layout` says where things are on the box, and `probe` reads what a probe found there.

mod layout;
mod probe;
mod relay;
mod shell_command;
mod ssh_links;
mod tunnel;
mod worker_command;

use std::sync::{Arc, OnceLock};

use gateway_support::failpoint;
use outrigger_protocol::transport::{self, Channel};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::{
    layout::BoxLayout,
    probe::{HygieneFinding, ProbeTarget},
    shell_command::ShellCommand,
    ssh_links::SshLinks,
    worker_command::{CommandPurpose, WorkerCommand},
};
pub use self::{
    shell_command::CommandResult,
    tunnel::{Greeting, ServeTunnel, Tunnel},
    worker_command::OnExistingWorker,
};
use crate::{
    Error,
    access::MachineAccess,
    open_connections::OpenConnections,
    origin::Origin,
    record::RecordHandle,
    secrets::{BoxSecrets, SecretValues},
};

/// The Gateway's way to one box. It dials when it is first used, and again after a break.
pub struct BoxConnection {
    record: Arc<RecordHandle>,
    origin: Arc<Origin>,
    access: Arc<MachineAccess>,
    open: Arc<OpenConnections>,
    /// The name of the box's folder.
    folder_name: String,
    secrets: BoxSecrets,
    /// Made on first use, because the box has no address until it is leased.
    links: OnceLock<SshLinks>,
    /// The path on the box of the newest tunnel's socket.
    tunnel_socket: Mutex<Option<String>>,
    /// Notified when there is reason to ask the provider whether the box still exists.
    inspect_requested: Notify,
}

impl BoxConnection {
    pub(crate) fn new(
        record: Arc<RecordHandle>,
        origin: Arc<Origin>,
        access: Arc<MachineAccess>,
        open: Arc<OpenConnections>,
        folder_name: String,
        secrets: BoxSecrets,
    ) -> Self {
        Self {
            record,
            origin,
            access,
            open,
            folder_name,
            secrets,
            links: OnceLock::new(),
            tunnel_socket: Mutex::new(None),
            inspect_requested: Notify::new(),
        }
    }

    /// Reaches the box's worker, starting one if need be, over a connection with a fresh tunnel.
    pub async fn greet_worker(
        self: &Arc<Self>,
        existing: OnExistingWorker,
    ) -> Result<Greeting, Error> {
        self.with_failure_handling(Greeting::exchange(self, existing))
            .await
    }

    /// A channel to the box's workspace server. The server stays while the box is warm, so that it
    /// need not read the same files again.
    pub async fn workspace(&self) -> Result<Channel, Error> {
        if let Some(channel) = self.open.workspace() {
            return Ok(channel);
        }

        failpoint!("environment.workspace.before");
        let start = async { self.links()?.start_worker(WorkerCommand::Workspace).await };
        let stream = self.with_failure_handling(start).await?;
        let server = stream.server().to_owned();
        let channel = transport::dial_bulk(stream).await.map_err(|status| {
            let why = status.message().into();
            Error::Ssh(gateway_ssh::Error::Broken { server, why })
        })?;
        failpoint!("environment.workspace.after");

        self.open.keep_workspace(channel.clone());
        Ok(channel)
    }

    /// The values of the secrets that the agent's commands get, by name.
    pub async fn agent_secrets(&self) -> Result<Arc<SecretValues>, Error> {
        self.secrets.for_agent(self.origin.profile()).await
    }

    /// Has the next call of [`Self::workspace`] start a new server.
    pub fn forget_workspace(&self) {
        self.open.forget_workspace();
    }

    /// Closes every connection, so that the next call dials afresh.
    pub fn disconnect(&self) {
        self.open.close_all();
    }

    /// The box's SSH links. Fails while the box has no lease, and once it is condemned.
    pub(crate) fn links(&self) -> Result<&SshLinks, Error> {
        let record = self.record.get();
        if record.state.is_condemned() {
            return Err(self.lost(record.cause.as_deref().unwrap_or("it was released")));
        }
        let Some(lease) = &record.lease else {
            return Err(self.lost("it has not been leased yet"));
        };
        Ok(self.links.get_or_init(|| {
            SshLinks::new(
                self.access.clone(),
                self.open.clone(),
                lease.clone(),
                self.folder_name.clone(),
            )
        }))
    }

    /// Awaits a call to the box, and acts on its failure.
    ///
    /// A failure that can never pass condemns the box. One that might mean that the box is gone has
    /// the reconciler ask the provider.
    pub(crate) async fn with_failure_handling<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let error = match call.await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };

        // A command that failed may mean that the Gateway's files on the box have been disturbed.
        if let Error::Ssh(gateway_ssh::Error::Command { .. }) = error
            && let Some(links) = self.links.get()
        {
            links.forget_layout();
        }
        match &error {
            Error::FolderGone(_) | Error::Hygiene(_) | Error::Setup(_) => {
                self.record.condemn(gateway_text::chain(&error)).await?;
            }
            Error::Ssh(_) | Error::Install { .. } => self.request_inspection(),
            _ => {}
        }
        Err(error)
    }

    /// Asks the reconciler to find out from the provider whether the box still exists.
    pub(crate) fn request_inspection(&self) {
        self.inspect_requested.notify_one();
    }

    /// Waits for [`Self::request_inspection`]. A request made since the last wait counts.
    pub(crate) async fn inspection_requested(&self) {
        self.inspect_requested.notified().await;
    }

    pub(crate) fn tunnel_socket(&self) -> Option<String> {
        self.tunnel_socket.lock().clone()
    }

    fn lost(&self, why: &str) -> Error {
        Error::Lost {
            id: self.record.id(),
            why: why.into(),
        }
    }
}
