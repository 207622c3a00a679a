//! The control API's listener: an owner-only Unix socket, with reflection and health.

mod services;

use std::{
    fs, io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use outrigger_protocol::transport;
use tokio::{net::UnixListener, sync::Notify, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Status, service::Routes};
use tower::ServiceExt;

use gateway_ops::Ops;
use gateway_support::task;

/// Operator connections at once. Further ones wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// How long to wait when a connection cannot be accepted, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until it is dropped.
pub struct Control {
    socket: PathBuf,
    /// Asks the listener to close once it has no connection.
    close_when_idle: Arc<Notify>,
    closed: CancellationToken,
    _listener: AbortOnDropHandle<()>,
}

impl Control {
    /// Binds the socket. The caller holds the home's lock, so a file that is already there is stale.
    pub async fn start(socket: &Path, ops: Arc<Ops>) -> io::Result<Self> {
        let listener = bind(socket)?;
        let routes = answering_panics(services::routes(ops).await);
        let close_when_idle = Arc::new(Notify::new());
        let closed = CancellationToken::new();
        let asked = close_when_idle.clone();
        let done = closed.clone().drop_guard();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            let mut closing = false;
            while !(closing && connections.is_empty()) {
                tokio::select! {
                    biased;
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((stream, _)) => drop(connections.spawn(transport::serve(stream, routes.clone()))),
                        Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                    },
                    Some(_) = connections.join_next() => {}
                    () = asked.notified() => closing = true,
                }
            }
            drop((listener, done));
        });
        Ok(Self {
            socket: socket.into(),
            close_when_idle,
            closed,
            _listener: AbortOnDropHandle::new(serving),
        })
    }

    /// Returns when no connection is open, and takes none after that.
    pub async fn close_when_idle(&self) {
        self.close_when_idle.notify_one();
        self.closed.cancelled().await;
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        fs::remove_file(&self.socket).ok();
    }
}

/// Answers a request whose handler panics with that fact, where the client would otherwise see only a reset stream.
fn answering_panics(routes: Routes) -> impl transport::Server {
    tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let response = task::catch_panic("a request", routes.clone().oneshot(request));
        async {
            response
                .await
                .unwrap_or_else(|panic| Ok(Status::internal(panic.to_string()).into_http()))
        }
    })
}

fn bind(socket: &Path) -> io::Result<UnixListener> {
    let (Some(folder), Some(name)) = (socket.parent(), socket.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    fs::remove_file(socket).ok();
    // Through the open folder, because a socket's address holds only 107 bytes and a home's path may be longer.
    let folder = fs::File::open(folder)?;
    let listener =
        UnixListener::bind(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}
