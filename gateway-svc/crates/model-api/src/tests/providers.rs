//! What single providers need, or report in their own way.

use gateway_domain::entry::Api;
use serde_json::{Value, json};

use super::{
    exchange, model, reply_of, request,
    samples::{chat_delta, item_done, message_item, sample_events},
    user,
};
use crate::{ErrorCause, json::items, raw_error::RawError};

fn first_request(api: Api, id: &str, options: &str) -> Value {
    serde_json::from_str(&request(model(api, id, options), &[user("hi")])).unwrap()
}

#[tokio::test]
async fn deepseek_gets_a_reasoning_field_on_every_reply() {
    let api = Api::OpenAiChat;
    let of_another_model = reply_of(api, &sample_events(api)).await.unwrap();
    let stop = json!({ "choices": [{ "finish_reason": "stop" }] });
    let events = [chat_delta(json!({ "content": "hi" })), stop];
    let mut without_reasoning = reply_of(api, &events).await.unwrap();
    without_reasoning.model = "p/deepseek-v4-pro".into();
    let bodies = [exchange(of_another_model), exchange(without_reasoning)].concat();

    for (id, expected) in [("deepseek-v4-pro", json!(" ")), ("coder", Value::Null)] {
        let body: Value = serde_json::from_str(&request(model(api, id, ""), &bodies)).unwrap();
        let messages = items(&body["messages"]).iter();
        let replies = messages.filter(|message| message["role"] == "assistant");
        let fields: Vec<_> = replies.map(|reply| &reply["reasoning_content"]).collect();
        assert_eq!(fields, [&expected; 2], "{id}");
    }
}

#[test]
fn a_policy_stop_is_neither_a_bad_key_nor_retried() {
    let body = json!({ "error": {
        "code": "misalignment_policy_violation",
        "message": "Stopped.",
        "misalignment": { "detailed_explanation": "It deleted the backups." },
    } });
    for status in [Some(403), None] {
        let error = RawError::reported(status, &body);
        assert_eq!(
            (error.cause, error.is_transient),
            (ErrorCause::Policy, false)
        );
        assert!(error.detail.ends_with("Stopped. It deleted the backups."));
    }
}

#[test]
fn the_overflows_of_smaller_providers_are_known() {
    for message in [
        "Prompt too long",
        "Prompt exceeds max length",
        "Your request exceeded model token limit: 262144",
        "Range of input length should be [1, 30720]",
        "Input length 9 exceeds the maximum allowed input length of 8 tokens",
        "prompt token count of 9 exceeds the limit of 8",
    ] {
        let error = RawError::reported(Some(400), &json!({ "message": message }));
        assert_eq!(error.cause, ErrorCause::Overflow, "{message}");
    }
}

#[test]
fn claude_has_room_to_think_in_the_way_that_its_version_knows() {
    let api = Api::Anthropic;
    assert_eq!(
        first_request(api, "claude-opus-5-6", "")["max_tokens"],
        64_000
    );
    assert_eq!(
        model(api, "claude-opus-5-6", "").compaction_threshold(),
        800_000
    );
    assert_eq!(
        model(api, "claude-opus-9", "").compaction_threshold(),
        160_000
    );
    let small = first_request(api, "claude-opus-5-6", "context_window = 40000");
    assert_eq!(small["max_tokens"], 10_000);

    let older = first_request(api, "claude-haiku-4-5", "thinking = true");
    let budgeted = json!({ "type": "enabled", "budget_tokens": 16_000 });
    assert_eq!(older["thinking"], budgeted);
}

#[test]
fn an_openai_reasoning_model_is_not_sent_max_tokens_on_any_host() {
    let body = first_request(Api::OpenAiChat, "gpt-6-luna", "max_output_tokens = 9");
    assert_eq!(body["max_completion_tokens"], 9);
    assert_eq!(body.get("max_tokens"), None);
}

#[tokio::test]
async fn thinking_tokens_and_the_bill_of_the_users_own_key_are_counted() {
    let usage = json!({
        "prompt_tokens": 20,
        "completion_tokens": 424,
        "total_tokens": 1016,
        "cost": 0.001,
        "is_byok": true,
        "cost_details": { "upstream_inference_cost": 0.02 },
    });
    let last = json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage });
    let events = [chat_delta(json!({ "content": "hi" })), last];
    let usage = reply_of(Api::OpenAiChat, &events).await.unwrap().usage;
    assert_eq!((usage.output_tokens, usage.cost_micros), (996, 21_000));
}

#[tokio::test]
async fn reasoning_that_comes_only_in_the_last_event_is_kept() {
    let bare = json!({ "type": "reasoning", "id": "r" });
    let whole = json!({ "type": "reasoning", "id": "r", "encrypted_content": "SIGNED" });
    let output = json!([whole, message_item("hi")]);
    let events = [
        item_done(bare),
        item_done(message_item("hi")),
        json!({ "type": "response.completed", "response": { "output": output } }),
    ];
    let reply = reply_of(Api::OpenAiResponses, &events).await.unwrap();
    assert!(reply.opaque.contains("SIGNED"), "{}", reply.opaque);
}

#[test]
fn azure_is_asked_for_reasoning_whatever_its_deployment_is_called_until_it_refuses() {
    let table = "[models.p]\napi = 'openai-responses'\nbase_url = 'https://team.openai.azure.com/openai/v1'\n\
        models = ['production', 'gpt-4o']";
    let config = gateway_config::Config::parse("config.toml".as_ref(), table.into()).unwrap();
    let may_reason = |id| crate::Model::new("p", &config.models["p"], id).may_reason();
    assert!(may_reason("production") && !may_reason("gpt-4o"));

    let model = crate::Model::new("p", &config.models["p"], "production");
    let refusal = crate::Error {
        provider: "p".into(),
        cause: crate::ErrorCause::RequestRefused,
        detail: "HTTP 400: Encrypted content is not supported with this model.".into(),
        is_transient: false,
        retry_after: None,
    };
    assert!(model.learn_from(&refusal) && !model.may_reason());
    // Another session's request may have been on its way meanwhile.
    assert!(model.learn_from(&refusal));
}
