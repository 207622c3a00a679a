//! One configured provider: its connections, its key, and a single attempt at a call.

use std::{convert::Infallible, io, time::Duration};

use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};

use super::{
    Cause, Error, Model, Request, dialect,
    error::Problem,
    http::{body, client, describe, under},
    key::{self, Key},
    stream::{Limits, OnDelta, Reader, stalled},
};
use gateway_config::models::{KeySource, ModelProvider, parse_base_url};
use gateway_domain::entry::{Api, Assistant, Flaw, ToolSpec, Usage};
use gateway_support::{clock::Deadline, failpoint};

/// The version that every compatible server knows. `headers` can name another.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// How long a key is used before it is read again, so that one can be rotated without a restart.
const KEY_LIFETIME: Duration = Duration::from_mins(5);
/// A check that holds up a new session must not take as long as a model may.
const PROBE_DEADLINE: Duration = Duration::from_secs(20);
/// Enough for any error, and for a list of a thousand models.
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_LISTING_BYTES: usize = 8 << 20;
const MAX_DETAIL_CHARS: usize = 500;

pub struct Endpoint {
    name: String,
    api: Api,
    base: Url,
    headers: HeaderMap,
    key_header: HeaderName,
    key_source: Option<KeySource>,
    /// The key, and when it was read. Held while reading, so that many sessions run its command once.
    key: Mutex<Option<(Key, Deadline)>>,
    client: OnceCell<Client>,
    limits: Limits,
    /// Further attempts at a call that failed before any output.
    pub retries: u32,
}

/// What an attempt has used so far. It outlives a cancelled call, which must be accounted for too.
#[derive(Default)]
pub struct Attempt(Option<Reader>);

impl Attempt {
    pub fn had_output(&self) -> bool {
        self.0.as_ref().is_some_and(|reader| reader.draft.size > 0)
    }

    pub fn bytes_in(&self) -> u64 {
        self.0.as_ref().map_or(0, |reader| reader.received() as u64)
    }

    pub fn usage(&self, model: &Model) -> Usage {
        self.0
            .as_ref()
            .map(|reader| model.priced(reader.draft.usage))
            .unwrap_or_default()
    }

    /// Why the reply that this attempt gave is no answer, if it is none.
    pub fn flaw(&self, reply: &Assistant, tools: &[ToolSpec]) -> Option<Flaw> {
        self.0.as_ref()?.draft.ending.as_ref()?.flaw(reply, tools)
    }

    /// After a whole reply, frees the connection for the next call. Dropping the attempt hangs up instead.
    pub async fn drain(self) {
        if let Some(reader) = self.0 {
            reader.drain().await;
        }
    }
}

impl Endpoint {
    /// Takes a checked table, and does no I/O.
    pub fn new(name: &str, provider: &ModelProvider, max_reply_bytes: usize) -> Self {
        let anthropic = provider.api == Api::Anthropic;
        let mut headers = HeaderMap::new();
        if anthropic {
            headers.insert(
                "anthropic-version",
                HeaderValue::from_static(ANTHROPIC_VERSION),
            );
        }
        let parsed = |(name, value): (&String, &String)| {
            Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
        };
        headers.extend(
            provider
                .headers
                .iter()
                .filter_map(parsed)
                .collect::<HeaderMap>(),
        );
        let usual = if anthropic {
            HeaderName::from_static("x-api-key")
        } else {
            header::AUTHORIZATION
        };
        Self {
            name: name.into(),
            api: provider.api,
            base: parse_base_url(&provider.base_url).expect("the configuration is checked"),
            headers,
            key_header: provider
                .api_key_header
                .as_ref()
                .and_then(|name| name.parse().ok())
                .unwrap_or(usual),
            key_source: provider.key_sources().pop(),
            key: Mutex::default(),
            client: OnceCell::new(),
            limits: Limits {
                stall: provider.stall_deadline,
                reply_bytes: max_reply_bytes,
            },
            retries: provider.retries,
        }
    }

    pub fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    /// Reads a free document, such as the list of models. It also leaves a connection open for the first call.
    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        let key = self.key().await?;
        let asking = async {
            let response = self
                .send(
                    self.request(Method::GET, path, key.as_ref()).await?,
                    "model.probe",
                )
                .await?;
            let listing = body(response, MAX_LISTING_BYTES)
                .await
                .map_err(|error| Problem::broken(describe(error)))?;
            serde_json::from_slice(&listing).map_err(|_| Problem::broken("the answer is not JSON"))
        };
        let silent = || {
            Problem::new(
                Cause::Stalled,
                format!("no answer in {} seconds", PROBE_DEADLINE.as_secs()),
            )
        };
        let listing = timeout(PROBE_DEADLINE, asking)
            .await
            .unwrap_or_else(|_| Err(silent()));
        listing.map_err(|problem| self.error(problem, key.as_ref()))
    }

    /// Sends the request once, and reads the reply.
    pub async fn call(
        &self,
        model: &Model,
        request: &Request,
        attempt: &mut Attempt,
        on_delta: OnDelta<'_>,
    ) -> Result<Assistant, Error> {
        let key = self.key().await?;
        let calling = async {
            let pieces = stream::iter(request.pieces.clone().into_iter().map(Ok::<_, Infallible>));
            let post = (self
                .request(Method::POST, dialect(self.api).path(), key.as_ref())
                .await?)
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::CONTENT_LENGTH, request.size())
                .body(reqwest::Body::wrap_stream(pieces));
            let stall = self.limits.stall;
            let response = timeout(stall, self.open_stream(post))
                .await
                .map_err(|_| stalled(stall))??;
            let pieces = response
                .bytes_stream()
                .map_err(|error| io::Error::other(describe(error)));
            let reply = attempt
                .0
                .insert(Reader::new(pieces, self.limits))
                .read(model, on_delta)
                .await;
            failpoint!("model.reply.after");
            reply
        };
        match calling.await {
            Ok(reply) => Ok(reply),
            Err(mut problem) => {
                if problem.cause == Cause::Key {
                    // The key may have been rotated since it was read.
                    self.key
                        .lock()
                        .await
                        .take_if(|(kept, _)| Some(&*kept) == key.as_ref());
                    problem.passing = self.key().await.is_ok_and(|fresh| fresh != key);
                }
                Err(self.error(problem, key.as_ref()))
            }
        }
    }

    async fn key(&self) -> Result<Option<Key>, Error> {
        let Some(source) = &self.key_source else {
            return Ok(None);
        };
        let mut kept = self.key.lock().await;
        if kept.as_ref().is_none_or(|(_, stale)| stale.has_passed()) {
            let unusable = |error| {
                self.error(
                    Problem::new(Cause::NoKey, gateway_text::chain(&error)),
                    None,
                )
            };
            // A password manager that has locked itself must not stop work that has a good key.
            let key = Key::read(source)
                .await
                .or_else(|error| kept.take().map(|(old, _)| old).ok_or(error));
            *kept = Some((key.map_err(unusable)?, Deadline::after(KEY_LIFETIME)));
        }
        Ok(kept.as_ref().map(|(key, _)| key.clone()))
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        key: Option<&Key>,
    ) -> Result<RequestBuilder, Problem> {
        let client = self
            .client
            .get_or_try_init(|| client(&self.base))
            .await
            .map_err(|error| self.unreachable(error))?;
        let mut headers = self.headers.clone();
        headers.extend(key.map(|key| (self.key_header.clone(), key.header(&self.key_header))));
        Ok(client
            .request(method, under(&self.base, path))
            .headers(headers))
    }

    async fn send(&self, request: RequestBuilder, step: &str) -> Result<Response, Problem> {
        tracing::debug!(provider = self.name, "sending {step}");
        failpoint!("{step}.before");
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        failpoint!("{step}.after");
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(refusal(response).await)
        }
    }

    async fn open_stream(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = self.send(request, "model.request").await?;
        let kind = response
            .headers()
            .get(header::CONTENT_TYPE)
            .map(HeaderValue::as_bytes)
            .unwrap_or_default();
        let is_document = kind.starts_with(b"application/json") || kind.starts_with(b"text/html");
        if is_document {
            Err(refusal(response).await)
        } else {
            Ok(response)
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> Problem {
        Problem::new(
            Cause::Unreachable,
            format!(
                "{}: {}",
                self.base.origin().ascii_serialization(),
                describe(error)
            ),
        )
    }

    /// The only way from a provider's words to a message.
    fn error(&self, problem: Problem, key: Option<&Key>) -> Error {
        let Problem {
            cause,
            mut detail,
            passing,
            retry_after,
        } = problem;
        let holds_secret = |name: &HeaderName| {
            ["auth", "key", "secret", "token"]
                .iter()
                .any(|w| name.as_str().contains(w))
        };
        for (_, value) in self.headers.iter().filter(|(name, _)| holds_secret(name)) {
            detail = key::redact(&detail, value.to_str().unwrap_or_default());
        }
        let detail = gateway_text::one_line(
            &key.map_or_else(|| detail.clone(), |key| key.redact(&detail)),
            MAX_DETAIL_CHARS,
        );
        Error {
            provider: self.name.clone(),
            cause,
            detail,
            passing,
            retry_after,
        }
    }
}

/// What a response that is not a stream says.
async fn refusal(response: Response) -> Problem {
    let status = response.status();
    let headers = response.headers().clone();
    let bytes = body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let said = serde_json::from_slice(&bytes)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes)));
    match status.is_success() {
        true if said["error"].is_null() => Problem::broken("the answer is not an event stream"),
        success => Problem::reported((!success).then_some(status.as_u16()), &said).hinted(&headers),
    }
}
