//! The tunnel: greeting the worker, handing it a session, and carrying its calls back to ingress.
//!
//! 1. [`Greeting::exchange`] has the box forward a new socket, and reads the worker's `Hello`.
//! 2. The caller records who the worker is, and mints a credential for it.
//! 3. [`Greeting::hand_over`] starts serving the socket, and gives the worker the credential.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream};
use gateway_ssh::{Duplex, Exec, Incoming, SshConnection};
use gateway_support::failpoint;
use outrigger_protocol::{
    delimited,
    ids::{EnvironmentId, SessionId, random_bytes},
    worker::{Handover, Hello},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    BoxConnection,
    layout::BoxLayout,
    relay::{Relay, TunnelStreams},
    worker_command::{OnExistingWorker, WorkerCommand},
};
use crate::Error;

/// Connections from one box that are served at once: its calls, its egress and a few of an
/// operator's. Further ones wait.
const MAX_STREAMS: usize = 16;
/// How long a worker has to read why its stream ended. A healthy one then hangs up at once.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// Serves one connection that came through a box's tunnel, until it closes.
pub type ServeTunnel =
    Arc<dyn Fn(EnvironmentId, Box<dyn Duplex>) -> BoxFuture<'static, ()> + Send + Sync>;

/// A worker that has said who it is, and waits for its session.
pub struct Greeting {
    /// What the worker said.
    pub hello: Hello,
    box_connection: Arc<BoxConnection>,
    layout: Arc<BoxLayout>,
    ssh: Arc<SshConnection>,
    /// The path on the box of the tunnel's socket.
    socket: String,
    /// `None` if the server refuses to forward.
    forwarded: Option<Incoming>,
    /// The running `worker-svc run`. The lock only makes a greeting shareable between threads.
    run: Mutex<Exec>,
}

/// An open tunnel. Dropping it closes its SSH connection, and ends the calls on it.
pub struct Tunnel {
    ssh: Arc<SshConnection>,
    /// How many connections the box has open through the tunnel.
    open_streams: watch::Receiver<usize>,
    _serving: AbortOnDropHandle<()>,
}

impl Greeting {
    pub(super) async fn exchange(
        box_connection: &Arc<BoxConnection>,
        existing: OnExistingWorker,
    ) -> Result<Self, Error> {
        let links = box_connection.links()?;
        let ssh = links.take_tunnel_connection().await?;
        let layout = links.layout_over(&ssh).await?;

        // The socket gets a new name each time. Reusing one would need the old socket removed
        // first, and the request to forward could not be sent together with the command.
        let socket_name = hex::encode(random_bytes::<4>());
        let socket = format!("{}/{socket_name}", layout.socket_folder);
        let command = WorkerCommand::Run {
            existing,
            socket_name: &socket_name,
        };
        let script = command.script(&layout);

        failpoint!("environment.greet.before");
        let forward = async { ssh.forward(&socket).await.map_err(Error::Ssh) };
        let (forwarded, mut run) = tokio::try_join!(forward, links.exec_on(&ssh, &script))?;
        let hello = links.await_worker(&ssh, delimited::read(&mut run)).await?;
        let hello = hello.map_err(|error| Error::Ssh(run.explain(error)))?;
        failpoint!("environment.greet.after");

        Ok(Self {
            hello,
            box_connection: box_connection.clone(),
            layout,
            ssh,
            socket,
            forwarded,
            run: Mutex::new(run),
        })
    }

    /// The hash of the worker's program that the Gateway put on the box.
    pub fn bundle_hash(&self) -> &str {
        &self.layout.bundle_hash
    }

    /// The box's system, as in `linux-x86_64`.
    pub fn runtime(&self) -> &str {
        &self.layout.runtime
    }

    /// Whether the box's profile lists egress hosts, for set-up or for the agent.
    pub fn has_egress(&self) -> bool {
        !self.box_connection.origin.profile().egress.is_empty()
    }

    /// Opens the tunnel, with `serve` answering on it, and gives the worker its session.
    ///
    /// The credential goes on the worker's stdin, so that no process list shows it.
    pub async fn hand_over(
        self,
        session: SessionId,
        credential: &str,
        working_directory: &Path,
        serve: ServeTunnel,
    ) -> Result<Tunnel, Error> {
        let box_connection = self.box_connection.clone();
        let handover = Handover {
            secrets: (*box_connection.agent_secrets().await?).clone(),
            session_id: session.to_string(),
            credential: credential.into(),
            tunnel_socket: self.socket.clone(),
            workspace_root: self.layout.workspace.clone().into(),
            working_directory: working_directory.as_os_str().as_bytes().to_vec().into(),
            path_entries: self.layout.path_entries(&box_connection.origin),
            variables: box_connection.origin.variables().into_iter().collect(),
            egress: self.has_egress(),
            setup_hosts: box_connection.origin.profile().egress.setup.clone(),
            agent_hosts: box_connection.origin.profile().egress.agent.clone(),
        };
        box_connection
            .with_failure_handling(self.open_tunnel(handover, serve))
            .await
    }

    async fn open_tunnel(
        mut self,
        handover: Handover,
        serve: ServeTunnel,
    ) -> Result<Tunnel, Error> {
        let streams = self.incoming_streams().await?;
        let environment = self.box_connection.record.id();
        let tunnel = Tunnel::start(environment, self.ssh.clone(), streams, serve);
        *self.box_connection.tunnel_socket.lock() = Some(self.socket);

        failpoint!("environment.handover.before");
        let mut run = self.run.into_inner();
        let message = handover.encode_length_delimited_to_vec();
        let links = self.box_connection.links()?;
        let handed_over = links.await_worker(&self.ssh, run.finish(&message)).await?;
        handed_over.map_err(Error::Ssh)?;
        failpoint!("environment.handover.after");
        Ok(tunnel)
    }

    /// The connections to the tunnel's socket: forwarded by the server, or else relayed.
    async fn incoming_streams(&mut self) -> Result<TunnelStreams, Error> {
        if let Some(mut forwarded) = self.forwarded.take() {
            let streams = stream::poll_fn(move |context| forwarded.poll_recv(context));
            return Ok(streams.map(Ok).boxed());
        }
        let socket = &self.socket;
        let script = WorkerCommand::Relay { socket }.script(&self.layout);
        Relay::open(self.box_connection.clone(), self.ssh.clone(), script).await
    }
}

impl Tunnel {
    fn start(
        environment: EnvironmentId,
        ssh: Arc<SshConnection>,
        streams: TunnelStreams,
        serve: ServeTunnel,
    ) -> Self {
        let (count, open_streams) = watch::channel(0);
        let serving = serve_streams(environment, ssh.clone(), streams, serve, count);
        Self {
            ssh,
            open_streams,
            _serving: AbortOnDropHandle::new(tokio::spawn(serving)),
        }
    }

    /// Waits for the tunnel to end, and says why it did.
    pub async fn closed(&self) -> String {
        self.ssh.closed().await.to_string()
    }

    /// Waits a moment for the box to hang up first, since closing the tunnel drops whatever has yet
    /// to reach the box.
    pub async fn linger(&self) {
        let mut open_streams = self.open_streams.clone();
        let hung_up = open_streams.wait_for(|&count| count == 0);
        timeout(LINGER_TIME, hung_up).await.ok();
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.ssh.close("the Gateway closed the tunnel");
    }
}

/// Serves each of `streams` on a task of its own, and keeps `count` at the number being served.
async fn serve_streams(
    environment: EnvironmentId,
    ssh: Arc<SshConnection>,
    mut streams: TunnelStreams,
    serve: ServeTunnel,
    count: watch::Sender<usize>,
) {
    let mut served = JoinSet::new();
    loop {
        count.send_replace(served.len());
        tokio::select! {
            _ = ssh.closed() => return,
            Some(_) = served.join_next() => {}
            next = streams.next(), if served.len() < MAX_STREAMS => match next {
                Some(Ok(stream)) => {
                    served.spawn(serve(environment, stream));
                }
                Some(Err(error)) => return ssh.close(&gateway_text::chain(&error)),
                None => return ssh.close("forwarding ended"),
            },
        }
    }
}
