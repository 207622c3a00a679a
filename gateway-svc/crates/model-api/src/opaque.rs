//! A reply in the provider's own JSON, as it is stored.
//!
//! That JSON repeats the reply's text, its reasoning and its calls' arguments. When one of those
//! parts is very long it is stored only once, and the JSON holds its number between two
//! [`REFERENCE`] characters. Each write and read of an entry copies it several times, so this
//! halves what such a reply costs.

use std::borrow::Cow;

use gateway_domain::entry::Assistant;
use outrigger_protocol::ids::random_bytes;
use serde_json::Value;

/// JSON never holds a control character unescaped, so this cannot be mistaken for content.
const REFERENCE: &str = "\u{1}";
/// Longer than models' output limits allow, so that ordinary replies are stored as plain JSON.
const LONG_PART_BYTES: usize = 1 << 20;

/// The value of [`Assistant::opaque`] for the messages that this reply came as.
pub fn pack(messages: Vec<Value>, reply: &Assistant) -> String {
    let mut messages = Value::from(messages);
    if parts(reply).all(|part| part.len() < LONG_PART_BYTES) {
        return messages.to_string();
    }

    // The serialiser would escape a reference, so a string that no model can guess holds its place.
    let placeholder = hex::encode(random_bytes::<16>());
    replace_long_parts(&mut messages, reply, &placeholder);
    messages
        .to_string()
        .replace(&format!("\"{placeholder}"), REFERENCE)
        .replace(&format!("{placeholder}\""), REFERENCE)
}

/// The messages as a JSON array, or an empty string if none were kept.
pub fn unpack(reply: &Assistant) -> Cow<'_, str> {
    if !reply.opaque.contains(REFERENCE) {
        return reply.opaque.as_str().into();
    }

    // Plain JSON and the numbers of parts take turns.
    let mut json = String::new();
    let mut segments = reply.opaque.split(REFERENCE);
    while let Some(plain) = segments.next() {
        json.push_str(plain);
        if let Some(number) = segments.next() {
            let part = numbered_part(reply, number);
            json.push_str(&serde_json::to_string(&part).expect("a string can be serialised"));
        }
    }
    json.into()
}

/// The parts that can be referred to. Stored entries number them from 0 in this order.
fn parts(reply: &Assistant) -> impl Iterator<Item = &String> {
    let arguments = reply.calls.iter().map(|call| &call.arguments);
    [&reply.text, &reply.thinking].into_iter().chain(arguments)
}

fn numbered_part<'a>(reply: &'a Assistant, number: &str) -> Option<&'a String> {
    parts(reply).nth(number.parse().ok()?)
}

/// Replaces each string that is a long part of the reply with its number between two placeholders.
fn replace_long_parts(value: &mut Value, reply: &Assistant, placeholder: &str) {
    match value {
        Value::String(text) if text.len() >= LONG_PART_BYTES => {
            if let Some(number) = parts(reply).position(|part| part == text) {
                *text = format!("{placeholder}{number}{placeholder}");
            }
        }
        Value::Array(items) => {
            for item in items {
                replace_long_parts(item, reply, placeholder);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                replace_long_parts(field, reply, placeholder);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use gateway_domain::entry::{Api, ReplyStop, ToolCall, Usage};
    use serde_json::json;

    use super::*;

    #[test]
    fn long_parts_are_stored_once_and_replayed_exactly() {
        let text = "\"é\"\n\u{1}0\u{1}".repeat(LONG_PART_BYTES / 8);
        let arguments = json!({ "content": "x".repeat(LONG_PART_BYTES) }).to_string();
        let messages = vec![json!({
            "content": text,
            "reasoning": "\u{1}1\u{1}",
            "calls": [{ "arguments": arguments }],
        })];
        let mut reply = Assistant {
            model: "p/m".into(),
            api: Api::OpenAiChat,
            text,
            thinking: "\u{1}1\u{1}".into(),
            calls: vec![ToolCall {
                id: "a".into(),
                name: "write".into(),
                arguments,
            }],
            stop: ReplyStop::ToolUse,
            usage: Usage::default(),
            opaque: String::new(),
        };

        reply.opaque = pack(messages.clone(), &reply);
        assert!(reply.opaque.len() < 100, "{} bytes", reply.opaque.len());
        assert!(unpack(&reply) == serde_json::to_string(&messages).unwrap());
    }
}
