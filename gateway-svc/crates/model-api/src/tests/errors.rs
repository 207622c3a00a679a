//! The failures that providers report.

use std::time::Duration;

use http::HeaderMap;
use serde_json::{Value, json};

use crate::raw_error::RawError;

#[track_caller]
fn check_cause(expected: &str, status: Option<u16>, error: Value) {
    let body = json!({ "error": error });
    assert_eq!(RawError::reported(status, &body).cause.word(), expected);
}

#[test]
fn a_spent_quota_is_told_from_a_rate_limit() {
    let spend_limit = json!({ "details": { "error_code": "enforced_spend_limit_reached" } });
    let no_credit = json!({ "message": "Your credit balance is too low" });
    check_cause("quota", Some(429), json!({ "code": "insufficient_quota" }));
    check_cause("quota", Some(429), spend_limit);
    check_cause("quota", Some(400), no_credit);

    let too_many_images = json!({ "message": "too many input images per minute" });
    check_cause("rate_limit", Some(429), too_many_images);
    check_cause("rate_limit", None, json!({ "code": 429 }));
}

#[test]
fn an_overflow_is_found_in_each_providers_words() {
    let with_status = [
        json!({ "message": "prompt is too long: 9 tokens > 8" }),
        json!({ "code": 400, "type": "exceed_context_size_error" }),
        json!({
            "message": "Provider returned error",
            "metadata": { "raw": "prompt is too long" },
        }),
        json!("tokens to keep is greater than the context length (n_keep: 10978 >= n_ctx: 8192)"),
    ];
    for error in with_status {
        check_cause("overflow", Some(400), error);
    }

    let in_stream = json!({ "code": "context_length_exceeded" });
    check_cause("overflow", None, in_stream);
}

#[test]
fn other_errors_are_told_apart_by_their_status() {
    check_cause("key", Some(401), json!({ "message": "invalid x-api-key" }));
    check_cause("model", Some(404), json!("model 'x' not found"));
    check_cause("refused", Some(400), json!({ "message": "unknown field" }));

    let error_page = json!("<link rel=icon type=image/x-icon>");
    let overloaded = json!({ "type": "overloaded_error" });
    check_cause("server_error", Some(503), error_page);
    check_cause("server_error", Some(529), overloaded);
}

#[test]
fn hints_about_retrying_are_followed() {
    let waits = [
        ("retry-after", "2", Some(Duration::from_secs(2))),
        ("retry-after-ms", "250", Some(Duration::from_millis(250))),
        ("retry-after", "-1", None),
    ];
    for (header, value, wait) in waits {
        let error = server_error_with(header, value);
        assert!(error.is_transient, "{header}: {value}");
        assert_eq!(error.retry_after, wait, "{header}: {value}");
    }

    let permanent = server_error_with("x-should-retry", "false");
    assert!(!permanent.is_transient);
    assert_eq!(permanent.retry_after, None);

    let dated = server_error_with("retry-after", "Tue, 31 Dec 2999 23:59:59 GMT");
    assert!(dated.retry_after.unwrap() > Duration::from_hours(24));
}

fn server_error_with(header: &'static str, value: &str) -> RawError {
    let mut headers = HeaderMap::new();
    headers.insert(header, value.parse().unwrap());
    RawError::reported(Some(500), &Value::Null).with_hints(&headers)
}
