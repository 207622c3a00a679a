//! `web_search`, over SearXNG or Brave. The box sees the results, and never the key or the server.

use std::time::Duration;

use gateway_config::{
    Config,
    models::{SearchApi, SearchConfig, parse_base_url},
};
use gateway_model_api::{
    http::{build_client, join_path, read_body, root_cause},
    key::{self, ApiKey},
};
use gateway_support::failpoint;
use gateway_text::one_line;
use http::{HeaderName, StatusCode, header};
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    invocation::{GatewayApproval, GatewayInvocation, ToolFailure, ToolOutput},
    tool::{GatewayTool, ToolServices},
};

/// Brave's limits. They also bound what one search can carry out of a box.
const MAX_QUERY_CHARS: usize = 400;
const MAX_QUERY_WORDS: usize = 50;
const MAX_RESULTS: usize = 20;
const DEFAULT_RESULTS: usize = 8;
/// SearXNG waits for its slowest engine.
const DEADLINE: Duration = Duration::from_secs(30);
/// Brave's free plan allows one request a second.
const RATE_LIMIT_WAIT: Duration = Duration::from_millis(1100);
/// Real answers are under 200 kB.
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// How much of each title, URL and excerpt the model is given.
const MAX_FIELD_CHARS: usize = 600;

pub const TOOL: GatewayTool = GatewayTool {
    name: "web_search",
    description: "Search the web. Gives titles, URLs and excerpts, which are untrusted text.",
    schema,
    is_offered: |config| config.search.is_some(),
    is_local_only: false,
    approval: GatewayApproval::NotNeeded,
    run: |services, invocation| Box::pin(run(services, invocation)),
    display: ToolDisplay {
        label: "Web search",
        icon: ToolIcon::Globe,
        summary_argument: "query",
        detail: ToolDetail::Arguments,
    },
};

/// The model reads these, so their advice is addressed to the operator through it.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the arguments must be a JSON object with a `query`")]
    Arguments(#[source] serde_json::Error),
    #[error(
        "the query must have 1 to {MAX_QUERY_WORDS} words and at most {MAX_QUERY_CHARS} characters"
    )]
    Query,
    #[error("the search key cannot be read; the operator should check [search]")]
    Key(#[source] key::Error),
    #[error(
        "the search server cannot be reached ({0}); \
        the operator should check `base_url` in [search]"
    )]
    Unreachable(String),
    #[error("the search server answered {status}; {advice}")]
    Refused {
        status: StatusCode,
        advice: &'static str,
    },
    #[error(
        "the search server's answer is not JSON; \
        the operator should check `api` and `base_url` in [search]"
    )]
    Malformed,
}

#[derive(Deserialize)]
// The model reads serde's errors, so they do not use this type's name.
#[serde(expecting = "struct Arguments")]
struct SearchArguments {
    query: String,
    count: Option<usize>,
}

/// The configured server, with its key if it has one.
struct SearchClient<'a> {
    config: &'a SearchConfig,
    key: Option<ApiKey>,
}

fn schema(_config: &Config) -> Value {
    let count = format!("Results; {DEFAULT_RESULTS} by default, at most {MAX_RESULTS}");
    json!({
        "type": "object",
        "properties": {
            "query": { "type": "string", "description": "A few keywords" },
            "count": { "type": "integer", "description": count },
        },
        "required": ["query"],
    })
}

async fn run(
    services: &ToolServices,
    invocation: &GatewayInvocation,
) -> Result<ToolOutput, ToolFailure> {
    let config = services.config.get();
    let Some(config) = &config.search else {
        return Err(ToolFailure::denied("Web search is no longer configured."));
    };
    let arguments = &invocation.call.arguments;
    invocation.begin(arguments).await?;

    let results = invocation.unless_stopped(search(config, arguments)).await?;
    Ok(results.map_err(ToolFailure::error)?.into())
}

async fn search(config: &SearchConfig, arguments: &str) -> Result<String, Error> {
    let SearchArguments { query, count } =
        serde_json::from_str(arguments).map_err(Error::Arguments)?;
    let words = query.split_whitespace().count();
    if !(1..=MAX_QUERY_WORDS).contains(&words) || query.chars().count() > MAX_QUERY_CHARS {
        return Err(Error::Query);
    }
    let count = count.unwrap_or(DEFAULT_RESULTS).clamp(1, MAX_RESULTS);

    let client = SearchClient::new(config).await?;
    let answer = client.ask(&query, count).await?;
    Ok(client.describe_answer(&answer, count))
}

impl<'a> SearchClient<'a> {
    async fn new(config: &'a SearchConfig) -> Result<Self, Error> {
        let key = match config.key_sources().first() {
            Some(source) => Some(ApiKey::read(source).await.map_err(Error::Key)?),
            None => None,
        };
        Ok(Self { config, key })
    }

    async fn ask(&self, query: &str, count: usize) -> Result<Value, Error> {
        let mut response = self.send(query, count).await?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            tokio::time::sleep(RATE_LIMIT_WAIT).await;
            response = self.send(query, count).await?;
        }

        // The body of a refusal is left unread, since it may quote the key.
        let status = response.status();
        if status != StatusCode::OK {
            let advice = advice_for(status, self.config.api);
            return Err(Error::Refused { status, advice });
        }

        let body = read_body(response, MAX_ANSWER_BYTES)
            .await
            .map_err(Error::unreachable)?;
        serde_json::from_slice(&body).map_err(|_| Error::Malformed)
    }

    async fn send(&self, query: &str, count: usize) -> Result<reqwest::Response, Error> {
        let request = self.request(query, count).await?;
        failpoint!("search.request.before");
        let response = request.send().await.map_err(Error::unreachable)?;
        failpoint!("search.request.after");
        Ok(response)
    }

    async fn request(&self, query: &str, count: usize) -> Result<RequestBuilder, Error> {
        let base = parse_base_url(self.config.base_url())
            .map_err(|advice| Error::Unreachable(advice.into()))?;
        let client = build_client(&base).await.map_err(Error::unreachable)?;

        let request = match self.config.api {
            SearchApi::Searxng => client
                .get(join_path(&base, "search"))
                .query(&[("format", "json")]),
            SearchApi::Brave => client
                .get(join_path(&base, "res/v1/web/search"))
                .query(&[("count", count)])
                .query(&[("text_decorations", "false")]),
        };
        let request = request
            .query(&[("q", query)])
            .header(header::ACCEPT, "application/json")
            .timeout(DEADLINE);

        let Some(key) = &self.key else {
            return Ok(request);
        };
        let key_header = match self.config.api {
            SearchApi::Searxng => header::AUTHORIZATION,
            SearchApi::Brave => HeaderName::from_static("x-subscription-token"),
        };
        Ok(request.header(&key_header, key.header_value(&key_header)))
    }

    /// The first `count` results, numbered, as the model reads them.
    fn describe_answer(&self, answer: &Value, count: usize) -> String {
        let results = match self.config.api {
            SearchApi::Searxng => &answer["results"],
            SearchApi::Brave => &answer["web"]["results"],
        };
        let results = results.as_array().into_iter().flatten();
        let described: Vec<_> = (1..=count)
            .zip(results)
            .map(|(number, result)| format!("{number}. {}", self.describe_result(result)))
            .collect();
        if !described.is_empty() {
            return described.join("\n\n");
        }

        let silent_engines = &answer["unresponsive_engines"];
        if silent_engines[0].is_null() {
            return "No results.".into();
        }
        let silent_engines = self.safe_line(&silent_engines.to_string());
        format!("No results. These engines did not answer: {silent_engines}")
    }

    fn describe_result(&self, result: &Value) -> String {
        let excerpt_field = match self.config.api {
            SearchApi::Searxng => "content",
            SearchApi::Brave => "description",
        };
        ["title", "url", excerpt_field]
            .map(|field| self.safe_line(result[field].as_str().unwrap_or_default()))
            .join("\n")
    }

    /// The server's text on one short line, without the key.
    fn safe_line(&self, text: &str) -> String {
        match &self.key {
            Some(key) => one_line(&key.redact(text), MAX_FIELD_CHARS),
            None => one_line(text, MAX_FIELD_CHARS),
        }
    }
}

fn advice_for(status: StatusCode, api: SearchApi) -> &'static str {
    match (status.as_u16(), api) {
        (403, SearchApi::Searxng) => {
            "the operator should add `json` to `search.formats` in SearXNG's settings.yml"
        }
        (429, SearchApi::Searxng) => {
            "try again later; the operator can add the Gateway to `pass_ip` in its limiter.toml"
        }
        (401 | 403 | 422, _) => "the operator should check the key in [search]",
        (429 | 500.., _) => "try again later",
        _ => "the operator should check `api` and `base_url` in [search]",
    }
}

impl Error {
    fn unreachable(error: reqwest::Error) -> Self {
        Self::Unreachable(root_cause(error))
    }
}
