//! One configured provider: its connections, its key, and a single attempt at a call.

use std::{convert::Infallible, io, time::Duration};

use futures_util::{TryStreamExt, stream};
use gateway_config::models::{KeySource, ModelProvider, parse_base_url};
use gateway_domain::entry::{Api, Assistant, Flaw, ToolSpec, Usage};
use gateway_support::{clock::Deadline, failpoint};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};

use crate::{
    dialect::dialect_of,
    error::{Error, ErrorCause},
    http::{build_client, join_path, read_body, root_cause},
    key::{self, ApiKey},
    model::Model,
    raw_error::RawError,
    request::RequestBody,
    stream::{OnDelta, ReplyReader, StreamLimits},
};

/// The version that every compatible server knows. `headers` can name another.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// How long a key is used before it is read again, so that one can be rotated without a restart.
const KEY_LIFETIME: Duration = Duration::from_mins(5);
/// A check that holds up a new session must not take as long as a model may.
const PROBE_DEADLINE: Duration = Duration::from_secs(20);
/// Enough for any error.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Enough for a list of a thousand models.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// How much of a provider's message goes into ours.
const MAX_DETAIL_CHARS: usize = 500;
/// A configured header with one of these in its name is kept out of messages, as the key is.
const SECRET_HEADER_WORDS: [&str; 4] = ["auth", "key", "secret", "token"];

/// The server that one `[models.NAME]` table describes.
pub struct ModelEndpoint {
    name: String,
    api: Api,
    base_url: Url,
    /// Sent with every request, beside the key.
    headers: HeaderMap,
    key_header: HeaderName,
    /// `None` for a server that needs no key.
    key_source: Option<KeySource>,
    /// Locked while the key is read, so that many sessions run its command only once.
    cached_key: Mutex<Option<CachedKey>>,
    client: OnceCell<Client>,
    limits: StreamLimits,
    /// How many further attempts a call gets when it fails before any output.
    pub retries: u32,
}

struct CachedKey {
    key: ApiKey,
    expiry: Deadline,
}

/// What an attempt has received so far.
///
/// The caller owns it, so that it outlives a cancelled attempt, which must be accounted for too.
#[derive(Default)]
pub struct AttemptProgress {
    /// `None` until the provider has opened a stream.
    reader: Option<ReplyReader>,
}

impl AttemptProgress {
    /// Whether any text, reasoning or tool call had begun.
    pub fn had_output(&self) -> bool {
        let reader = self.reader.as_ref();
        reader.is_some_and(|reader| reader.reply.output_bytes > 0)
    }

    /// How much of the response's body was read.
    pub fn bytes_in(&self) -> u64 {
        let reader = self.reader.as_ref();
        reader.map_or(0, |reader| reader.received_bytes() as u64)
    }

    /// The tokens that the provider has reported, and their cost.
    pub fn usage(&self, model: &Model) -> Usage {
        match &self.reader {
            Some(reader) => model.priced(reader.reply.usage),
            None => Usage::default(),
        }
    }

    /// Why the reply that this attempt gave is no answer, if it is none. `tools` are the session's.
    pub fn flaw(&self, reply: &Assistant, tools: &[ToolSpec]) -> Option<Flaw> {
        let stop_reason = self.reader.as_ref()?.reply.stop_reason.as_ref()?;
        stop_reason.flaw(reply, tools)
    }

    /// After a whole reply, frees the connection for the next call. A drop hangs up instead.
    pub async fn drain(self) {
        if let Some(reader) = self.reader {
            reader.drain().await;
        }
    }
}

impl ModelEndpoint {
    /// Takes a table that the configuration has checked, and does no I/O.
    pub fn new(name: &str, provider: &ModelProvider, max_reply_bytes: usize) -> Self {
        Self {
            name: name.into(),
            api: provider.api,
            base_url: parse_base_url(&provider.base_url).expect("the configuration is checked"),
            headers: fixed_headers(provider),
            key_header: key_header(provider),
            key_source: provider.key_sources().pop(),
            cached_key: Mutex::default(),
            client: OnceCell::new(),
            limits: StreamLimits {
                stall_deadline: provider.stall_deadline,
                max_reply_bytes,
            },
            retries: provider.retries,
        }
    }

    /// The host name in the base URL, without its port.
    pub fn host(&self) -> &str {
        self.base_url.host_str().unwrap_or_default()
    }

    /// Reads a document that costs nothing, such as the list of models. It also leaves a
    /// connection open for the first call.
    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        let key = self.key().await?;
        let error = match timeout(PROBE_DEADLINE, self.fetch(path, key.as_ref())).await {
            Ok(Ok(document)) => return Ok(document),
            Ok(Err(error)) => error,
            Err(_elapsed) => {
                let detail = format!("no answer in {} seconds", PROBE_DEADLINE.as_secs());
                RawError::new(ErrorCause::Stalled, detail)
            }
        };
        Err(self.redact(error, key.as_ref()))
    }

    /// Whether requests carry no key, as for a server of the user's own.
    pub fn is_keyless(&self) -> bool {
        self.key_source.is_none()
    }

    /// Sends the request once, and reads the reply. `on_delta` gets its text and its reasoning as
    /// they come.
    pub async fn call(
        &self,
        model: &Model,
        body: &RequestBody,
        progress: &mut AttemptProgress,
        on_delta: OnDelta<'_>,
    ) -> Result<Assistant, Error> {
        let key = self.key().await?;
        let mut error = match self.open_stream(body, key.as_ref()).await {
            Ok(reader) => {
                let reply = progress.reader.insert(reader).read(model, on_delta).await;
                failpoint!("model.reply.after");
                match reply {
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };

        if error.cause == ErrorCause::KeyRefused {
            error.is_transient = self.has_key_been_rotated(key.as_ref()).await;
        }
        Err(self.redact(error, key.as_ref()))
    }

    async fn fetch(&self, path: &str, key: Option<&ApiKey>) -> Result<Value, RawError> {
        let request = self.request(Method::GET, path, key).await?;
        let response = self.send(request, "model.probe").await?;
        let document = read_body(response, MAX_DOCUMENT_BYTES)
            .await
            .map_err(|error| RawError::broken(root_cause(error)))?;
        serde_json::from_slice(&document).map_err(|_| RawError::broken("the answer is not JSON"))
    }

    async fn open_stream(
        &self,
        body: &RequestBody,
        key: Option<&ApiKey>,
    ) -> Result<ReplyReader, RawError> {
        let segments = body.segments.clone().into_iter().map(Ok::<_, Infallible>);
        let request = self
            .request(Method::POST, dialect_of(self.api).path(), key)
            .await?
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, body.size())
            .body(reqwest::Body::wrap_stream(stream::iter(segments)));

        let deadline = self.limits.stall_deadline;
        let response = timeout(deadline, self.send_for_stream(request))
            .await
            .map_err(|_| RawError::stalled(deadline))??;

        let events = response
            .bytes_stream()
            .map_err(|error| io::Error::other(root_cause(error)));
        Ok(ReplyReader::new(events, self.limits))
    }

    async fn send_for_stream(&self, request: RequestBuilder) -> Result<Response, RawError> {
        let response = self.send(request, "model.request").await?;
        if is_document(&response) {
            return Err(read_error(response).await);
        }
        Ok(response)
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        key: Option<&ApiKey>,
    ) -> Result<RequestBuilder, RawError> {
        let client = self
            .client
            .get_or_try_init(|| build_client(&self.base_url))
            .await
            .map_err(|error| self.unreachable(error))?;

        let mut headers = self.headers.clone();
        if let Some(key) = key {
            headers.append(self.key_header.clone(), key.header_value(&self.key_header));
        }
        let url = join_path(&self.base_url, path);
        Ok(client.request(method, url).headers(headers))
    }

    /// Fails for any status but success. `step` gives the failpoints `STEP.before` and
    /// `STEP.after`.
    async fn send(&self, request: RequestBuilder, step: &str) -> Result<Response, RawError> {
        tracing::debug!(provider = self.name, "sending {step}");
        failpoint!("{step}.before");
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        failpoint!("{step}.after");

        if !response.status().is_success() {
            return Err(read_error(response).await);
        }
        Ok(response)
    }

    /// The current key, or `None` if the server needs none.
    async fn key(&self) -> Result<Option<ApiKey>, Error> {
        let Some(source) = &self.key_source else {
            return Ok(None);
        };
        let mut cache = self.cached_key.lock().await;
        if let Some(cached) = &*cache
            && !cached.expiry.has_passed()
        {
            return Ok(Some(cached.key.clone()));
        }

        let read = ApiKey::read(source).await;
        let key = match (read, cache.take()) {
            (Ok(key), _) => key,
            // A password manager that has locked itself must not stop work that has a good key.
            (Err(_), Some(expired)) => expired.key,
            (Err(error), None) => {
                let error = RawError::new(ErrorCause::NoKey, gateway_text::chain(&error));
                return Err(self.redact(error, None));
            }
        };
        *cache = Some(CachedKey {
            key: key.clone(),
            expiry: Deadline::after(KEY_LIFETIME),
        });
        Ok(Some(key))
    }

    /// Forgets a key that the provider has refused, and tells whether its source now gives another.
    async fn has_key_been_rotated(&self, refused: Option<&ApiKey>) -> bool {
        let mut cache = self.cached_key.lock().await;
        cache.take_if(|cached| Some(&cached.key) == refused);
        drop(cache);

        self.key().await.is_ok_and(|key| key.as_ref() != refused)
    }

    fn unreachable(&self, error: reqwest::Error) -> RawError {
        let origin = self.base_url.origin().ascii_serialization();
        let detail = format!("{origin}: {}", root_cause(error));
        RawError::new(ErrorCause::Unreachable, detail)
    }

    /// Takes the secrets out of a provider's words. This is the only way from them to a message.
    fn redact(&self, error: RawError, key: Option<&ApiKey>) -> Error {
        let mut detail = error.detail;
        for (name, value) in &self.headers {
            if holds_secret(name) {
                detail = key::redact(&detail, value.to_str().unwrap_or_default());
            }
        }
        if let Some(key) = key {
            detail = key.redact(&detail);
        }

        Error {
            provider: self.name.clone(),
            cause: error.cause,
            detail: gateway_text::one_line(&detail, MAX_DETAIL_CHARS),
            is_transient: error.is_transient,
            retry_after: error.retry_after,
        }
    }
}

/// The configured headers, and the API's version unless they name one.
fn fixed_headers(provider: &ModelProvider) -> HeaderMap {
    let mut configured = HeaderMap::new();
    for (name, value) in &provider.headers {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) {
            configured.append(name, value);
        }
    }

    let mut headers = HeaderMap::new();
    if provider.api == Api::Anthropic {
        let version = HeaderValue::from_static(ANTHROPIC_VERSION);
        headers.insert("anthropic-version", version);
    }
    headers.extend(configured);
    headers
}

fn key_header(provider: &ModelProvider) -> HeaderName {
    match provider.api_key_header.as_deref().map(str::parse) {
        Some(Ok(configured)) => configured,
        _ if provider.api == Api::Anthropic => HeaderName::from_static("x-api-key"),
        _ => header::AUTHORIZATION,
    }
}

fn holds_secret(header: &HeaderName) -> bool {
    let name = header.as_str();
    SECRET_HEADER_WORDS.iter().any(|word| name.contains(word))
}

/// Whether the response is JSON or a web page. Any other type is tried as a stream of events.
fn is_document(response: &Response) -> bool {
    let Some(content_type) = response.headers().get(header::CONTENT_TYPE) else {
        return false;
    };
    let content_type = content_type.as_bytes();
    content_type.starts_with(b"application/json") || content_type.starts_with(b"text/html")
}

/// Reads the failure in a response that is not what was asked for.
async fn read_error(response: Response) -> RawError {
    let status = response.status();
    let headers = response.headers().clone();
    let bytes = read_body(response, MAX_ERROR_BYTES)
        .await
        .unwrap_or_default();
    let body = serde_json::from_slice(&bytes)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes)));

    if !status.is_success() {
        RawError::reported(Some(status.as_u16()), &body).with_hints(&headers)
    } else if body["error"].is_null() {
        RawError::broken("the answer is not an event stream")
    } else {
        RawError::reported(None, &body).with_hints(&headers)
    }
}
