//! An HTTP proxy on the box's loopback, carried by `EgressService`. The Gateway decides what it may reach.

mod tunnel;

use std::{convert::Infallible, fs, net::Ipv4Addr};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, ext::ReasonPhrase, service::service_fn};
use hyper_util::rt::TokioIo;
use outrigger_protocol::worker::Destination;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tonic::{Code, Status};

use self::tunnel::Tunnel;
use super::{link::Links, state, worker::ACCEPT_PAUSE};

/// Further clients wait in the listen queue, which leaves descriptors for tools under the usual limit of 1024.
const MAX_CLIENTS: usize = 512;
/// Between the plain HTTP client and its tunnel.
const PIPE_BYTES: usize = 64 << 10;
/// A command's own servers are reached directly.
const DIRECT: &str = "localhost,127.0.0.1,::1";

type Reply = Response<Either<Incoming, Full<Bytes>>>;
/// The tasks that carry one client's requests.
type Relays = parking_lot::Mutex<JoinSet<()>>;

pub async fn listen() -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .await
        .context("cannot listen on loopback for the egress proxy")
}

/// Gives the variables that point commands at the proxy, and writes them down for the set-up phase.
pub fn announce(listener: &TcpListener) -> Result<Vec<(String, String)>> {
    let url = format!("http://{}", listener.local_addr()?);
    let values = [
        ("http_proxy", url.as_str()),
        ("https_proxy", &url),
        ("no_proxy", DIRECT),
    ];
    // Some tools read only the lower-case names, and some only the upper-case ones.
    let both_cases = |(name, value): (&str, &str)| {
        [name.into(), name.to_uppercase()].map(|name| (name, value.into()))
    };
    let variables: Vec<(String, String)> = values.into_iter().flat_map(both_cases).collect();
    let script: String = variables
        .iter()
        .map(|(name, value)| format!("export {name}={value}\n"))
        .collect();
    fs::write(state::PROXY_VARIABLES, script)
        .context("cannot write the proxy's address; if the box's disk is full, make room")?;
    Ok(variables)
}

pub async fn serve(listener: TcpListener, links: Links) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) => drop(clients.spawn(serve_client(client, links.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
}

async fn serve_client(client: TcpStream, links: Links) {
    client.set_nodelay(true).ok();
    let relays = Relays::default();
    let service = service_fn(|request| async {
        while relays.lock().try_join_next().is_some() {}
        Ok::<_, Infallible>(
            forward(request, &links, &relays)
                .await
                .unwrap_or_else(refusal),
        )
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    if server
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await
        .is_ok()
    {
        relays.into_inner().join_all().await;
    }
}

async fn forward(
    mut request: Request<Incoming>,
    links: &Links,
    relays: &Relays,
) -> Result<Reply, Status> {
    let tunnel = Tunnel::open(links, destination(request.method(), request.uri())?).await?;
    if request.method() == Method::CONNECT {
        relays.lock().spawn(async {
            if let Ok(client) = hyper::upgrade::on(request).await {
                tunnel.relay(TokioIo::new(client)).await;
            }
        });
        return Ok(Response::new(Either::Right(Full::default())));
    }
    let failed = |error: hyper::Error| {
        Status::unavailable(format!("the host did not answer in HTTP: {error}"))
    };
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = client
        .preserve_header_case(true)
        .handshake(TokioIo::new(near))
        .await
        .map_err(failed)?;
    relays.lock().spawn(async {
        let mut connection = Box::pin(connection);
        let relay = tunnel.relay(far);
        tokio::select! {
            _ = &mut connection => {}
            () = relay => drop(connection.await),
        }
    });
    let host = request
        .uri()
        .authority()
        .and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok());
    request
        .headers_mut()
        .extend(host.map(|host: HeaderValue| (header::HOST, host)));
    *request.uri_mut() = request
        .uri()
        .path_and_query()
        .cloned()
        .map(Uri::from)
        .unwrap_or_default();
    drop_hop_headers(request.headers_mut());
    let mut response = sender.send_request(request).await.map_err(failed)?;
    drop_hop_headers(response.headers_mut());
    Ok(response.map(Either::Left))
}

fn destination(method: &Method, uri: &Uri) -> Result<Destination, Status> {
    let port = match uri.scheme_str() {
        None if method == Method::CONNECT => uri.port_u16(),
        Some("http") => uri.port_u16().or(Some(80)),
        _ => None,
    };
    match uri.host().zip(port) {
        Some((host, port)) => Ok(Destination {
            host: host.into(),
            port: port.into(),
        }),
        None => Err(Status::invalid_argument(
            "this is a proxy; send CONNECT HOST:PORT, or a full http:// URL",
        )),
    }
}

/// Removes the headers that speak of one connection, and so do not cross a proxy.
fn drop_hop_headers(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let named: Vec<String> = listed
        .flat_map(|list| list.split(','))
        .map(|name| name.trim().into())
        .collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "upgrade",
    ];
    for name in named.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
}

fn refusal(status: Status) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!(
        "Outrigger: {}\n",
        status.message()
    ))));
    *reply.status_mut() = match status.code() {
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    // Many clients show the status line of a refusal and never its body.
    if let Ok(reason) = ReasonPhrase::try_from(status.message().to_owned()) {
        reply.extensions_mut().insert(reason);
    }
    reply
}
