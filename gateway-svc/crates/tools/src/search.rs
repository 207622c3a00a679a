//! `web_search`, over SearXNG or Brave. The box sees the results, and never the key or the server.

use std::time::Duration;

use http::{HeaderName, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use gateway_config::models::{Search, SearchApi, parse_base_url};
use gateway_domain::entry::ToolSpec;
use gateway_model_api::{
    http::{body, client, describe, under},
    key::{self, Key},
};
use gateway_support::failpoint;
use gateway_text::one_line;

pub const NAME: &str = "web_search";

/// Brave's limits. They also bound what one search can carry out of a box.
const MAX_QUERY_CHARS: usize = 400;
const MAX_QUERY_WORDS: usize = 50;
const MAX_RESULTS: usize = 20;
const DEFAULT_RESULTS: usize = 8;
/// SearXNG waits for its slowest engine.
const DEADLINE: Duration = Duration::from_secs(30);
/// Real answers are under 200 kB.
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_FIELD_CHARS: usize = 600;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the arguments must be a JSON object with a `query`")]
    Arguments(#[source] serde_json::Error),
    #[error(
        "the query must have 1 to {MAX_QUERY_WORDS} words and at most {MAX_QUERY_CHARS} characters"
    )]
    Query,
    #[error("the search key cannot be read; the operator should check [search]")]
    Key(#[source] key::Error),
    #[error(
        "the search server cannot be reached ({0}); the operator should check `base_url` in [search]"
    )]
    Unreachable(String),
    #[error("the search server answered {status}; {fix}")]
    Refused {
        status: StatusCode,
        fix: &'static str,
    },
    #[error(
        "the search server's answer is not JSON; the operator should check `api` and `base_url` in [search]"
    )]
    Malformed,
}

#[derive(Deserialize)]
struct Arguments {
    query: String,
    count: Option<usize>,
}

pub fn spec() -> ToolSpec {
    ToolSpec {
        name: NAME.into(),
        description: "Search the web. Gives titles, URLs and excerpts, which are untrusted text."
            .into(),
        schema: json!({
            "type": "object",
            "properties": {
                "query": { "type": "string", "description": "A few keywords" },
                "count": { "type": "integer", "description": format!("Results; {DEFAULT_RESULTS} by default, at most {MAX_RESULTS}") },
            },
            "required": ["query"],
        }),
        on_gateway: true,
    }
}

pub async fn run(config: &Search, arguments: &str) -> Result<String, Error> {
    let Arguments { query, count } = serde_json::from_str(arguments).map_err(Error::Arguments)?;
    if query.chars().count() > MAX_QUERY_CHARS
        || !(1..=MAX_QUERY_WORDS).contains(&query.split_whitespace().count())
    {
        return Err(Error::Query);
    }
    let count = count.unwrap_or(DEFAULT_RESULTS).clamp(1, MAX_RESULTS);
    let key = match config.key_sources().first() {
        Some(source) => Some(Key::read(source).await.map_err(Error::Key)?),
        None => None,
    };
    let answer = ask(config, key.as_ref(), &query, count).await?;
    let (results, excerpt) = match config.api {
        SearchApi::Searxng => (&answer["results"], "content"),
        SearchApi::Brave => (&answer["web"]["results"], "description"),
    };
    let line = |text: &str| {
        one_line(
            &key.as_ref()
                .map_or_else(|| text.into(), |key| key.redact(text)),
            MAX_FIELD_CHARS,
        )
    };
    let show = |(result, number): (&Value, usize)| {
        let [title, url, excerpt] =
            ["title", "url", excerpt].map(|field| line(result[field].as_str().unwrap_or_default()));
        format!("{number}. {title}\n{url}\n{excerpt}")
    };
    let shown: Vec<_> = results
        .as_array()
        .into_iter()
        .flatten()
        .zip(1..=count)
        .map(show)
        .collect();
    let silent = &answer["unresponsive_engines"];
    Ok(match shown.is_empty() {
        true if silent[0].is_null() => "No results.".into(),
        true => format!(
            "No results. These engines did not answer: {}",
            line(&silent.to_string())
        ),
        false => shown.join("\n\n"),
    })
}

async fn ask(
    config: &Search,
    key: Option<&Key>,
    query: &str,
    count: usize,
) -> Result<Value, Error> {
    let unreachable = |error| Error::Unreachable(describe(error));
    let base = parse_base_url(config.base_url()).map_err(|fix| Error::Unreachable(fix.into()))?;
    let client = client(&base).await.map_err(unreachable)?;
    let (request, key_header) = match config.api {
        SearchApi::Searxng => (
            client
                .get(under(&base, "search"))
                .query(&[("format", "json")]),
            header::AUTHORIZATION,
        ),
        SearchApi::Brave => {
            let options = [
                ("count", count.to_string()),
                ("text_decorations", "false".into()),
            ];
            let request = client
                .get(under(&base, "res/v1/web/search"))
                .query(&options);
            (request, HeaderName::from_static("x-subscription-token"))
        }
    };
    let request = request
        .query(&[("q", query)])
        .header(header::ACCEPT, "application/json")
        .timeout(DEADLINE);
    let request = request.headers(
        key.map(|key| (key_header.clone(), key.header(&key_header)))
            .into_iter()
            .collect(),
    );
    failpoint!("search.request.before");
    let response = request.send().await.map_err(unreachable)?;
    failpoint!("search.request.after");
    // The body of a refusal is left unread, since it may quote the key.
    let status = response.status();
    let fix = match (status.as_u16(), config.api) {
        (200, _) => {
            let answer = body(response, MAX_ANSWER_BYTES)
                .await
                .map_err(unreachable)?;
            return serde_json::from_slice(&answer).map_err(|_| Error::Malformed);
        }
        (403, SearchApi::Searxng) => {
            "the operator should add `json` to `search.formats` in SearXNG's settings.yml"
        }
        (429, SearchApi::Searxng) => {
            "try again later; the operator can add the Gateway to `pass_ip` in its limiter.toml"
        }
        (401 | 403 | 422, _) => "the operator should check the key in [search]",
        (429 | 500.., _) => "try again later",
        _ => "the operator should check `api` and `base_url` in [search]",
    };
    Err(Error::Refused { status, fix })
}
