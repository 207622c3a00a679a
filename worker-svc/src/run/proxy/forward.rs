//! Answers the requests of one proxy client. Each request gets a tunnel of its own.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, ext::ReasonPhrase};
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
}

impl RequestForwarder {
    pub fn new(current_link: CurrentLink) -> Self {
        Self {
            current_link,
            relays: Mutex::default(),
        }
    }

    /// Gives the host's response, or an error response that says why there is none.
    pub async fn answer(&self, request: Request<Incoming>) -> ProxyResponse {
        // Without this, a long-lived client would pile up finished tasks.
        while self.relays.lock().try_join_next().is_some() {}
        self.forward(request).await.unwrap_or_else(error_response)
    }

    pub async fn wait_for_relays(self) {
        self.relays.into_inner().join_all().await;
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<ProxyResponse, Status> {
        let destination = destination(request.method(), request.uri())?;
        let tunnel = EgressTunnel::open(&self.current_link, destination).await?;
        if request.method() == Method::CONNECT {
            Ok(self.accept_connect(request, tunnel))
        } else {
            self.forward_plain_http(request, tunnel).await
        }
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

    async fn forward_plain_http(
        &self,
        mut request: Request<Incoming>,
        tunnel: EgressTunnel,
    ) -> Result<ProxyResponse, Status> {
        let (http_end, tunnel_end) = tokio::io::duplex(PIPE_BYTES);
        let mut client = hyper::client::conn::http1::Builder::new();
        client.preserve_header_case(true);
        let (mut sender, connection) = client
            .handshake(TokioIo::new(http_end))
            .await
            .map_err(not_http)?;

        self.relays.lock().spawn(async {
            let mut connection = Box::pin(connection);
            let relay = tunnel.relay(tunnel_end);
            tokio::select! {
                _ = &mut connection => {}
                // The host has finished, but the end of its response may still be in the pipe.
                () = relay => {
                    connection.await.ok();
                }
            }
        });

        address_to_origin(&mut request);
        remove_hop_by_hop_headers(request.headers_mut());
        let mut response = sender.send_request(request).await.map_err(not_http)?;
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
