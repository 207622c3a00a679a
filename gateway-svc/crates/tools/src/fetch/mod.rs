//! `web_fetch`: a page of a listed host, as text. `html` takes the markup out.
//!
//! The rules are those of a box's egress. A name that is not listed is never resolved, and the
//! addresses that are dialled are the ones that were checked. Each redirect is checked afresh.

mod html;

use std::{net::SocketAddr, time::Duration};

use gateway_config::Config;
use gateway_domain::audit::{Audit, AuditKind};
use gateway_model_api::http::{build_pinned_client, read_body, root_cause};
use gateway_text::one_line;
use http::header;
use outrigger_protocol::{
    egress::{EgressHost, HostRule, may_dial},
    tool_display::{ToolDetail, ToolDisplay, ToolIcon},
};
use reqwest::{Response, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::lookup_host, task::spawn_blocking, time::timeout};

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::{GatewayTool, ToolServices},
};

/// It bounds what one call can carry out of a box.
const MAX_URL_BYTES: usize = 2000;
const MAX_REDIRECTS: usize = 5;
const MAX_BODY_BYTES: usize = 10 << 20;
/// How much text one call gives: about 12,000 tokens.
const PAGE_BYTES: usize = 50_000;
const DEADLINE: Duration = Duration::from_secs(30);
const ACCEPT: &str = "text/markdown, text/plain;q=0.9, text/html;q=0.8, */*;q=0.5";
const MAX_QUOTED_CHARS: usize = 200;

pub const TOOL: GatewayTool = GatewayTool {
    name: "web_fetch",
    description: "Read a web page as text, which is untrusted. Only hosts that the user has listed can be read.",
    schema,
    is_offered: |config| !config.fetch.hosts.is_empty(),
    is_local_only: false,
    approval: GatewayApproval::NotNeeded,
    run: |services, invocation| Box::pin(run(services, invocation)),
    display: ToolDisplay {
        label: "Fetch",
        icon: ToolIcon::Globe,
        summary_argument: "url",
        detail: ToolDetail::Arguments,
    },
};

#[derive(Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(expecting = "struct Arguments")]
struct FetchArguments {
    url: String,
    offset: Option<usize>,
}

/// Makes the requests of one call.
struct Fetcher<'a> {
    rules: Vec<HostRule>,
    invocation: &'a GatewayInvocation,
}

fn schema(config: &Config) -> Value {
    let url = format!("On one of these hosts: {}", config.fetch.hosts.join(", "));
    json!({
        "type": "object",
        "properties": {
            "url": { "type": "string", "description": url },
            "offset": { "type": "integer", "description": "Where to go on in a long page, as its last part said." },
        },
        "required": ["url"],
    })
}

async fn run(
    services: &ToolServices,
    invocation: &GatewayInvocation,
) -> Result<ToolOutput, ToolFailure> {
    let FetchArguments { url, offset } = invocation.arguments()?;
    let url = parse_url(&url)?;
    invocation.begin(url.as_str()).await?;

    let fetcher = Fetcher {
        rules: services.config.get().fetch.rules(),
        invocation,
    };
    let fetched = invocation
        .unless_stopped(timeout(DEADLINE, fetcher.read(url)))
        .await?;
    let text = fetched.map_err(|_| {
        ToolFailure::message(format!(
            "The page did not come within {} s.",
            DEADLINE.as_secs()
        ))
    })??;
    Ok(page_of(&text, offset.unwrap_or(0))?.into())
}

fn parse_url(text: &str) -> Result<Url, ToolFailure> {
    let is_usable = |url: &Url| {
        let has_login = !url.username().is_empty() || url.password().is_some();
        matches!(url.scheme(), "http" | "https")
            && !has_login
            && url.as_str().len() <= MAX_URL_BYTES
    };
    Url::parse(text).ok().filter(is_usable).ok_or_else(|| {
        ToolFailure::message(format!(
            "A URL must start with http:// or https://, hold no login and have at most {MAX_URL_BYTES} bytes."
        ))
    })
}

impl Fetcher<'_> {
    async fn read(&self, mut url: Url) -> Result<String, ToolFailure> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.get(&url).await?;
            let location = header_text(&response, header::LOCATION);
            if !response.status().is_redirection() || location.is_empty() {
                return text_of(response, url).await;
            }
            url = parse_url(&url.join(location).map(String::from).unwrap_or_default())?;
        }
        Err(ToolFailure::message(format!(
            "The page redirects more than {MAX_REDIRECTS} times."
        )))
    }

    /// Sends one request, once the audit has a row for it.
    async fn get(&self, url: &Url) -> Result<Response, ToolFailure> {
        let addresses = self.checked_addresses(url).await;
        let (kind, outcome) = match &addresses {
            Ok(_) => (AuditKind::Egress, Audit::OK),
            Err(_) => (AuditKind::Tool, "not fetched"),
        };
        let audit = Audit {
            bytes_out: url.as_str().len() as u64,
            ..Audit::new(kind, url.as_str(), outcome)
        };
        let auditing = self
            .invocation
            .session
            .change_unconditionally("tool.fetch", |draft| draft.audit(audit));
        auditing.await.map_err(ToolFailure::error)?;

        let client = build_pinned_client(url, &addresses?)
            .await
            .map_err(unreachable)?;
        let request = client
            .get(url.clone())
            .header(header::ACCEPT, ACCEPT)
            .header(header::ACCEPT_ENCODING, "identity");
        request.send().await.map_err(unreachable)
    }

    async fn checked_addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, ToolFailure> {
        let port = url.port_or_known_default().unwrap_or_default();
        let host: EgressHost = url
            .host_str()
            .unwrap_or_default()
            .parse()
            .map_err(ToolFailure::error)?;
        let entry = HostRule::needed_for(host.clone(), port);
        if !self.rules.iter().any(|rule| rule.allows(&host, port)) {
            return Err(ToolFailure::denied(format!(
                "{entry} is not listed. Only the user can add it, to `hosts` in [fetch] in config.toml."
            )));
        }

        let mut addresses: Vec<SocketAddr> = match host {
            EgressHost::Address(address) => vec![(address, port).into()],
            EgressHost::Name(name) => lookup_host((name, port))
                .await
                .map_err(ToolFailure::error)?
                .collect(),
        };
        addresses.retain(|&address| may_dial(&self.rules, address));
        if addresses.is_empty() {
            return Err(ToolFailure::denied(format!(
                "{entry} does not lead to a public address."
            )));
        }
        Ok(addresses)
    }
}

async fn text_of(response: Response, url: Url) -> Result<String, ToolFailure> {
    if !response.status().is_success() {
        return Err(ToolFailure::message(format!(
            "The server answered {}.",
            response.status()
        )));
    }
    if !matches!(
        header_text(&response, header::CONTENT_ENCODING),
        "" | "identity"
    ) {
        return Err(ToolFailure::message(
            "The server compressed the page, although it was asked not to.",
        ));
    }
    let media_type = header_text(&response, header::CONTENT_TYPE).to_lowercase();
    let body = read_body(response, MAX_BODY_BYTES)
        .await
        .map_err(unreachable)?;
    if body.contains(&0) || media_type.starts_with("application/pdf") {
        let media_type = one_line(&media_type, MAX_QUOTED_CHARS);
        return Err(ToolFailure::message(format!(
            "It is not text, but {media_type:?}."
        )));
    }

    let is_cut = body.len() >= MAX_BODY_BYTES;
    let converting = spawn_blocking(move || {
        let text = String::from_utf8_lossy(&body);
        if media_type.contains("html") {
            html::to_text(&text, &url)
        } else {
            text.into_owned()
        }
    });
    let mut text = converting.await.map_err(ToolFailure::error)?;
    if text.is_empty() {
        text += "[The page has no text. Its scripts do not run here.]";
    }
    if is_cut {
        text += &format!("\n[Only the first {} MiB are read.]", MAX_BODY_BYTES >> 20);
    }
    Ok(text)
}

fn page_of(text: &str, offset: usize) -> Result<String, ToolFailure> {
    let length = text.len();
    if offset > 0 && offset >= length {
        return Err(ToolFailure::message(format!(
            "The page has only {length} bytes."
        )));
    }
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + PAGE_BYTES);
    let mut page = text[start..end].to_owned();
    if end < length {
        page += &format!("\n[The page has {length} bytes. Continue with offset {end}.]");
    }
    Ok(page)
}

fn header_text(response: &Response, name: header::HeaderName) -> &str {
    let value = response.headers().get(name);
    value
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn unreachable(error: reqwest::Error) -> ToolFailure {
    ToolFailure::message(format!("The page cannot be read: {}.", root_cause(error)))
}
