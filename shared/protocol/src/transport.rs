//! gRPC over any byte stream: a tunnel channel, a Unix socket or a child's stdio. The HTTP/2
//! settings live here.
//!
//! A [`Channel`] reports every failure of its connection as `UNAVAILABLE`, so callers can tell a
//! break from a refusal.

use std::{
    convert::Infallible,
    error::Error,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri, uri::Scheme};
use http_body::Frame;
use hyper::{body::Incoming, client::conn::http2 as client, server::conn::http2 as server};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt};

/// The bytes that one call may have in flight. They are few, because sshd is slow to take a burst
/// of megabytes.
const STREAM_WINDOW: u32 = 512 << 10;
/// The same for a call that carries files. It fills 100 Mbit/s at a 100 ms round trip, and stays
/// under SSH's own window.
const BULK_STREAM_WINDOW: u32 = 1536 << 10;
/// The bytes in flight on a whole connection. This is many stream windows, so that streams which
/// nobody reads do not stall the others.
const CONNECTION_WINDOW: u32 = 16 << 20;
/// Frames are long so that bulk data needs few, yet short enough not to hold up a small call.
const MAX_FRAME_BYTES: u32 = 64 << 10;
/// The most calls that may be open at once on one connection. A client queues further ones.
pub const MAX_STREAMS: u32 = 256;
/// Room for a status whose message is long.
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// While a call for files is open and nothing arrives, the server is pinged. SSH alone cannot tell
/// that the server has hung.
const BULK_PING_INTERVAL: Duration = Duration::from_secs(5);
/// A ping queues behind up to a window of data, which takes this long at about 400 kbit/s.
const BULK_PING_TIMEOUT: Duration = Duration::from_secs(30);

/// A two-way byte stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// A generated server, a router, or layers around one.
pub trait Server:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Server for S where
    S: Service<
            Request<Body>,
            Response = Response<Body>,
            Error = Infallible,
            Future: Send + 'static,
        > + Clone
        + Send
        + 'static
{
}

/// Serves gRPC until the peer hangs up. Dropping the future ends every call on the connection.
pub async fn serve(io: impl Io, service: impl Server) -> hyper::Result<()> {
    serve_with(STREAM_WINDOW, io, service).await
}

/// [`serve`], for a connection that carries files.
pub async fn serve_bulk(io: impl Io, service: impl Server) -> hyper::Result<()> {
    serve_with(BULK_STREAM_WINDOW, io, service).await
}

/// Starts a client connection. It does not wait for the peer, so it costs no round trip.
pub async fn dial(io: impl Io) -> Result<Channel, Status> {
    dial_with(STREAM_WINDOW, None, io).await
}

/// [`dial`], for a connection that carries files.
pub async fn dial_bulk(io: impl Io) -> Result<Channel, Status> {
    dial_with(BULK_STREAM_WINDOW, Some(BULK_PING_INTERVAL), io).await
}

async fn serve_with(stream_window: u32, io: impl Io, service: impl Server) -> hyper::Result<()> {
    let service = service.map_request(|request: Request<Incoming>| request.map(Body::new));
    server::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        // A client that drops all of its calls at once is not misbehaving.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(io), TowerToHyperService::new(service))
        .await
}

async fn dial_with(
    stream_window: u32,
    ping_interval: Option<Duration>,
    io: impl Io,
) -> Result<Channel, Status> {
    let executor = ConnectionExecutor(CancellationToken::new());
    let (sender, connection) = client::Builder::new(executor.clone())
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .timer(TokioTimer::new())
        .keep_alive_interval(ping_interval)
        .keep_alive_timeout(BULK_PING_TIMEOUT)
        .handshake(TokioIo::new(io))
        .await
        .map_err(connection_lost)?;

    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();
    hyper::rt::Executor::execute(&executor, async move {
        // The guard also fires if this task is cancelled.
        let _guard = guard;
        connection.await.ok();
    });
    Ok(Channel {
        sender,
        executor,
        ended,
    })
}

/// What generated clients are made from. The connection lasts while a clone or a call does, or
/// until [`Self::close`].
#[derive(Clone, Debug)]
pub struct Channel {
    sender: client::SendRequest<Body>,
    executor: ConnectionExecutor,
    ended: CancellationToken,
}

impl Channel {
    /// Drops the byte stream at once, and fails every call on it.
    pub fn close(&self) {
        self.executor.0.cancel();
    }

    /// Whether the connection has ended, from either side, so that no call on it can succeed.
    pub fn is_closed(&self) -> bool {
        self.executor.0.is_cancelled() || self.sender.is_closed()
    }

    /// Resolves when the connection has ended, from either side.
    pub async fn closed(&self) {
        self.ended.cancelled().await;
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Status>> + Send>>;

    /// Always ready, because tonic would report an error from here as `UNKNOWN`.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // Generated clients give only a path, and HTTP/2 needs a scheme and an authority too.
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(Scheme::HTTP);
        uri.authority = Some(http::uri::Authority::from_static("outrigger"));
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();

        let response = self.sender.send_request(request);
        Box::pin(async move {
            let response = response.await.map_err(connection_lost)?;
            let has_status = response.headers().contains_key(Status::GRPC_STATUS);
            Ok(response.map(|body| Body::new(StatusCheckedBody { body, has_status })))
        })
    }
}

/// Runs a connection's tasks, until its token is cancelled.
#[derive(Clone, Debug)]
struct ConnectionExecutor(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for ConnectionExecutor {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// A response body that fails if it ends before the call's status has come.
struct StatusCheckedBody {
    body: Incoming,
    /// Whether the status has come, in the headers or in the trailers.
    has_status: bool,
}

impl http_body::Body for StatusCheckedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Ok(frame)) => {
                if frame.is_trailers() {
                    self.has_status = true;
                }
                Some(Ok(frame))
            }
            // Once the status has come, the call is over, however the stream ends.
            _ if self.has_status => None,
            Some(Err(error)) => Some(Err(connection_lost(error))),
            None => Some(Err(Status::unavailable(
                "the connection was lost before the call ended",
            ))),
        })
    }
}

/// Names the innermost cause, which is the one that tells the operator most.
fn connection_lost(error: hyper::Error) -> Status {
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Status::unavailable(format!("the connection was lost: {cause}"))
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::duplex;
    use tonic::Code;

    use super::*;
    use crate::worker::{StatusRequest, worker_service_client::WorkerServiceClient};

    async fn status_code(channel: Channel) -> Code {
        WorkerServiceClient::new(channel)
            .status(StatusRequest {})
            .await
            .unwrap_err()
            .code()
    }

    #[tokio::test]
    async fn a_refusal_keeps_its_code_and_a_hang_up_is_unavailable() {
        let (near, far) = duplex(4096);
        let refuse = tower::service_fn(|_| async { Ok(Status::aborted("fenced").into_http()) });
        let server = tokio::spawn(serve(far, refuse));
        let channel = dial(near).await.unwrap();
        assert_eq!(status_code(channel.clone()).await, Code::Aborted);
        server.abort();
        channel.closed().await;
        assert_eq!(status_code(channel).await, Code::Unavailable);
    }

    #[tokio::test]
    async fn closing_fails_a_call_that_nobody_will_answer() {
        let (near, _silent) = duplex(4096);
        let channel = dial(near).await.unwrap();
        let call = tokio::spawn(status_code(channel.clone()));
        tokio::task::yield_now().await;
        channel.close();
        assert_eq!(call.await.unwrap(), Code::Unavailable);
    }

    #[tokio::test]
    async fn a_reply_without_a_status_is_a_break() {
        let (near, far) = duplex(4096);
        tokio::spawn(serve(
            far,
            tower::service_fn(|_| async { Ok(Response::new(Body::empty())) }),
        ));
        let reply = dial(near)
            .await
            .unwrap()
            .oneshot(Request::new(Body::empty()))
            .await
            .unwrap();
        assert_eq!(
            reply.into_body().collect().await.unwrap_err().code(),
            Code::Unavailable
        );
    }
}
