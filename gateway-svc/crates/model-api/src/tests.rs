//! The decoders under every way of splitting, cutting and mangling a stream, and the errors that providers send.

mod oddities;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Cause, Context, Model,
    error::Problem,
    stream::{Limits, Reader},
    string,
};
use gateway_config::Config;
use gateway_domain::entry::{Api, Assistant, Body, Prefix, Stop, ToolOutcome, ToolResult, Usage};

const LIMITS: Limits = Limits {
    stall: Duration::from_mins(1),
    reply_bytes: 1 << 16,
};

fn model(api: Api, id: &str, more: &str) -> Arc<Model> {
    let table = format!(
        "[models.p]\napi = {:?}\nbase_url = 'http://example.com'\nmodels = [{id:?}]\n{more}",
        api.word()
    );
    let config = Config::parse("config.toml".as_ref(), table).unwrap();
    Arc::new(Model::new("p", &config.models["p"], id))
}

/// Reasoning, text and two calls. The last event is the one that confirms them.
fn events(api: Api) -> Vec<Value> {
    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta =
        |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let stop = |index| json!({ "type": "content_block_stop", "index": index });
    let item =
        |stage, item| json!({ "type": format!("response.output_item.{stage}"), "item": item });
    let call = |id, arguments| json!({ "type": "function_call", "call_id": id, "name": "exec", "arguments": arguments });
    let chunk = |delta| json!({ "choices": [{ "delta": delta }] });
    let fragment = |index, id: Option<&str>, arguments| {
        let function = json!({ "name": id.map(|_| "exec"), "arguments": arguments });
        chunk(json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }))
    };
    match api {
        Api::Anthropic => vec![
            json!({ "type": "message_start", "message": { "usage": { "input_tokens": 3, "cache_read_input_tokens": 7 } } }),
            start(0, json!({ "type": "thinking", "thinking": "" })),
            delta(0, json!({ "type": "thinking_delta", "thinking": "hm" })),
            delta(
                0,
                json!({ "type": "signature_delta", "signature": "SIGNED" }),
            ),
            stop(0),
            json!({ "type": "an_event_from_the_future" }),
            start(1, json!({ "type": "text", "text": "" })),
            delta(1, json!({ "type": "text_delta", "text": "héllo 🌍" })),
            stop(1),
            start(2, json!({ "type": "tool_use", "id": "a", "name": "exec" })),
            delta(
                2,
                json!({ "type": "input_json_delta", "partial_json": "{\"n\"" }),
            ),
            delta(
                2,
                json!({ "type": "input_json_delta", "partial_json": ":1}" }),
            ),
            stop(2),
            start(
                3,
                json!({ "type": "tool_use", "id": "b", "name": "exec", "input": {} }),
            ),
            stop(3),
            json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 5 } }),
            json!({ "type": "message_stop" }),
        ],
        Api::OpenAiResponses => vec![
            json!({ "type": "response.reasoning_summary_text.delta", "delta": "hm" }),
            item(
                "done",
                json!({ "type": "reasoning", "encrypted_content": "SIGNED" }),
            ),
            json!({ "type": "response.output_text.delta", "delta": "héllo 🌍" }),
            item(
                "done",
                json!({ "type": "message", "role": "assistant", "content": [{ "text": "héllo 🌍" }] }),
            ),
            item("added", call("a", "")),
            item("done", call("a", "{\"n\":1}")),
            item("added", call("b", "")),
            item("done", call("b", "")),
            json!({ "type": "response.completed", "response": {
                "usage": { "input_tokens": 10, "input_tokens_details": { "cached_tokens": 7 }, "output_tokens": 5 },
            } }),
        ],
        Api::OpenAiChat => vec![
            chunk(
                json!({ "reasoning_content": "hm", "reasoning_details": [{ "signature": "SIGNED" }] }),
            ),
            chunk(json!({ "content": "héllo 🌍" })),
            fragment(0, Some("a"), "{\"n\""),
            fragment(1, Some("b"), ""),
            fragment(0, None, ":1}"),
            json!({
                "choices": [{ "finish_reason": "tool_calls" }],
                "usage": { "prompt_tokens": 10, "prompt_tokens_details": { "cached_tokens": 7 }, "completion_tokens": 5 },
            }),
        ],
    }
}

fn encode(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!(": a comment\ndata: {event}\n\n"))
        .collect()
}

/// The reply or its failure, and the text that watchers were shown.
async fn decode(api: Api, wire: &[u8], random: &mut Rng) -> (Result<Assistant, Cause>, String) {
    let mut rest = Bytes::copy_from_slice(wire);
    let mut pieces = Vec::new();
    let longest = 1 << random.u32(..10);
    while !rest.is_empty() {
        pieces.push(io::Result::Ok(
            rest.split_to(random.usize(1..=longest).min(rest.len())),
        ));
    }
    let mut reader = Reader::new(stream::iter(pieces), LIMITS);
    let mut shown = String::new();
    let reply = reader
        .read(&model(api, "m", ""), &mut |text, _| shown.push_str(text))
        .await;
    (reply.map_err(|problem| problem.cause), shown)
}

async fn reply_of(api: Api, events: &[Value]) -> Result<Assistant, Cause> {
    decode(api, encode(events).as_bytes(), &mut Rng::with_seed(1))
        .await
        .0
}

fn request(model: Arc<Model>, bodies: &[Body]) -> String {
    let mut context = Context::new(
        model,
        Arc::new(Prefix {
            system: "system".into(),
            tools: Vec::new(),
        }),
    );
    (1..)
        .zip(bodies)
        .for_each(|(id, body)| context.push(gateway_domain::entry::EntryId::new(id), body));
    String::from_utf8(context.request().pieces.concat()).unwrap()
}

fn user(text: &str) -> Body {
    Body::User {
        text: text.into(),
        images: Vec::new(),
    }
}

/// A user's message, the reply, and a result for each of its calls.
fn exchange(reply: Assistant) -> Vec<Body> {
    let results: Vec<_> = (reply.calls.iter().map(|call| call.id.clone()))
        .map(|call_id| ToolResult {
            call_id,
            tool: "exec".into(),
            outcome: ToolOutcome::Ok,
            text: "ok".into(),
            images: vec![],
        })
        .collect();
    [user("go"), Body::Assistant(reply.into())]
        .into_iter()
        .chain(results.into_iter().map(Body::ToolResult))
        .collect()
}

#[tokio::test]
async fn however_a_stream_is_split_the_reply_is_the_same() {
    for (&api, seed) in Api::ALL.iter().cycle().zip(0..150) {
        let mut random = Rng::with_seed(seed);
        let wire = encode(&events(api)).replace('\n', if random.bool() { "\n" } else { "\r\n" });
        let (reply, shown) = decode(api, wire.as_bytes(), &mut random).await;
        let reply = reply.unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
        let calls: Vec<_> = reply
            .calls
            .iter()
            .map(|call| (call.id.as_str(), call.arguments.as_str()))
            .collect();
        assert_eq!(calls, [("a", "{\"n\":1}"), ("b", "{}")], "seed {seed}");
        assert_eq!(
            (&*reply.text, &*shown, &*reply.thinking),
            ("héllo 🌍", "héllo 🌍", "hm"),
            "seed {seed}"
        );
        let usage = Usage {
            input_tokens: 10,
            output_tokens: 5,
            cache_read_tokens: 7,
            ..Usage::default()
        };
        assert_eq!(
            (reply.stop, reply.usage),
            (Stop::ToolUse, usage),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_gives_no_reply() {
    let mut random = Rng::with_seed(2);
    for &api in Api::ALL {
        let wire = encode(&events(api));
        for end in 0..wire.len() {
            assert_eq!(
                decode(api, &wire.as_bytes()[..end], &mut random).await.0,
                Err(Cause::Broken),
                "{api:?} {end}"
            );
        }
    }
}

#[tokio::test]
async fn an_error_event_anywhere_fails_the_reply() {
    let errors = [
        json!({ "type": "error", "message": "flat" }),
        json!({ "error": { "type": "overloaded_error" } }),
    ];
    for (&api, error) in Api::ALL
        .iter()
        .flat_map(|api| errors.iter().map(move |error| (api, error)))
    {
        for place in 0..events(api).len() {
            let mut events = events(api);
            events.insert(place, error.clone());
            assert_eq!(
                reply_of(api, &events).await,
                Err(Cause::Server),
                "{api:?} {place}"
            );
        }
    }
}

fn mangle(value: &mut Value, random: &mut Rng) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match random.choice(children).filter(|_| random.u8(..5) > 0) {
        Some(child) => mangle(child, random),
        None => {
            *value = random
                .choice([
                    json!(null),
                    json!(u64::MAX),
                    json!(""),
                    json!("a"),
                    json!([1]),
                    json!({}),
                ])
                .unwrap()
        }
    }
}

#[tokio::test]
async fn a_mangled_stream_gives_a_failure_or_a_reply_that_can_be_replayed() {
    for (&api, seed) in Api::ALL.iter().cycle().zip(0..3000) {
        let mut random = Rng::with_seed(seed);
        let mut events = events(api);
        for _ in 0..random.u8(1..4) {
            let place = random.usize(..events.len());
            let other = random.usize(..events.len());
            match random.u8(..5) {
                0 => drop(events.remove(place)),
                1 => events.insert(place, events[other].clone()),
                _ => mangle(&mut events[place], &mut random),
            }
        }
        let Ok(reply) = reply_of(api, &events).await else {
            continue;
        };
        let ids: std::collections::HashSet<_> =
            reply.calls.iter().map(|call| call.id.clone()).collect();
        assert!(
            ids.len() == reply.calls.len() && !ids.contains(""),
            "seed {seed}"
        );
        let body = request(model(api, "m", ""), &exchange(reply));
        assert!(
            serde_json::from_str::<Value>(&body).is_ok(),
            "seed {seed}: {body}"
        );
        assert!(
            ids.iter()
                .all(|id| body.matches(&format!("id\":\"{id}\"")).count() >= 2),
            "seed {seed}: {body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_real_output_moves_the_stall_deadline() {
    for (event, outcome) in [
        (json!({ "content": "" }), Cause::Stalled),
        (json!({ "content": "x" }), Cause::Broken),
    ] {
        let wire = Bytes::from(encode(&[json!({ "choices": [{ "delta": event }] })]));
        let slowly = stream::repeat(wire).take(10).then(async |piece| {
            tokio::time::sleep(LIMITS.stall / 3).await;
            Ok(piece)
        });
        let read = Reader::new(slowly, LIMITS)
            .read(&model(Api::OpenAiChat, "m", ""), &mut |_, _| {})
            .await;
        assert_eq!(read.err().map(|problem| problem.cause), Some(outcome));
    }
}

#[tokio::test]
async fn an_endless_reply_or_event_meets_the_size_limit() {
    for piece in [
        encode(&[json!({ "choices": [{ "delta": { "content": "x".repeat(999) } }] })]),
        "data: x".repeat(999),
    ] {
        let endless = stream::repeat(Bytes::from(piece)).map(Ok);
        let read = Reader::new(endless, LIMITS)
            .read(&model(Api::OpenAiChat, "m", ""), &mut |_, _| {})
            .await;
        assert_eq!(
            read.err().map(|problem| problem.cause),
            Some(Cause::TooLarge)
        );
    }
}

#[tokio::test]
async fn opaque_blocks_go_back_only_to_the_model_that_made_them() {
    for &api in Api::ALL {
        let bodies = exchange(reply_of(api, &events(api)).await.unwrap());
        assert!(request(model(api, "m", ""), &bodies).contains("SIGNED"));
        for &other in Api::ALL {
            let body = request(model(other, "another", ""), &bodies);
            assert!(
                !body.contains("SIGNED") && body.matches("c00000201").count() == 2,
                "{body}"
            );
        }
    }
}

#[test]
fn options_take_each_apis_own_names() {
    let sent = |api, id, more: &str| {
        let mut body: Value =
            serde_json::from_str(&request(model(api, id, more), &[user("hi")])).unwrap();
        let options = [
            "thinking",
            "output_config",
            "reasoning",
            "reasoning_effort",
            "max_tokens",
            "max_output_tokens",
            "seed",
        ];
        body.as_object_mut()
            .unwrap()
            .retain(|name, _| options.contains(&name.as_str()));
        body
    };
    let tuned = "effort = 'high'\nmax_output_tokens = 9\nextra_body.seed = 1";
    let adaptive = json!({ "type": "adaptive", "display": "summarized" });
    assert_eq!(
        sent(Api::Anthropic, "claude-haiku-4-5", ""),
        json!({ "max_tokens": 32_000 })
    );
    assert_eq!(
        sent(Api::Anthropic, "claude-opus-5-6", tuned),
        json!({ "max_tokens": 9, "thinking": adaptive, "output_config": { "effort": "high" }, "seed": 1 })
    );
    assert_eq!(
        sent(Api::Anthropic, "m", "omit_fields = ['max_tokens']"),
        json!({})
    );
    assert_eq!(sent(Api::OpenAiResponses, "gpt-6-luna", ""), json!({}));
    assert_eq!(
        sent(
            Api::OpenAiResponses,
            "gpt-6-luna",
            &format!("{tuned}\nthinking = true")
        ),
        json!({ "reasoning": { "effort": "high", "summary": "auto" }, "max_output_tokens": 9, "seed": 1 })
    );
    assert_eq!(
        sent(Api::OpenAiChat, "m", tuned),
        json!({ "max_tokens": 9, "reasoning_effort": "high", "seed": 1 })
    );
}

#[tokio::test]
async fn roles_alternate_for_the_models_that_insist() {
    let reply = reply_of(Api::OpenAiChat, &events(Api::OpenAiChat))
        .await
        .unwrap();
    let bodies = [
        exchange(reply),
        vec![
            Body::ModelNote {
                text: "moved".into(),
            },
            user("stop"),
        ],
    ]
    .concat();
    let roles = |id| {
        let body: Value =
            serde_json::from_str(&request(model(Api::OpenAiChat, id, ""), &bodies)).unwrap();
        Vec::from_iter(
            body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|message| string(&message["role"])),
        )
        .join(" ")
    };
    assert_eq!(
        roles("Devstral-Small"),
        "system user assistant tool tool assistant user assistant user"
    );
    assert_eq!(roles("coder"), "system user assistant tool tool user user");
}

#[test]
fn cached_tokens_are_priced_apart() {
    let priced = model(
        Api::Anthropic,
        "m",
        "prices = { input = 3, output = 15, cache_read = 0.3 }",
    );
    let usage = Usage {
        input_tokens: 1000,
        output_tokens: 10,
        cache_read_tokens: 800,
        cache_write_tokens: 100,
        cost_micros: 1,
    };
    assert_eq!(priced.priced(usage).cost_micros, 300 + 240 + 300 + 150);
}

#[test]
fn errors_are_told_apart_with_or_without_a_status() {
    let cases = json!([
        [401, { "message": "invalid x-api-key" }, "key"],
        [429, { "code": "insufficient_quota" }, "quota"],
        [429, { "details": { "error_code": "enforced_spend_limit_reached" } }, "quota"],
        [400, { "message": "Your credit balance is too low" }, "quota"],
        [429, { "message": "too many input images per minute" }, "rate_limit"],
        [404, "model 'x' not found", "model"],
        [400, { "message": "prompt is too long: 9 tokens > 8" }, "overflow"],
        [400, { "code": 400, "type": "exceed_context_size_error" }, "overflow"],
        [400, { "message": "Provider returned error", "metadata": { "raw": "prompt is too long" } }, "overflow"],
        [null, { "code": "context_length_exceeded" }, "overflow"],
        [null, { "code": 429 }, "rate_limit"],
        [400, "tokens to keep is greater than the context length (n_keep: 10978 >= n_ctx: 8192)", "overflow"],
        [503, "<link rel=icon type=image/x-icon>", "server_error"],
        [529, { "type": "overloaded_error" }, "server_error"],
        [400, { "message": "unknown field" }, "refused"],
    ]);
    for case in cases.as_array().unwrap() {
        let problem = Problem::reported(
            case[0].as_u64().map(|status| status as u16),
            &json!({ "error": case[1] }),
        );
        assert_eq!(problem.cause.word(), string(&case[2]), "{case}");
    }
}

#[test]
fn hints_about_retrying_are_followed() {
    let hinted = |name: &'static str, value: &str| {
        let headers = [(http::HeaderName::from_static(name), value.parse().unwrap())]
            .into_iter()
            .collect();
        let problem = Problem::reported(Some(500), &Value::Null).hinted(&headers);
        (problem.passing, problem.retry_after)
    };
    assert_eq!(
        hinted("retry-after", "2"),
        (true, Some(Duration::from_secs(2)))
    );
    assert_eq!(
        hinted("retry-after-ms", "250"),
        (true, Some(Duration::from_millis(250)))
    );
    assert_eq!(hinted("retry-after", "-1"), (true, None));
    assert_eq!(hinted("x-should-retry", "false"), (false, None));
    assert!(
        hinted("retry-after", "Tue, 31 Dec 2999 23:59:59 GMT")
            .1
            .unwrap()
            > Duration::from_hours(24)
    );
}
