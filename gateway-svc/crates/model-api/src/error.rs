//! Why a model call failed, and whether it is worth repeating.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use serde_json::Value;

use super::string;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("has no usable key")]
    NoKey,
    #[error("refused the key")]
    Key,
    #[error("says that the quota or credit is spent")]
    Quota,
    #[error("does not know the model or the URL")]
    Model,
    #[error("says that the conversation does not fit the model's context window")]
    Overflow,
    /// Old reasoning or an image. It would be refused on every later call too.
    #[error("refused a part of the conversation")]
    History,
    #[error("refused the request")]
    Request,
    #[error("is limiting the rate of requests")]
    RateLimit,
    #[error("failed")]
    Server,
    #[error("cannot be reached")]
    Unreachable,
    #[error("stalled")]
    Stalled,
    #[error("sent a broken reply")]
    Broken,
    #[error("sent a reply over the size limit")]
    TooLarge,
}

impl Cause {
    /// For spans.
    pub fn word(self) -> &'static str {
        match self {
            Self::NoKey | Self::Key => "key",
            Self::Quota => "quota",
            Self::Model => "model",
            Self::Overflow => "overflow",
            Self::History | Self::Request => "refused",
            Self::RateLimit => "rate_limit",
            Self::Server => "server_error",
            Self::Unreachable => "unreachable",
            Self::Stalled => "stalled",
            Self::Broken => "broken",
            Self::TooLarge => "too_large",
        }
    }

    fn passes(self) -> bool {
        matches!(
            self,
            Self::RateLimit | Self::Server | Self::Unreachable | Self::Stalled | Self::Broken
        )
    }

    fn fix(self, provider: &str) -> String {
        let table = format!("[models.{provider}]");
        match self {
            Self::NoKey | Self::Key => format!("check the key that {table} names"),
            Self::Quota => "add credit, or choose another model with --model".into(),
            Self::Model => format!("check `models` and `base_url` in {table}"),
            Self::Overflow => format!(
                "give the model a larger window, and set `context_window` in {table} to match"
            ),
            Self::History | Self::Request => {
                format!("check `api` and the model's options in {table}")
            }
            Self::RateLimit | Self::Server => {
                "try again later, or choose another model with --model".into()
            }
            Self::Unreachable => {
                format!("check that the server is running, and `base_url` in {table}")
            }
            Self::Stalled => {
                format!("if the model is only slow, raise `stall_deadline` in {table}")
            }
            Self::Broken => format!("if it keeps happening, check `api` and `base_url` in {table}"),
            Self::TooLarge => "raise `max_reply_bytes` in [limits]".into(),
        }
    }
}

/// A failure that is fit to show and store: short, on one line, and without the key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the model provider {provider:?} {cause} ({detail}); {}", cause.fix(provider))]
pub struct Error {
    pub(super) provider: String,
    pub cause: Cause,
    pub(super) detail: String,
    /// Whether the same request may succeed later.
    pub passing: bool,
    /// The wait that the provider asked for.
    pub retry_after: Option<Duration>,
}

impl Error {
    /// The cause without the fix, for audit rows and progress lines.
    pub fn summary(&self) -> String {
        format!("{} ({})", self.cause, self.detail)
    }
}

/// A failure in the provider's own words, which may quote the key. Only [`super::Endpoint`] makes it an [`Error`].
pub struct Problem {
    pub cause: Cause,
    pub detail: String,
    pub passing: bool,
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
            passing: cause.passes(),
            retry_after: None,
        }
    }

    pub fn broken(detail: impl Into<String>) -> Self {
        Self::new(Cause::Broken, detail)
    }

    /// An error that the provider sent as JSON, with an HTTP status or inside a stream.
    pub fn reported(status: Option<u16>, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body
            .get("error")
            .filter(|error| !error.is_null())
            .unwrap_or(body);
        let said = [error, &error["message"], &error["detail"]]
            .into_iter()
            .find_map(Value::as_str);
        let said = said
            .filter(|text| !text.trim().is_empty())
            .unwrap_or("no reason given");
        // OpenRouter passes on the words of the provider behind it.
        let message = format!("{said} {}", string(&error["metadata"]["raw"]));
        let codes = [
            &error["type"],
            &error["code"],
            &error["details"]["error_code"],
        ]
        .map(string)
        .join(" ");
        let numbered = error["code"]
            .as_u64()
            .and_then(|code| u16::try_from(code).ok())
            .filter(|&code| code >= 400);
        let cause = classify(
            status.or(numbered),
            &format!("{codes} {message}").to_lowercase(),
        );
        Self::new(
            cause,
            status.map_or_else(
                || message.clone(),
                |status| format!("HTTP {status}: {message}"),
            ),
        )
    }

    /// Follows the provider's hints about retrying.
    pub fn hinted(mut self, headers: &HeaderMap) -> Self {
        let header = |name| {
            headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .map(str::trim)
        };
        let number = |name, unit: f64| {
            Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
        };
        let date = || {
            httpdate::parse_http_date(header("retry-after")?)
                .ok()?
                .duration_since(SystemTime::now())
                .ok()
        };
        self.retry_after = number("retry-after-ms", 0.001)
            .or_else(|| number("retry-after", 1.0))
            .or_else(date);
        self.passing = header("x-should-retry")
            .and_then(|word| word.parse().ok())
            .unwrap_or(self.passing);
        self.detail.extend(
            header("request-id")
                .or(header("x-request-id"))
                .map(|id| format!(" [request {id}]")),
        );
        self
    }
}

/// Providers agree on few codes, so this goes by their words first.
fn classify(status: Option<u16>, words: &str) -> Cause {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let overflow = [
        "prompt is too long",
        "context_length_exceeded",
        "exceed_context_size",
        "context length",
        "input token count",
        "input is too long",
        "maximum prompt length",
        "maximum model length",
        "context window",
        "context limit",
        "context size",
        "request_too_large",
    ];
    let history = [
        "different conversation",
        "signature",
        "encrypted_content",
        "`thinking`",
        "item with id",
        "image",
        "unexpected role",
        "roles must alternate",
    ];
    let quota = [
        "insufficient_quota",
        "spend_limit",
        "usage_limit",
        "api usage limits",
        "billing_error",
        "credit balance",
        "credit_balance",
    ];
    match status {
        _ if says(&quota) => Cause::Quota,
        Some(403) if says(&["moderation", "flagged"]) => Cause::Request,
        Some(401 | 403) => Cause::Key,
        Some(402) => Cause::Quota,
        Some(429) => Cause::RateLimit,
        Some(413) => Cause::Overflow,
        // A proxy's error page can hold any word. Some model servers refuse a request with 500.
        Some(408 | 502..) => Cause::Server,
        _ if says(&overflow) => Cause::Overflow,
        _ if says(&history) => Cause::History,
        Some(300..=399 | 404 | 405) => Cause::Model,
        _ if says(&["model_not_found", "not_found_error"]) => Cause::Model,
        Some(409 | 500..) => Cause::Server,
        Some(_) => Cause::Request,
        None if says(&["rate_limit"]) => Cause::RateLimit,
        None if says(&[
            "authentication_error",
            "permission_error",
            "invalid_api_key",
        ]) =>
        {
            Cause::Key
        }
        None if says(&["invalid_request", "invalid_prompt"]) => Cause::Request,
        None => Cause::Server,
    }
}
