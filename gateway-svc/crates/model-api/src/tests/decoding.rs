//! The decoders under every way of splitting, cutting and mangling a stream.

use std::{collections::HashSet, io};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{Stream, StreamExt, stream};
use gateway_domain::entry::{Api, ReplyStop, Usage};
use serde_json::{Value, json};

use super::{
    DecodedStream, LIMITS, decode, exchange, model, reply_of, request,
    samples::{chat_delta, sample_events},
    to_wire,
};
use crate::{ErrorCause, stream::ReplyReader};

#[tokio::test]
async fn however_a_stream_is_split_the_reply_is_the_same() {
    let usage = Usage {
        input_tokens: 10,
        output_tokens: 5,
        cache_read_tokens: 7,
        ..Usage::default()
    };
    for (&api, seed) in Api::ALL.iter().cycle().zip(0..150) {
        let mut random = Rng::with_seed(seed);
        let line_end = if random.bool() { "\n" } else { "\r\n" };
        let wire = to_wire(&sample_events(api)).replace('\n', line_end);

        let DecodedStream { reply, shown } = decode(api, wire.as_bytes(), &mut random).await;

        let reply = reply.unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
        let calls: Vec<_> = reply
            .calls
            .iter()
            .map(|call| (call.id.as_str(), call.arguments.as_str()))
            .collect();
        assert_eq!(calls, [("a", "{\"n\":1}"), ("b", "{}")], "seed {seed}");
        assert_eq!(reply.text, "héllo 🌍", "seed {seed}");
        assert_eq!(shown, "héllo 🌍", "seed {seed}");
        assert_eq!(reply.thinking, "hm", "seed {seed}");
        assert_eq!(reply.stop, ReplyStop::ToolUse, "seed {seed}");
        assert_eq!(reply.usage, usage, "seed {seed}");
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_gives_no_reply() {
    let mut random = Rng::with_seed(2);
    for &api in Api::ALL {
        let wire = to_wire(&sample_events(api));
        for end in 0..wire.len() {
            let decoded = decode(api, &wire.as_bytes()[..end], &mut random).await;
            assert_eq!(decoded.reply, Err(ErrorCause::Broken), "{api:?} {end}");
        }
    }
}

#[tokio::test]
async fn an_error_event_anywhere_fails_the_reply() {
    let errors = [
        json!({ "type": "error", "message": "flat" }),
        json!({ "error": { "type": "overloaded_error" } }),
    ];
    for &api in Api::ALL {
        for error in &errors {
            for place in 0..sample_events(api).len() {
                let mut events = sample_events(api);
                events.insert(place, error.clone());
                let reply = reply_of(api, &events).await;
                assert_eq!(reply, Err(ErrorCause::Server), "{api:?} {place}");
            }
        }
    }
}

#[tokio::test]
async fn a_mangled_stream_gives_a_failure_or_a_reply_that_can_be_replayed() {
    for (&api, seed) in Api::ALL.iter().cycle().zip(0..3000) {
        let mut events = sample_events(api);
        mangle_events(&mut events, &mut Rng::with_seed(seed));
        let Ok(reply) = reply_of(api, &events).await else {
            continue;
        };

        let ids: HashSet<_> = reply.calls.iter().map(|call| call.id.clone()).collect();
        assert_eq!(ids.len(), reply.calls.len(), "seed {seed}");
        assert!(!ids.contains(""), "seed {seed}");

        let body = request(model(api, "m", ""), &exchange(reply));
        let parsed = serde_json::from_str::<Value>(&body);
        assert!(parsed.is_ok(), "seed {seed}: {body}");
        for id in ids {
            // Once in the call, and once in its result.
            let mentions = body.matches(&format!("id\":\"{id}\"")).count();
            assert!(mentions >= 2, "seed {seed}: {body}");
        }
    }
}

/// Drops, repeats or damages up to three events.
fn mangle_events(events: &mut Vec<Value>, random: &mut Rng) {
    for _ in 0..random.u8(1..4) {
        let place = random.usize(..events.len());
        let other = random.usize(..events.len());
        match random.u8(..5) {
            0 => drop(events.remove(place)),
            1 => events.insert(place, events[other].clone()),
            _ => mangle_value(&mut events[place], random),
        }
    }
}

/// Replaces the value, or more often one somewhere inside it, with a value of any type.
fn mangle_value(value: &mut Value, random: &mut Rng) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = random.choice(children)
        && random.u8(..5) > 0
    {
        mangle_value(child, random);
        return;
    }

    let replacements = [
        json!(null),
        json!(u64::MAX),
        json!(""),
        json!("a"),
        json!([1]),
        json!({}),
    ];
    *value = random.choice(replacements).unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_real_output_moves_the_stall_deadline() {
    // With real output the stream is read to its end, where it lacks a final event.
    for (text, cause) in [("", ErrorCause::Stalled), ("x", ErrorCause::Broken)] {
        let wire = Bytes::from(to_wire(&[chat_delta(json!({ "content": text }))]));
        let slow_body = stream::repeat(wire).take(10).then(async |chunk| {
            tokio::time::sleep(LIMITS.stall_deadline / 3).await;
            Ok(chunk)
        });
        assert_eq!(failure_of_chat_body(slow_body).await, Some(cause));
    }
}

#[tokio::test]
async fn an_endless_reply_or_event_meets_the_size_limit() {
    let whole_event = to_wire(&[chat_delta(json!({ "content": "x".repeat(999) }))]);
    let part_of_event = "data: x".repeat(999);
    for chunk in [whole_event, part_of_event] {
        let endless_body = stream::repeat(Bytes::from(chunk)).map(Ok);
        let cause = failure_of_chat_body(endless_body).await;
        assert_eq!(cause, Some(ErrorCause::TooLarge));
    }
}

async fn failure_of_chat_body(
    body: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Option<ErrorCause> {
    let model = model(Api::OpenAiChat, "m", "");
    let mut reader = ReplyReader::new(body, LIMITS);
    let reply = reader.read(&model, &mut |_, _| {}).await;
    reply.err().map(|error| error.cause)
}
