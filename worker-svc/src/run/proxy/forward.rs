//! Answers the requests of one proxy client. Plain HTTP requests in a row to one host share a tunnel.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, client::conn::http1::SendRequest, ext::ReasonPhrase};
use hyper_util::rt::TokioIo;
use outrigger_protocol::worker::Destination;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use super::tunnel::EgressTunnel;
use crate::run::current_link::CurrentLink;

/// The size of the buffer between a plain HTTP request and its tunnel.
const PIPE_BYTES: usize = 64 << 10;
const HTTP_PORT: u16 = 80;
/// The headers that always speak of one connection, and so do not cross a proxy.
const HOP_BY_HOP_HEADERS: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// A response from the host, or one that the proxy made itself.
type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// Forwards one client's requests. Dropping it ends their tunnels.
pub struct RequestForwarder {
    current_link: CurrentLink,
    /// The tasks that copy bytes to and from the tunnels.
    relays: Mutex<JoinSet<()>>,
    /// The connection that answered the last plain HTTP request.
    kept: Mutex<Option<HostConnection>>,
}

/// An HTTP connection to a host, inside a tunnel.
struct HostConnection {
    destination: Destination,
    sender: SendRequest<Incoming>,
}

impl RequestForwarder {
    pub fn new(current_link: CurrentLink) -> Self {
        Self {
            current_link,
            relays: Mutex::default(),
            kept: Mutex::default(),
        }
    }

    /// Gives the host's response, or an error response that says why there is none.
    ///
    /// It fails if the host closes a kept connection just as the request goes out. The client's own
    /// connection then closes too, and the client decides whether to send the request again, as it
    /// would with no proxy.
    pub async fn answer(&self, request: Request<Incoming>) -> hyper::Result<ProxyResponse> {
        // Without this, a long-lived client would pile up finished tasks.
        while self.relays.lock().try_join_next().is_some() {}

        let destination = match destination(request.method(), request.uri()) {
            Ok(destination) => destination,
            Err(status) => return Ok(error_response(status)),
        };
        if let Some(connection) = self.take_kept(&destination).await
            && request.method() != Method::CONNECT
        {
            return self.send(connection, request).await;
        }
        let forwarded = self.forward_on_new_tunnel(destination, request).await;
        Ok(forwarded.unwrap_or_else(error_response))
    }

    pub async fn wait_for_relays(self) {
        drop(self.kept);
        self.relays.into_inner().join_all().await;
    }

    /// The kept connection, if it is to this destination and still open.
    async fn take_kept(&self, destination: &Destination) -> Option<HostConnection> {
        let mut connection = self.kept.lock().take()?;
        if connection.destination != *destination {
            return None;
        }
        connection.sender.ready().await.ok()?;
        Some(connection)
    }

    async fn forward_on_new_tunnel(
        &self,
        destination: Destination,
        request: Request<Incoming>,
    ) -> Result<ProxyResponse, Status> {
        let tunnel = EgressTunnel::open(&self.current_link, destination.clone()).await?;
        if request.method() == Method::CONNECT {
            return Ok(self.accept_connect(request, tunnel));
        }
        let connection = HostConnection {
            destination,
            sender: self.speak_http(tunnel).await.map_err(not_http)?,
        };
        self.send(connection, request).await.map_err(not_http)
    }

    /// Joins the client's connection to the tunnel, once the response has been sent.
    fn accept_connect(&self, request: Request<Incoming>, tunnel: EgressTunnel) -> ProxyResponse {
        self.relays.lock().spawn(async {
            if let Ok(client) = hyper::upgrade::on(request).await {
                tunnel.relay(TokioIo::new(client)).await;
            }
        });
        Response::new(Either::Right(Full::default()))
    }

    async fn speak_http(&self, tunnel: EgressTunnel) -> hyper::Result<SendRequest<Incoming>> {
        let (http_end, tunnel_end) = tokio::io::duplex(PIPE_BYTES);
        let mut client = hyper::client::conn::http1::Builder::new();
        client.preserve_header_case(true);
        let (sender, connection) = client.handshake(TokioIo::new(http_end)).await?;

        self.relays.lock().spawn(async {
            let mut connection = Box::pin(connection);
            let relay = tunnel.relay(tunnel_end);
            tokio::select! {
                _ = &mut connection => {}
                // The host has finished, but the end of its response may still be in the pipe.
                _ = relay => {
                    connection.await.ok();
                }
            }
        });
        Ok(sender)
    }

    /// Sends a plain HTTP request, and keeps the connection for the next.
    async fn send(
        &self,
        mut connection: HostConnection,
        mut request: Request<Incoming>,
    ) -> hyper::Result<ProxyResponse> {
        address_to_origin(&mut request);
        remove_hop_by_hop_headers(request.headers_mut());
        let mut response = connection.sender.send_request(request).await?;
        *self.kept.lock() = Some(connection);
        remove_hop_by_hop_headers(response.headers_mut());
        Ok(response.map(Either::Left))
    }
}

fn destination(method: &Method, uri: &Uri) -> Result<Destination, Status> {
    let port = match uri.scheme_str() {
        None if method == Method::CONNECT => uri.port_u16(),
        Some("http") => Some(uri.port_u16().unwrap_or(HTTP_PORT)),
        _ => None,
    };
    let (Some(host), Some(port)) = (uri.host(), port) else {
        return Err(Status::invalid_argument(
            "this is a proxy; send CONNECT HOST:PORT, or a full http:// URL",
        ));
    };
    Ok(Destination {
        host: host.into(),
        port: port.into(),
    })
}

/// Turns a request for a full URL, as a proxy gets it, into one for a path with a `Host` header.
fn address_to_origin(request: &mut Request<Incoming>) {
    if let Some(host) = host_header(request.uri()) {
        request.headers_mut().insert(header::HOST, host);
    }
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
}

/// The URL's host and port, without its user name and password.
fn host_header(uri: &Uri) -> Option<HeaderValue> {
    let host_and_port = uri.authority()?.as_str().rsplit('@').next()?;
    host_and_port.parse().ok()
}

/// Removes [`HOP_BY_HOP_HEADERS`], and the headers that `Connection` names.
fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    let named: Vec<String> = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(|name| name.trim().into())
        .collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP_HEADERS) {
        headers.remove(name);
    }
}

fn not_http(error: hyper::Error) -> Status {
    Status::unavailable(format!("the host did not answer in HTTP: {error}"))
}

fn error_response(status: Status) -> ProxyResponse {
    let body = Full::from(format!("Outrigger: {}\n", status.message()));
    let mut response = Response::new(Either::Right(body));
    *response.status_mut() = match status.code() {
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, plain_text);

    // Many clients show the status line of a refusal and never its body.
    if let Ok(reason) = ReasonPhrase::try_from(status.message().to_owned()) {
        response.extensions_mut().insert(reason);
    }
    response
}
