//! An HTTP proxy on the box's loopback, whose connections are carried by `EgressService`. The
//! Gateway decides what it may reach.
//!
//! - `forward` answers one request.
//! - `tunnel` is one TCP connection through the Gateway.

mod forward;
mod tunnel;

use std::{convert::Infallible, fs, net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use self::forward::RequestForwarder;
use super::{current_link::CurrentLink, state};

/// Further clients wait in the listen queue. Under the usual limit of 1,024 descriptors, this
/// leaves enough for the tools.
const MAX_CLIENTS: usize = 512;
/// The pause after `accept` fails, as it does while no descriptor is free.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A command reaches its own servers without the proxy.
const DIRECT_HOSTS: &str = "localhost,127.0.0.1,::1";

/// Binds a free port.
pub async fn listen() -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .await
        .context("cannot listen on loopback for the egress proxy")
}

/// Gives the environment variables that point commands at the proxy, and writes them to the state
/// folder for the set-up phase.
pub fn export_variables(listener: &TcpListener) -> Result<Vec<(String, String)>> {
    let url = format!("http://{}", listener.local_addr()?);
    let settings = [
        ("http_proxy", url.as_str()),
        ("https_proxy", &url),
        ("no_proxy", DIRECT_HOSTS),
    ];
    let mut variables = Vec::new();
    for (name, value) in settings {
        // Some tools read only the lower-case names, and some only the upper-case ones.
        variables.push((name.to_owned(), value.to_owned()));
        variables.push((name.to_uppercase(), value.to_owned()));
    }

    let script: String = variables
        .iter()
        .map(|(name, value)| format!("export {name}={value}\n"))
        .collect();
    fs::write(state::PROXY_VARIABLES, script)
        .context("cannot write the proxy's address; if the box's disk is full, make room")?;
    Ok(variables)
}

/// Serves clients for ever. Dropping the future ends them all.
pub async fn serve(listener: TcpListener, current_link: CurrentLink) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) => {
                    clients.spawn(serve_client(client, current_link.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_PAUSE).await,
            },
        }
    }
}

async fn serve_client(client: TcpStream, current_link: CurrentLink) {
    client.set_nodelay(true).ok();
    let forwarder = RequestForwarder::new(current_link);
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(forwarder.answer(request).await) });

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
