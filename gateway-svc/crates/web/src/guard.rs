//! What every request must show and every response carries: Host and Origin checks, and the browser's policies.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use reqwest::Url;

use super::Shared;

/// Only our own files run or load. Stored images are fetched with the login's key, and so are shown as blobs.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const POLICIES: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The origins that the UI is known by. The first is the one that login URLs name.
pub struct Site {
    origins: Vec<String>,
}

impl Site {
    pub fn new(bound: SocketAddr, public: Option<&str>) -> io::Result<Self> {
        let direct = [
            format!("http://{bound}"),
            format!("http://localhost:{}", bound.port()),
        ];
        let origins = public
            .into_iter()
            .chain(direct.iter().map(String::as_str))
            .map(origin);
        let origins = origins.collect::<Option<_>>().ok_or_else(|| {
            io::Error::other("`gateway.web_url` must be a URL with no path, such as https://outrigger.example.com")
        })?;
        Ok(Self { origins })
    }

    pub fn base(&self) -> &str {
        &self.origins[0]
    }

    /// Whether browsers reach us over TLS.
    pub fn is_secure(&self) -> bool {
        self.base().starts_with("https:")
    }

    /// Why a request is refused. An unknown Host is DNS rebinding, or a proxy that we were not told of.
    fn refusal(&self, headers: &HeaderMap) -> Option<&'static str> {
        let known = |value: &HeaderValue, part: fn(&str) -> &str| {
            self.origins.iter().any(|origin| {
                value
                    .as_bytes()
                    .eq_ignore_ascii_case(part(origin).as_bytes())
            })
        };
        let host: fn(&str) -> &str = |origin| origin.rsplit('/').next().unwrap_or_default();
        if !headers
            .get(header::HOST)
            .is_some_and(|value| known(value, host))
        {
            return Some(
                "This Gateway is not known by that address. Set `gateway.web_url` to the URL that you use.",
            );
        }
        match headers.get(header::ORIGIN) {
            Some(value) if known(value, |origin| origin) => None,
            None if !headers.contains_key(header::UPGRADE) => None,
            _ => Some(
                "Requests from other sites are refused. Behind a proxy, set `gateway.web_url` to its URL.",
            ),
        }
    }
}

/// A URL as browsers write it in `Origin`, if it is nothing more than that.
fn origin(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let bare =
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.query().is_none();
    bare.then(|| url.origin().ascii_serialization())
}

pub async fn check(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let mut response = match shared.site.refusal(request.headers()) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    let headers = response.headers_mut();
    for (name, value) in POLICIES {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    response
}
