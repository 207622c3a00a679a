//! Streams from servers that depart from their API.

use gateway_domain::entry::Api;
use serde_json::{Value, json};

use super::{
    LIMITS, decode_text, reply_of,
    samples::{
        block_start, call_item, chat_delta, input_delta, item_done, message_item, sample_events,
    },
    to_wire,
};
use crate::ErrorCause;

const LS: &str = r#"{"command":"ls"}"#;
const PWD: &str = r#"{"command":"pwd"}"#;

/// A whole Chat Completions stream with these deltas.
fn chat_stream(deltas: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut events: Vec<_> = deltas.into_iter().map(chat_delta).collect();
    events.push(json!({ "choices": [{ "finish_reason": "stop" }] }));
    events
}

/// Each fragment is an id, a name and arguments, all at index 0. `expected` has the arguments of
/// each call of `exec` that they must give.
async fn assert_calls(fragments: &[[&str; 3]], expected: &[&str]) {
    let deltas = fragments.iter().map(|[id, name, arguments]| {
        let function = json!({ "name": name, "arguments": arguments });
        json!({ "tool_calls": [{ "index": 0, "id": id, "function": function }] })
    });
    let events = chat_stream(deltas);
    let calls = reply_of(Api::OpenAiChat, &events).await.unwrap().calls;

    let arguments: Vec<_> = calls.iter().map(|call| call.arguments.as_str()).collect();
    let are_all_exec = calls.iter().all(|call| call.name == "exec");
    assert_eq!(arguments, expected, "{fragments:?}");
    assert!(are_all_exec, "{fragments:?}");
}

#[tokio::test]
async fn a_call_is_one_call_however_its_fragments_are_labelled() {
    let (start, end) = LS.split_at(5);
    let new_id_each_time = [
        ["a", "exec", ""],
        ["b", "", start],
        ["c", "", end],
        ["d", "", ""],
    ];
    assert_calls(&new_id_each_time, &[LS]).await;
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
    for id in ["", "a", "b"] {
        for name in ["", "exec"] {
            let whole_at_the_end = [["a", "exec", start], ["", "", end], [id, name, LS]];
            assert_calls(&whole_at_the_end, &[LS]).await;
        }
    }

    let spaced_differently = [["a", "exec", r#"{ "command": "ls" }"#], ["a", "exec", LS]];
    assert_calls(&spaced_differently, &[LS]).await;

    let running_total = [["a", "exec", start], ["", "", &LS[..9]], ["", "", LS]];
    assert_calls(&running_total, &[LS]).await;

    let placeholder_first = [["a", "exec", "{}"], ["", "", start], ["", "", end]];
    assert_calls(&placeholder_first, &[LS]).await;

    let only_looks_repeated = [
        ["a", "exec", r#"{"a":"#],
        ["", "", r#"{"a":1}"#],
        ["", "", "}"],
    ];
    assert_calls(&only_looks_repeated, &[r#"{"a":{"a":1}}"#]).await;
}

#[tokio::test]
async fn two_calls_at_one_index_stay_two() {
    let (start, end) = PWD.split_at(5);
    for [first, second] in [["a", "b"], ["", ""], ["a", "a"]] {
        let fragments = [[first, "exec", LS], [second, "exec", start], ["", "", end]];
        assert_calls(&fragments, &[LS, PWD]).await;
    }
    assert_calls(&[["a", "exec", LS], ["b", "exec", LS]], &[LS, LS]).await;
    assert_calls(&[["", "exec", LS], ["", "exec", LS]], &[LS, LS]).await;

    let interleaved = [
        ["a", "exec", ""],
        ["b", "exec", ""],
        ["a", "", LS],
        ["b", "", PWD],
    ];
    assert_calls(&interleaved, &[LS, PWD]).await;

    let new_id_each_time = [
        ["a", "exec", ""],
        ["b", "", LS],
        ["c", "exec", ""],
        ["d", "", PWD],
    ];
    assert_calls(&new_id_each_time, &[LS, PWD]).await;

    let id_before_name = [
        ["a", "", ""],
        ["", "exec", LS],
        ["b", "", ""],
        ["", "exec", PWD],
    ];
    assert_calls(&id_before_name, &[LS, PWD]).await;
}

#[tokio::test]
async fn a_call_that_the_other_apis_repeat_counts_once() {
    let mut anthropic = sample_events(Api::Anthropic);
    anthropic.insert(12, input_delta(2, "{\"n\":1}"));
    let mut responses = sample_events(Api::OpenAiResponses);
    responses.insert(6, responses[5].clone());

    for (api, events) in [
        (Api::Anthropic, anthropic),
        (Api::OpenAiResponses, responses),
    ] {
        let expected = reply_of(api, &sample_events(api)).await;
        assert_eq!(reply_of(api, &events).await, expected, "{api:?}");
    }
}

#[tokio::test]
async fn content_in_parts_is_read_whole() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "hm" }] });
    let parts = json!([thinking, { "type": "text", "text": "Do not " }]);
    let events = chat_stream([
        json!({ "content": parts }),
        json!({ "content": "merge this." }),
    ]);

    let reply = reply_of(Api::OpenAiChat, &events).await.unwrap();
    assert_eq!(reply.text, "Do not merge this.");
    assert_eq!(reply.thinking, "hm");
}

#[tokio::test]
async fn what_only_the_last_event_holds_is_not_dropped() {
    let choice = json!({ "message": { "content": "Do not merge." }, "finish_reason": "stop" });
    let events = [json!({ "choices": [choice] })];
    let reply = reply_of(Api::OpenAiChat, &events).await.unwrap();
    assert_eq!(reply.text, "Do not merge.");

    let message = message_item("Do not merge.");
    let call = call_item("a", LS);
    let events = [
        json!({ "type": "response.output_text.delta", "delta": "merge." }),
        item_done(message.clone()),
        json!({ "type": "response.completed", "response": { "output": [message, call] } }),
    ];
    let reply = reply_of(Api::OpenAiResponses, &events).await.unwrap();
    assert_eq!(reply.text, "Do not merge.");
    assert_eq!(reply.calls.len(), 1);
}

#[tokio::test]
async fn null_events_and_pings_of_any_shape_are_skipped() {
    let noise = "data: null\n\nevent: ping\ndata: alive\n\n";
    for &api in Api::ALL {
        let events = sample_events(api);
        let wire = to_wire(&events).replace(": a comment\n", noise);
        let decoded = decode_text(api, &wire).await;
        assert_eq!(decoded.reply, reply_of(api, &events).await, "{api:?}");
    }
}

#[tokio::test]
async fn a_character_split_into_surrogates_across_events_is_joined() {
    for &api in Api::ALL {
        let events = sample_events(api);
        let place = events
            .iter()
            .position(|event| event.to_string().contains('🌍'))
            .unwrap();
        let whole = to_wire(&events[place..=place]);
        let wire = [
            to_wire(&events[..place]),
            whole.replace('🌍', r"\ud83c"),
            whole.replace("héllo 🌍", r"\uDF0D"),
            to_wire(&events[place + 1..]),
        ];

        let decoded = decode_text(api, &wire.concat()).await;
        assert_eq!(decoded.reply, reply_of(api, &events).await, "{api:?}");
        assert_eq!(decoded.shown, "héllo 🌍");
    }
}

#[tokio::test]
async fn a_surrogate_without_a_partner_is_replaced() {
    let wire = to_wire(&chat_stream([json!({ "content": "TEXT" })]))
        .replace("TEXT", r"\udf0d \ud83c \\ud83c \ud83c\udf0d");
    let reply = decode_text(Api::OpenAiChat, &wire).await.reply.unwrap();
    assert_eq!(reply.text, "\u{fffd} \u{fffd} \\ud83c 🌍");
}

#[tokio::test]
async fn every_part_of_a_reply_counts_toward_the_size_limit() {
    let large = "x".repeat(LIMITS.max_reply_bytes);
    let call = json!({ "function": { "name": "exec" }, "extra_content": large });
    let reasoning = json!({ "reasoning_details": [{ "signature": large }] });
    let block = json!({ "type": "text", "text": "", "citations": large });
    let output = [message_item(&large)];
    let completed = json!({ "type": "response.completed", "response": { "output": output } });
    let cases = [
        (
            Api::OpenAiChat,
            chat_stream([json!({ "tool_calls": [call] })]),
        ),
        (Api::OpenAiChat, chat_stream([reasoning])),
        (Api::Anthropic, vec![block_start(0, block)]),
        (Api::OpenAiResponses, vec![completed]),
    ];

    for (number, (api, events)) in cases.into_iter().enumerate() {
        let cause = reply_of(api, &events).await.err();
        assert_eq!(cause, Some(ErrorCause::TooLarge), "case {number}");
    }
}
