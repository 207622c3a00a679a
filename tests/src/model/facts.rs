//! Taking the notes of facts out of a request, so that requests from two machines can be compared.
//! The tool that only a local session is offered goes too.

use serde_json::Value;

const NOTE_START: &str = "<note>\nFacts about where you work";
/// The start of each text that ends with a signature or an id, which the scripted model derives from
/// the history.
const DERIVED: [&str; 5] = ["sig+", "call_s", "rs_", "msg_", "Images from the call "];

/// The words before a job's id, which is a hash of its call's id.
const BEFORE_JOB_ID: [&str; 2] = ["with id ", "output:"];
const JOB_ID_DIGITS: usize = 6;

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
            blank_job_ids(text);
        }
        _ => {}
    }
}

fn blank_job_ids(text: &mut String) {
    for lead in BEFORE_JOB_ID {
        let found = text.match_indices(lead);
        let starts: Vec<_> = found.map(|(index, _)| index + lead.len()).collect();
        for start in starts {
            let place = start..start + JOB_ID_DIGITS;
            let is_id = |word: &str| word.bytes().all(|byte| byte.is_ascii_hexdigit());
            if text.get(place.clone()).is_some_and(is_id) {
                text.replace_range(place, &"0".repeat(JOB_ID_DIGITS));
            }
        }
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
