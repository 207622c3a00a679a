//! The addresses that the UI is known by, and the refusal of requests that name any other.

use std::{io, net::SocketAddr};

use http::{HeaderMap, HeaderValue, header};
use reqwest::Url;

const UNKNOWN_HOST: &str =
    "This Gateway is not known by that address. Set `gateway.web_url` to the URL that you use.";
const OTHER_SITE: &str =
    "Requests from other sites are refused. Behind a proxy, set `gateway.web_url` to its URL.";

/// Origins as browsers write them, such as `http://localhost:7000`. There is at least one.
pub struct KnownOrigins {
    origins: Vec<String>,
}

impl KnownOrigins {
    /// `public_url` is the address of a proxy in front of the listener.
    pub fn new(bound: SocketAddr, public_url: Option<&str>) -> io::Result<Self> {
        let mut urls = Vec::from_iter(public_url.map(String::from));
        urls.push(format!("http://{bound}"));
        urls.push(format!("http://localhost:{}", bound.port()));

        let origins: Option<_> = urls.iter().map(|url| parse_origin(url)).collect();
        let Some(origins) = origins else {
            return Err(io::Error::other(
                "`gateway.web_url` must be a URL with no path, such as \
                 https://outrigger.example.com",
            ));
        };
        Ok(Self { origins })
    }

    /// The origin that login URLs name.
    pub fn primary(&self) -> &str {
        &self.origins[0]
    }

    /// Whether browsers reach us over TLS.
    pub fn is_secure(&self) -> bool {
        self.primary().starts_with("https:")
    }

    /// Checks a request's `Host` and `Origin`. The error is the text of the refusal.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        // An unknown host is DNS rebinding, or a proxy that we were not told of.
        if !headers
            .get(header::HOST)
            .is_some_and(|host| self.has_host(host))
        {
            return Err(UNKNOWN_HOST);
        }
        // Browsers leave `Origin` out of a plain GET, but never out of a WebSocket's handshake.
        match headers.get(header::ORIGIN) {
            Some(origin) if self.has_origin(origin) => Ok(()),
            None if !headers.contains_key(header::UPGRADE) => Ok(()),
            _ => Err(OTHER_SITE),
        }
    }

    fn has_host(&self, host: &HeaderValue) -> bool {
        self.origins.iter().any(|known| {
            let known_host = known.rsplit('/').next().unwrap_or_default();
            host.as_bytes().eq_ignore_ascii_case(known_host.as_bytes())
        })
    }

    fn has_origin(&self, origin: &HeaderValue) -> bool {
        self.origins
            .iter()
            .any(|known| origin.as_bytes().eq_ignore_ascii_case(known.as_bytes()))
    }
}

/// `None` unless the URL is an HTTP or HTTPS origin with no path or query.
fn parse_origin(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let is_web = matches!(url.scheme(), "http" | "https");
    if !is_web || url.path() != "/" || url.query().is_some() {
        return None;
    }
    Some(url.origin().ascii_serialization())
}
