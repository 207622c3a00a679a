//! One reply as each API streams it.

use gateway_domain::entry::Api;
use serde_json::{Value, json};

/// Reasoning, text and two calls. The last event is the one that confirms them.
pub fn sample_events(api: Api) -> Vec<Value> {
    match api {
        Api::Anthropic => anthropic_events(),
        Api::OpenAiResponses => responses_events(),
        Api::OpenAiChat => chat_events(),
    }
}

fn anthropic_events() -> Vec<Value> {
    vec![
        json!({
            "type": "message_start",
            "message": { "usage": { "input_tokens": 3, "cache_read_input_tokens": 7 } },
        }),
        block_start(0, json!({ "type": "thinking", "thinking": "" })),
        block_delta(0, json!({ "type": "thinking_delta", "thinking": "hm" })),
        block_delta(
            0,
            json!({ "type": "signature_delta", "signature": "SIGNED" }),
        ),
        block_stop(0),
        json!({ "type": "an_event_from_the_future" }),
        block_start(1, json!({ "type": "text", "text": "" })),
        block_delta(1, json!({ "type": "text_delta", "text": "héllo 🌍" })),
        block_stop(1),
        block_start(2, json!({ "type": "tool_use", "id": "a", "name": "exec" })),
        input_delta(2, "{\"n\""),
        input_delta(2, ":1}"),
        block_stop(2),
        block_start(
            3,
            json!({ "type": "tool_use", "id": "b", "name": "exec", "input": {} }),
        ),
        block_stop(3),
        json!({
            "type": "message_delta",
            "delta": { "stop_reason": "tool_use" },
            "usage": { "output_tokens": 5 },
        }),
        json!({ "type": "message_stop" }),
    ]
}

pub fn block_start(index: u32, block: Value) -> Value {
    json!({ "type": "content_block_start", "index": index, "content_block": block })
}

fn block_delta(index: u32, delta: Value) -> Value {
    json!({ "type": "content_block_delta", "index": index, "delta": delta })
}

pub fn input_delta(index: u32, fragment: &str) -> Value {
    let delta = json!({ "type": "input_json_delta", "partial_json": fragment });
    block_delta(index, delta)
}

fn block_stop(index: u32) -> Value {
    json!({ "type": "content_block_stop", "index": index })
}

fn responses_events() -> Vec<Value> {
    let usage = json!({
        "input_tokens": 10,
        "input_tokens_details": { "cached_tokens": 7 },
        "output_tokens": 5,
    });
    vec![
        json!({ "type": "response.reasoning_summary_text.delta", "delta": "hm" }),
        item_done(json!({ "type": "reasoning", "encrypted_content": "SIGNED" })),
        json!({ "type": "response.output_text.delta", "delta": "héllo 🌍" }),
        item_done(message_item("héllo 🌍")),
        item_added(call_item("a", "")),
        item_done(call_item("a", "{\"n\":1}")),
        item_added(call_item("b", "")),
        item_done(call_item("b", "")),
        json!({ "type": "response.completed", "response": { "usage": usage } }),
    ]
}

fn item_added(item: Value) -> Value {
    json!({ "type": "response.output_item.added", "item": item })
}

pub fn item_done(item: Value) -> Value {
    json!({ "type": "response.output_item.done", "item": item })
}

pub fn message_item(text: &str) -> Value {
    json!({ "type": "message", "role": "assistant", "content": [{ "text": text }] })
}

pub fn call_item(id: &str, arguments: &str) -> Value {
    json!({ "type": "function_call", "call_id": id, "name": "exec", "arguments": arguments })
}

fn chat_events() -> Vec<Value> {
    let usage = json!({
        "prompt_tokens": 10,
        "prompt_tokens_details": { "cached_tokens": 7 },
        "completion_tokens": 5,
    });
    vec![
        chat_delta(json!({
            "reasoning_content": "hm",
            "reasoning_details": [{ "signature": "SIGNED" }],
        })),
        chat_delta(json!({ "content": "héllo 🌍" })),
        call_fragment(0, Some("a"), "{\"n\""),
        call_fragment(1, Some("b"), ""),
        call_fragment(0, None, ":1}"),
        json!({ "choices": [{ "finish_reason": "tool_calls" }], "usage": usage }),
    ]
}

pub fn chat_delta(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta }] })
}

/// The fragment that has the id has the name too.
fn call_fragment(index: u32, id: Option<&str>, arguments: &str) -> Value {
    let function = json!({ "name": id.map(|_| "exec"), "arguments": arguments });
    chat_delta(json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }))
}
