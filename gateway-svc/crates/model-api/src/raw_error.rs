//! Reads a provider's own account of a failure: its status, its words and its hints about retrying.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use serde_json::Value;

use crate::{error::ErrorCause, json::string};

const QUOTA_PHRASES: &[&str] = &[
    "insufficient_quota",
    "spend_limit",
    "usage_limit",
    "api usage limits",
    "billing_error",
    "credit balance",
    "credit_balance",
];
const OVERFLOW_PHRASES: &[&str] = &[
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
    "prompt too long",
    "prompt exceeds max length",
    "model token limit",
    "range of input length",
    "maximum allowed input length",
    "prompt token count",
];
const HISTORY_PHRASES: &[&str] = &[
    "different conversation",
    "signature",
    "encrypted_content",
    "`thinking`",
    "item with id",
    "unexpected role",
    "roles must alternate",
    "must be passed back",
];
const IMAGE_PHRASES: &[&str] = &["image", "multimodal", "multi-modal"];
const KEY_PHRASES: &[&str] = &[
    "authentication_error",
    "permission_error",
    "invalid_api_key",
];
const POLICY_PHRASES: &[&str] = &[
    "misalignment_policy_violation",
    "bio_policy",
    "cyber_policy",
    "data_residency_mismatch",
];
const MODERATION_PHRASES: &[&str] = &["moderation", "flagged"];
const UNKNOWN_MODEL_PHRASES: &[&str] = &["model_not_found", "not_found_error"];
const BAD_REQUEST_PHRASES: &[&str] = &["invalid_request", "invalid_prompt"];

/// A failure in the provider's own words, which may quote the key.
///
/// It cannot be printed. Only the endpoint, which knows the key, turns it into a [`crate::Error`].
pub struct RawError {
    pub cause: ErrorCause,
    pub detail: String,
    pub is_transient: bool,
    pub retry_after: Option<Duration>,
}

impl RawError {
    pub fn new(cause: ErrorCause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
            is_transient: cause.is_transient(),
            retry_after: None,
        }
    }

    pub fn broken(detail: impl Into<String>) -> Self {
        Self::new(ErrorCause::Broken, detail)
    }

    pub fn stalled(deadline: Duration) -> Self {
        let detail = format!("no output for {}", humantime::format_duration(deadline));
        Self::new(ErrorCause::Stalled, detail)
    }

    /// An error that the provider sent as JSON. One inside a stream has no HTTP status.
    pub fn reported(status: Option<u16>, body: &Value) -> Self {
        let error = unwrap_error(body);
        let message = message_of(error);
        let words = format!(
            "{} {} {} {message}",
            string(&error["type"]),
            string(&error["code"]),
            string(&error["details"]["error_code"]),
        );
        let cause = classify(status.or(status_in(error)), &words.to_lowercase());

        match status {
            Some(status) => Self::new(cause, format!("HTTP {status}: {message}")),
            None => Self::new(cause, message),
        }
    }

    /// Adds what the response's headers say about retrying, and the request's id.
    pub fn with_hints(mut self, headers: &HeaderMap) -> Self {
        self.retry_after = duration_header(headers, "retry-after-ms", 0.001)
            .or_else(|| duration_header(headers, "retry-after", 1.0))
            .or_else(|| time_until_header(headers, "retry-after"));

        if let Some(Ok(should_retry)) = header(headers, "x-should-retry").map(str::parse) {
            self.is_transient = should_retry;
        }
        if let Some(id) = header(headers, "request-id").or(header(headers, "x-request-id")) {
            self.detail += &format!(" [request {id}]");
        }
        self
    }
}

/// The error itself, which providers may wrap in a list, in an `error` field or in both.
fn unwrap_error(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    if body["error"].is_null() {
        body
    } else {
        &body["error"]
    }
}

fn message_of(error: &Value) -> String {
    let places = [error, &error["message"], &error["detail"]];
    let message = match places.into_iter().find_map(Value::as_str) {
        Some(text) if !text.trim().is_empty() => text,
        _ => "no reason given",
    };
    // OpenRouter passes on the words of the provider behind it.
    let passed_on = string(&error["metadata"]["raw"]);
    let explanation = string(&error["misalignment"]["detailed_explanation"]);
    format!("{message} {passed_on}{explanation}")
}

/// The HTTP status that some providers give as the code of an error in a stream.
fn status_in(error: &Value) -> Option<u16> {
    let code = error["code"].as_u64()?;
    u16::try_from(code).ok().filter(|&code| code >= 400)
}

/// Providers agree on few codes, so their words count too. The first arm that fits decides.
fn classify(status: Option<u16>, words: &str) -> ErrorCause {
    match status {
        _ if mentions(words, QUOTA_PHRASES) => ErrorCause::Quota,
        _ if mentions(words, POLICY_PHRASES) => ErrorCause::Policy,
        Some(403) if mentions(words, MODERATION_PHRASES) => ErrorCause::RequestRefused,
        Some(401 | 403) => ErrorCause::KeyRefused,
        Some(402) => ErrorCause::Quota,
        Some(429) => ErrorCause::RateLimit,
        Some(413) => ErrorCause::Overflow,
        // These can be a proxy's error page, which may hold any word. 500 is not among them,
        // because some model servers refuse a request with it.
        Some(408 | 502..) => ErrorCause::Server,
        _ if mentions(words, OVERFLOW_PHRASES) => ErrorCause::Overflow,
        _ if mentions(words, IMAGE_PHRASES) => ErrorCause::ImageRefused,
        _ if mentions(words, HISTORY_PHRASES) => ErrorCause::HistoryRefused,
        Some(300..=399 | 404 | 405) => ErrorCause::UnknownModel,
        _ if mentions(words, UNKNOWN_MODEL_PHRASES) => ErrorCause::UnknownModel,
        Some(409 | 500..) => ErrorCause::Server,
        Some(_) => ErrorCause::RequestRefused,
        None if words.contains("rate_limit") => ErrorCause::RateLimit,
        None if mentions(words, KEY_PHRASES) => ErrorCause::KeyRefused,
        None if mentions(words, BAD_REQUEST_PHRASES) => ErrorCause::RequestRefused,
        None => ErrorCause::Server,
    }
}

fn mentions(words: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| words.contains(phrase))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn duration_header(headers: &HeaderMap, name: &str, seconds_per_unit: f64) -> Option<Duration> {
    let units: f64 = header(headers, name)?.parse().ok()?;
    Duration::try_from_secs_f64(units * seconds_per_unit).ok()
}

fn time_until_header(headers: &HeaderMap, name: &str) -> Option<Duration> {
    let date = httpdate::parse_http_date(header(headers, name)?).ok()?;
    date.duration_since(SystemTime::now()).ok()
}
