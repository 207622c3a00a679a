//! HTTP clients for calls that carry keys.

use std::{net::IpAddr, time::Duration};

use reqwest::{Client, Response, Url, redirect};

/// A server that has not accepted by then is as good as down.
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// Keeps a router's mapping alive while a model thinks in silence, and finds connections that died in a laptop's sleep.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// A client for this server. Only an `https` one pays for loading the system's certificates.
pub async fn client(url: &Url) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("outrigger/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .tcp_nodelay(true)
        .tcp_keepalive(KEEP_ALIVE)
        .http2_adaptive_window(true)
        // A redirect would take the key elsewhere, and a hidden retry would be an attempt that nobody recorded.
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never());
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
    {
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
pub fn under(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// The body, cut at about `limit` bytes.
pub async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The root cause, which is the telling part. It leaves out the URL, whose query may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| {
        cause.source()
    });
    causes.last().map(ToString::to_string).unwrap_or_default()
}
