//! Streams from servers that depart from their API.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{LIMITS, decode, encode, events, reply_of};
use crate::Cause;
use gateway_domain::entry::Api;

const LS: &str = r#"{"command":"ls"}"#;
const PWD: &str = r#"{"command":"pwd"}"#;

fn chat(deltas: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let chunks = deltas
        .into_iter()
        .map(|delta| json!({ "choices": [{ "delta": delta }] }));
    chunks
        .chain([json!({ "choices": [{ "finish_reason": "stop" }] })])
        .collect()
}

/// Each fragment is an id, a name and arguments, all at index 0.
async fn assert_calls(fragments: &[[&str; 3]], expected: &[&str]) {
    let deltas = fragments.iter().map(|[id, name, arguments]| {
        json!({ "tool_calls": [{ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } }] })
    });
    let reply = reply_of(Api::OpenAiChat, &chat(deltas)).await.unwrap();
    let calls: Vec<_> = reply
        .calls
        .iter()
        .map(|call| format!("{} {}", call.name, call.arguments))
        .collect();
    let expected: Vec<_> = expected
        .iter()
        .map(|arguments| format!("exec {arguments}"))
        .collect();
    assert_eq!(calls, expected, "{fragments:?}");
}

#[tokio::test]
async fn a_call_is_one_call_however_its_fragments_are_labelled() {
    let (start, end) = LS.split_at(5);
    assert_calls(
        &[
            ["a", "exec", ""],
            ["b", "", start],
            ["c", "", end],
            ["d", "", ""],
        ],
        &[LS],
    )
    .await;
    assert_calls(&[["a", "exec", start], ["b", "exec", end]], &[LS]).await;
    assert_calls(&[["", "exec", start], ["", "exec", end]], &[LS]).await;
    assert_calls(&[["a", "exec", start], ["a", "exec", end]], &[LS]).await;
    assert_calls(&[["a", "", ""], ["", "exec", start], ["", "", end]], &[LS]).await;
}

#[tokio::test]
async fn a_call_that_opens_empty_is_continued_under_a_new_id_and_the_same_name() {
    let (start, end) = LS.split_at(5);
    let opening = ["a", "exec", ""];
    assert_calls(&[opening, ["b", "exec", LS]], &[LS]).await;
    assert_calls(&[opening, ["b", "exec", start], ["c", "exec", end]], &[LS]).await;
}

#[tokio::test]
async fn arguments_that_are_sent_again_count_once() {
    let (start, end) = LS.split_at(5);
    for [id, name] in [
        ["", ""],
        ["a", ""],
        ["a", "exec"],
        ["", "exec"],
        ["b", ""],
        ["b", "exec"],
    ] {
        assert_calls(
            &[["a", "exec", start], ["", "", end], [id, name, LS]],
            &[LS],
        )
        .await;
    }
    assert_calls(
        &[["a", "exec", r#"{ "command": "ls" }"#], ["a", "exec", LS]],
        &[LS],
    )
    .await;
    assert_calls(
        &[["a", "exec", start], ["", "", &LS[..9]], ["", "", LS]],
        &[LS],
    )
    .await;
    assert_calls(
        &[["a", "exec", "{}"], ["", "", start], ["", "", end]],
        &[LS],
    )
    .await;
    assert_calls(
        &[
            ["a", "exec", r#"{"a":"#],
            ["", "", r#"{"a":1}"#],
            ["", "", "}"],
        ],
        &[r#"{"a":{"a":1}}"#],
    )
    .await;
}

#[tokio::test]
async fn two_calls_at_one_index_stay_two() {
    let (start, end) = PWD.split_at(5);
    for [first, second] in [["a", "b"], ["", ""], ["a", "a"]] {
        assert_calls(
            &[[first, "exec", LS], [second, "exec", start], ["", "", end]],
            &[LS, PWD],
        )
        .await;
    }
    assert_calls(&[["a", "exec", LS], ["b", "exec", LS]], &[LS, LS]).await;
    assert_calls(&[["", "exec", LS], ["", "exec", LS]], &[LS, LS]).await;
    assert_calls(
        &[
            ["a", "exec", ""],
            ["b", "exec", ""],
            ["a", "", LS],
            ["b", "", PWD],
        ],
        &[LS, PWD],
    )
    .await;
    assert_calls(
        &[
            ["a", "exec", ""],
            ["b", "", LS],
            ["c", "exec", ""],
            ["d", "", PWD],
        ],
        &[LS, PWD],
    )
    .await;
    assert_calls(
        &[
            ["a", "", ""],
            ["", "exec", LS],
            ["b", "", ""],
            ["", "exec", PWD],
        ],
        &[LS, PWD],
    )
    .await;
}

#[tokio::test]
async fn a_call_that_the_other_apis_repeat_counts_once() {
    let again = json!({ "type": "input_json_delta", "partial_json": "{\"n\":1}" });
    let mut anthropic = events(Api::Anthropic);
    anthropic.insert(
        12,
        json!({ "type": "content_block_delta", "index": 2, "delta": again }),
    );
    let mut responses = events(Api::OpenAiResponses);
    responses.insert(6, responses[5].clone());
    for (api, stream) in [
        (Api::Anthropic, anthropic),
        (Api::OpenAiResponses, responses),
    ] {
        assert_eq!(
            reply_of(api, &stream).await,
            reply_of(api, &events(api)).await,
            "{api:?}"
        );
    }
}

#[tokio::test]
async fn content_in_parts_is_read_whole() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "hm" }] });
    let parts = json!([thinking, { "type": "text", "text": "Do not " }]);
    let stream = chat([
        json!({ "content": parts }),
        json!({ "content": "merge this." }),
    ]);
    let reply = reply_of(Api::OpenAiChat, &stream).await.unwrap();
    assert_eq!([reply.text, reply.thinking], ["Do not merge this.", "hm"]);
}

#[tokio::test]
async fn what_only_the_last_event_holds_is_not_dropped() {
    let whole = json!({ "choices": [{ "message": { "content": "Do not merge." }, "finish_reason": "stop" }] });
    assert_eq!(
        reply_of(Api::OpenAiChat, &[whole]).await.unwrap().text,
        "Do not merge."
    );

    let message =
        json!({ "type": "message", "role": "assistant", "content": [{ "text": "Do not merge." }] });
    let call = json!({ "type": "function_call", "call_id": "a", "name": "exec", "arguments": LS });
    let stream = [
        json!({ "type": "response.output_text.delta", "delta": "merge." }),
        json!({ "type": "response.output_item.done", "item": message }),
        json!({ "type": "response.completed", "response": { "output": [message, call] } }),
    ];
    let reply = reply_of(Api::OpenAiResponses, &stream).await.unwrap();
    assert_eq!(
        (reply.text.as_str(), reply.calls.len()),
        ("Do not merge.", 1)
    );
}

#[tokio::test]
async fn null_events_and_pings_of_any_shape_are_skipped() {
    for &api in Api::ALL {
        let wire = encode(&events(api)).replace(
            ": a comment\n",
            "data: null\n\nevent: ping\ndata: alive\n\n",
        );
        let (reply, _) = decode(api, wire.as_bytes(), &mut Rng::with_seed(1)).await;
        assert_eq!(reply, reply_of(api, &events(api)).await, "{api:?}");
    }
}

#[tokio::test]
async fn a_character_split_into_surrogates_across_events_is_joined() {
    for &api in Api::ALL {
        let mut stream = events(api);
        let place = stream
            .iter()
            .position(|event| event.to_string().contains('🌍'))
            .unwrap();
        let whole = encode(&[stream.remove(place)]);
        let first = whole.replace('🌍', r"\ud83c");
        let second = whole.replace("héllo 🌍", r"\uDF0D");
        let wire = [
            encode(&stream[..place]),
            first,
            second,
            encode(&stream[place..]),
        ]
        .concat();
        let (reply, shown) = decode(api, wire.as_bytes(), &mut Rng::with_seed(1)).await;
        assert_eq!(reply, reply_of(api, &events(api)).await, "{api:?}");
        assert_eq!(shown, "héllo 🌍");
    }
    let wire = encode(&chat([json!({ "content": "TEXT" })]))
        .replace("TEXT", r"\udf0d \ud83c \\ud83c \ud83c\udf0d");
    let (reply, _) = decode(Api::OpenAiChat, wire.as_bytes(), &mut Rng::with_seed(1)).await;
    assert_eq!(reply.unwrap().text, "\u{fffd} \u{fffd} \\ud83c 🌍");
}

#[tokio::test]
async fn every_part_of_a_reply_counts_toward_the_size_limit() {
    let large = "x".repeat(LIMITS.reply_bytes);
    let signed =
        json!({ "tool_calls": [{ "function": { "name": "exec" }, "extra_content": large }] });
    let block = json!({ "type": "text", "text": "", "citations": large });
    let message = json!({ "type": "message", "content": [{ "text": large }] });
    let cases = [
        (Api::OpenAiChat, chat([signed])),
        (
            Api::OpenAiChat,
            chat([json!({ "reasoning_details": [{ "signature": large }] })]),
        ),
        (
            Api::Anthropic,
            vec![json!({ "type": "content_block_start", "index": 0, "content_block": block })],
        ),
        (
            Api::OpenAiResponses,
            vec![json!({ "type": "response.completed", "response": { "output": [message] } })],
        ),
    ];
    for (number, (api, stream)) in cases.into_iter().enumerate() {
        assert_eq!(
            reply_of(api, &stream).await.err(),
            Some(Cause::TooLarge),
            "case {number}"
        );
    }
}
