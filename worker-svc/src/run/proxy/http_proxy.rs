//! The HTTP proxy on the box's loopback.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{clients::ClientLimit, forward::RequestForwarder};
use crate::run::current_link::CurrentLink;

/// Binds a free port.
pub async fn listen() -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .await
        .context("cannot listen on loopback for the egress proxy")
}

/// Serves clients for ever. Dropping the future ends them all.
pub async fn serve(listener: TcpListener, current_link: CurrentLink, limit: ClientLimit) {
    let mut clients = JoinSet::new();
    let serve = |client| serve_client(client, current_link.clone());
    limit.serve(&listener, &mut clients, serve).await;
}

async fn serve_client(client: TcpStream, current_link: CurrentLink) {
    let forwarder = RequestForwarder::new(current_link);
    let service = service_fn(|request| forwarder.answer(request));

    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    let served = server
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
    // Hyper is done with a connection as soon as a CONNECT has taken it over.
    if served.is_ok() {
        forwarder.wait_for_relays().await;
    }
}
