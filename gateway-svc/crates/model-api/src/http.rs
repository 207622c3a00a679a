//! HTTP clients for calls that carry keys.

use std::{
    error::Error,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use reqwest::{Client, ClientBuilder, Response, Url, redirect};

/// A server that has not accepted by then is as good as down.
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// Keeps a router's mapping alive while a model thinks in silence, and finds connections that died
/// while a laptop slept.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// A client for the server at `url`. Only one for `https` pays for loading the system's
/// certificates.
pub async fn build_client(url: &Url) -> reqwest::Result<Client> {
    finish_client(Client::builder(), url).await
}

/// The same, for a server that may be dialled only at these addresses.
pub async fn build_pinned_client(url: &Url, addresses: &[SocketAddr]) -> reqwest::Result<Client> {
    let host = url.host_str().unwrap_or_default();
    // A proxy would resolve the name again.
    finish_client(
        Client::builder()
            .no_proxy()
            .resolve_to_addrs(host, addresses),
        url,
    )
    .await
}

async fn finish_client(builder: ClientBuilder, url: &Url) -> reqwest::Result<Client> {
    let mut builder = builder
        .user_agent(concat!("outrigger/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .tcp_nodelay(true)
        .tcp_keepalive(KEEP_ALIVE)
        .http2_adaptive_window(true)
        // A redirect would take the key elsewhere.
        .redirect(redirect::Policy::none())
        // A hidden retry would be an attempt that nobody recorded.
        .retry(reqwest::retry::never());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }

    if url.scheme() == "http" {
        return builder.tls_certs_only([]).build();
    }
    tokio::task::spawn_blocking(|| builder.build())
        .await
        .expect("building a client does not panic")
}

/// The URL of `path` under a base, keeping the base's query.
pub fn join_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// Reads the body, and stops at the first chunk that takes it to `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The text of an error's innermost cause. It leaves out the URL, whose query may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
