//! The first connection: greeting the worker, handing it a session, and carrying its calls back to ingress.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream, stream::BoxStream};
use outrigger_protocol::{
    delimited,
    ids::{SessionId, random_bytes},
    worker::{Handover, Hello},
};
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Duplex, Environment, Error,
    link::{Link, Site},
};
use gateway_provider::shell;
use gateway_ssh::{Connection, Exec, Incoming};
use gateway_support::failpoint;

/// Connections from one box at once: its calls, its egress and a few of an operator's. Further ones wait.
const MAX_CONNECTIONS: usize = 16;
/// How long a worker has to hear why its stream ended. One that is well hangs up as soon as it has.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What to do with a worker that is already running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    Keep,
    Replace,
}

/// A worker that has said who it is, and waits for its session.
pub struct Greeting {
    pub hello: Hello,
    pub bundle_hash: String,
    pub runtime: String,
    environment: Arc<Environment>,
    site: Arc<Site>,
    connection: Arc<Connection>,
    socket: String,
    /// `None` where the server refuses to forward.
    forwarded: Option<Incoming>,
    /// The lock only makes a greeting shareable between threads.
    run: Mutex<Exec>,
}

/// Dropping it closes the connection, and ends the calls on it.
pub struct Tunnel {
    connection: Arc<Connection>,
    /// How many connections the box has open through it.
    open: watch::Receiver<usize>,
    _serving: AbortOnDropHandle<()>,
}

impl Environment {
    /// Reaches the box's worker, starting one if need be, over a connection with a fresh tunnel.
    pub async fn greet_worker(&self, worker: Worker) -> Result<Greeting, Error> {
        self.noting(self.greet(worker)).await
    }

    async fn greet(&self, worker: Worker) -> Result<Greeting, Error> {
        let link = self.link()?;
        let connection = link.take_first().await?;
        let site = link.site(&connection).await?;
        // A new name needs no old socket removed first, so the request to forward does not wait for the command.
        let name = hex::encode(random_bytes::<4>());
        let socket = format!("{}/{name}", site.sockets);
        let folder = shell::quote(&site.sockets);
        let tidy = format!(
            r#"[ -d {folder} ] || exit 127; for s in {folder}/*; do [ ! -S "$s" ] || [ "${{s##*/}}" = {name} ] || rm -f "$s"; done"#
        );
        let replace = if worker == Worker::Replace {
            " --replace"
        } else {
            ""
        };
        let script = site.script(&tidy, &format!(r#"run --state "$D/state"{replace}"#));
        failpoint!("environment.greet.before");
        let forward = async { connection.forward(&socket).await.map_err(Error::Ssh) };
        let (forwarded, mut run) = tokio::try_join!(forward, link.exec_on(&connection, &script))?;
        let hello = in_time(link, &connection, delimited::read(&mut run)).await?;
        let hello = hello.map_err(|error| Error::Ssh(run.explain(error)))?;
        failpoint!("environment.greet.after");
        let bundle_hash = site.hash.clone();
        let runtime = site.runtime.clone();
        let environment = self.shared();
        Ok(Greeting {
            hello,
            bundle_hash,
            runtime,
            environment,
            site,
            connection,
            socket,
            forwarded,
            run: run.into(),
        })
    }
}

/// Waits for the worker. If it takes too long, the connection's own answer tells which of the two is silent.
async fn in_time<T>(
    link: &Link,
    connection: &Connection,
    answer: impl Future<Output = T>,
) -> Result<T, Error> {
    match tokio::time::timeout(link.access.dialer.patience(), answer).await {
        Ok(answer) => Ok(answer),
        Err(_) => Err(connection
            .ping()
            .await
            .map_or_else(Error::Ssh, |()| Error::WorkerSilent)),
    }
}

impl Greeting {
    /// Whether the profile lists hosts for either phase.
    pub fn egress(&self) -> bool {
        !self.environment.made_from().egress.is_empty()
    }

    /// Opens the tunnel and gives the worker its credential, on stdin.
    pub async fn hand_over(
        self,
        session: SessionId,
        credential: &str,
        working_directory: &Path,
    ) -> Result<Tunnel, Error> {
        let handover = Handover {
            session_id: session.to_string(),
            credential: credential.into(),
            tunnel_socket: self.socket.clone(),
            workspace_root: format!("{}/workspace", self.site.folder).into(),
            working_directory: working_directory.as_os_str().as_bytes().to_vec().into(),
            path_entries: self.environment.path_entries(&self.site),
            egress: self.egress(),
        };
        let Self {
            environment,
            site,
            connection,
            socket,
            forwarded,
            run,
            ..
        } = self;
        let open = async {
            let incoming = match forwarded {
                Some(mut incoming) => stream::poll_fn(move |cx| incoming.poll_recv(cx))
                    .map(Ok)
                    .boxed(),
                None => {
                    Relay::open(environment.clone(), connection.clone(), &site, &socket).await?
                }
            };
            let (count, open) = watch::channel(0);
            let serving = tokio::spawn(serve(
                environment.clone(),
                connection.clone(),
                incoming,
                count,
            ));
            let tunnel = Tunnel {
                connection,
                open,
                _serving: AbortOnDropHandle::new(serving),
            };
            environment.set_tunnel_socket(socket);
            failpoint!("environment.handover.before");
            let mut run = run.into_inner();
            let message = prost::Message::encode_length_delimited_to_vec(&handover);
            in_time(
                environment.link()?,
                &tunnel.connection,
                run.finish(&message),
            )
            .await?
            .map_err(Error::Ssh)?;
            failpoint!("environment.handover.after");
            Ok(tunnel)
        };
        environment.noting(open).await
    }
}

impl Tunnel {
    /// Waits for the tunnel to end, and says why it did.
    pub async fn closed(&self) -> String {
        self.connection.closed().await.to_string()
    }

    /// Waits a moment for the box to hang up first, since closing drops whatever has yet to reach it.
    pub async fn linger(&self) {
        tokio::time::timeout(LAST_WORDS, self.open.clone().wait_for(|&open| open == 0))
            .await
            .ok();
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.connection.close("the Gateway closed the tunnel");
    }
}

type Connections = BoxStream<'static, Result<Box<dyn Duplex>, Error>>;

async fn serve(
    environment: Arc<Environment>,
    connection: Arc<Connection>,
    mut incoming: Connections,
    count: watch::Sender<usize>,
) {
    let mut served = JoinSet::new();
    loop {
        count.send_replace(served.len());
        tokio::select! {
            _ = connection.closed() => return,
            Some(_) = served.join_next() => {}
            next = incoming.next(), if served.len() < MAX_CONNECTIONS => match next {
                Some(Ok(stream)) => drop(served.spawn(environment.accept(stream))),
                Some(Err(error)) => return connection.close(&gateway_text::chain(&error)),
                None => return connection.close("forwarding ended"),
            },
        }
    }
}

/// Stands in for forwarding: one `worker-svc relay` always waits on the socket, and becomes the next connection.
struct Relay {
    environment: Arc<Environment>,
    connection: Arc<Connection>,
    script: String,
}

impl Relay {
    async fn open(
        environment: Arc<Environment>,
        connection: Arc<Connection>,
        site: &Site,
        socket: &str,
    ) -> Result<Connections, Error> {
        let relay = Self {
            environment,
            connection,
            script: site.script("", &format!("relay listen {}", shell::quote(socket))),
        };
        let listening = relay.listen().await?;
        let connections =
            stream::try_unfold((relay, Some(listening)), |(relay, listening)| async move {
                let mut exec = match listening {
                    Some(exec) => exec,
                    None => relay.listen().await?,
                };
                signal(&mut exec).await.map_err(Error::Ssh)?;
                Ok(Some((Box::new(exec) as Box<dyn Duplex>, (relay, None))))
            });
        Ok(connections.boxed())
    }

    async fn listen(&self) -> Result<Exec, Error> {
        let link = self.environment.link()?;
        let mut exec = link.exec_on(&self.connection, &self.script).await?;
        in_time(link, &self.connection, signal(&mut exec))
            .await?
            .map_err(Error::Ssh)?;
        Ok(exec)
    }
}

async fn signal(exec: &mut Exec) -> Result<(), gateway_ssh::Error> {
    exec.read_u8()
        .await
        .map(drop)
        .map_err(|error| exec.explain(error))
}
