//! The control API's listener: an owner-only Unix socket, with reflection and health.
//!
//! [`services`] passes each RPC on to `ops`.

pub mod advice;
mod services;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use gateway_ops::Ops;
use gateway_support::task;
use outrigger_os::net::ShortSocketPath;
use outrigger_protocol::transport;
use tokio::{net::UnixListener, sync::Notify, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Status, service::Routes};
use tower::ServiceExt;

/// Operator connections at once. Further ones wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// How long to wait when a connection cannot be accepted, as when descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Serves the control API until it is dropped, which also removes its socket.
pub struct ControlServer {
    socket: PathBuf,
    /// Asks the listener to close once it has no connection.
    close_request: Arc<Notify>,
    /// Cancelled when the listener has closed.
    closed: CancellationToken,
    _accept_task: AbortOnDropHandle<()>,
}

impl ControlServer {
    /// Binds the socket. The caller holds the home's lock, so a file that is already there is
    /// stale.
    pub async fn start(socket: &Path, ops: Arc<Ops>) -> io::Result<Self> {
        let listener = bind(socket)?;
        let routes = services::routes(ops.clone()).await;
        let server = before_each_call(routes, ops);
        let close_request = Arc::new(Notify::new());
        let closed = CancellationToken::new();

        let accepting = accept_connections(listener, server, close_request.clone());
        let signal_closed = closed.clone().drop_guard();
        let accept_task = tokio::spawn(async move {
            accepting.await;
            drop(signal_closed);
        });
        Ok(Self {
            socket: socket.into(),
            close_request,
            closed,
            _accept_task: AbortOnDropHandle::new(accept_task),
        })
    }

    /// Returns when no connection is open, and takes none after that.
    pub async fn close_when_idle(&self) {
        self.close_request.notify_one();
        self.closed.cancelled().await;
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        fs::remove_file(&self.socket).ok();
    }
}

fn bind(socket: &Path) -> io::Result<UnixListener> {
    fs::remove_file(socket).ok();
    let short_path = ShortSocketPath::new(socket)?;
    let listener = UnixListener::bind(short_path.as_path())?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Serves connections until a close has been requested and none is left. Until then it accepts
/// more.
async fn accept_connections(
    listener: UnixListener,
    server: impl transport::Server,
    close_request: Arc<Notify>,
) {
    let mut connections = JoinSet::new();
    let mut is_closing = false;
    while !(is_closing && connections.is_empty()) {
        let has_room = connections.len() < MAX_CONNECTIONS;
        tokio::select! {
            biased;
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(transport::serve(stream, server.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            },
            Some(_) = connections.join_next() => {}
            () = close_request.notified() => is_closing = true,
        }
    }
}

/// Rereads the config first, so that a command which follows an edit sees it. Answers `INTERNAL`
/// when a handler panics, since the client would otherwise see only a reset stream.
fn before_each_call(routes: Routes, ops: Arc<Ops>) -> impl transport::Server {
    tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        ops.reload_config();
        let handling = task::catch_panic("a request", routes.clone().oneshot(request));
        async {
            match handling.await {
                Ok(response) => response,
                Err(panic) => Ok(Status::internal(panic.to_string()).into_http()),
            }
        }
    })
}
