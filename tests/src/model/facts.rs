//! Taking the notes of facts out of a request, so that requests from two machines can be compared.
//! The tool that only a local session is offered goes too.

use serde_json::Value;

const NOTE_START: &str = "<note>\nFacts about where you work";
/// The start of each text that ends with a signature or an id, which the scripted model derives from
/// the history.
const DERIVED: [&str; 5] = ["sig+", "call_s", "rs_", "msg_", "Images from the call "];

pub(super) fn remove(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !is_note(item) && !is_dispatch_tool(item));
            items.iter_mut().for_each(remove);
        }
        Value::Object(fields) => {
            // The key is a hash of the first message, which is such a note.
            fields.remove("prompt_cache_key");
            fields.values_mut().for_each(remove);
        }
        Value::String(text) => {
            if let Some(start) = DERIVED.iter().find(|start| text.starts_with(**start)) {
                text.truncate(start.len());
            }
        }
        _ => {}
    }
}

/// Whether this is such a note, or a message or block that holds nothing else.
fn is_note(value: &Value) -> bool {
    match value {
        Value::String(text) => text.starts_with(NOTE_START),
        Value::Array(items) => matches!(&items[..], [only] if is_note(only)),
        Value::Object(_) => is_note(&value["content"]) || is_note(&value["text"]),
        _ => false,
    }
}

fn is_dispatch_tool(value: &Value) -> bool {
    let tool = value.get("function").unwrap_or(value);
    tool["name"] == "dispatch_worker" && tool["description"].is_string()
}
