//! A reply while it streams, and the rules that make it a stored entry.

use outrigger_protocol::ids::random_bytes;
use serde_json::{Map, Value};

use super::{Decoder, Model, ending::Ending, error::Problem, opaque};
use gateway_domain::entry::{Assistant, Stop, ToolCall, Usage};

/// Far more than models ask for at once, and few enough for two hex digits in a replayed id.
pub const MAX_CALLS: usize = 256;
/// Real ids and names are under 64 bytes, but some servers pack a signature into an id.
const MAX_ID_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 64;
/// What a block or an item counts for, so that endless empty ones meet the size limit.
const BLOCK_BYTES: usize = 64;

#[derive(Default)]
pub struct Draft {
    pub text: String,
    pub thinking: String,
    pub usage: Usage,
    /// Bytes of output of any kind. An event that adds none is a ping.
    pub size: usize,
    /// Set once the provider has said why it stopped.
    pub ending: Option<Ending>,
    /// Set by the last event of the stream.
    pub ended: bool,
    calls: Vec<ToolCall>,
}

impl Draft {
    pub fn say(&mut self, text: &str) {
        self.size += text.len();
        self.text.push_str(text);
    }

    pub fn think(&mut self, text: &str) {
        self.size += text.len();
        self.thinking.push_str(text);
    }

    pub fn open_block(&mut self) {
        self.size += BLOCK_BYTES;
    }

    /// Takes the last event of the stream.
    pub fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
        self.ended = true;
    }

    /// Keeps the text of separate blocks apart.
    pub fn end_paragraph(text: &mut String) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push_str("\n\n");
        }
    }

    /// Adds a call, and gives it as it is to be replayed. It gets an id of ours if its own is missing or unusable.
    pub fn call(&mut self, id: &str, name: &str, arguments: &str) -> ToolCall {
        let usable = (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_graphic());
        let unique = usable && self.calls.iter().take(MAX_CALLS).all(|call| call.id != id);
        let call = ToolCall {
            id: if unique {
                id.into()
            } else {
                format!("call_{}", hex::encode(random_bytes::<8>()))
            },
            name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].into(),
            arguments: if arguments.trim().is_empty() {
                "{}"
            } else {
                arguments
            }
            .into(),
        };
        let replayed = replayable(&call);
        self.calls.push(call);
        replayed
    }

    pub fn finish(
        &mut self,
        decoder: &mut dyn Decoder,
        model: &Model,
    ) -> Result<Assistant, Problem> {
        let ending = self
            .ending
            .clone()
            .ok_or_else(|| Problem::broken("the stream ended without a final event"))?;
        let stop = ending.stop();
        // Nothing of a cut or refused reply can be trusted to be whole, so only its text is kept.
        let whole = ending.is_whole();
        let messages = if whole {
            decoder.finish(self)
        } else {
            Vec::new()
        };
        if self.calls.len() > MAX_CALLS {
            return Err(Problem::broken(format!(
                "the reply has more than {MAX_CALLS} tool calls"
            )));
        }
        // Providers refuse a history with a reply that holds nothing but reasoning.
        let replayed = whole
            && (!self.calls.is_empty() || !self.text.trim().is_empty() || stop == Stop::Pause);
        let mut reply = Assistant {
            model: model.reference.clone(),
            api: model.api,
            stop: if self.calls.is_empty() {
                stop
            } else {
                Stop::ToolUse
            },
            text: std::mem::take(&mut self.text),
            thinking: std::mem::take(&mut self.thinking),
            calls: std::mem::take(&mut self.calls),
            usage: model.priced(self.usage),
            opaque: String::new(),
        };
        if replayed && !messages.is_empty() {
            reply.opaque = opaque::pack(messages, &reply);
        }
        Ok(reply)
    }
}

/// The call with a name and arguments that no provider refuses in a history. Its result tells the model what was wrong.
pub fn replayable(call: &ToolCall) -> ToolCall {
    let plain = !call.name.is_empty()
        && call
            .name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    let is_object = serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok();
    ToolCall {
        id: call.id.clone(),
        name: if plain { &call.name } else { "unknown" }.into(),
        arguments: if is_object { &call.arguments } else { "{}" }.into(),
    }
}

/// Overwrites a count if the event has one. Providers send running totals, and null for "unchanged".
pub fn update(count: &mut u64, value: &Value) {
    *count = value.as_u64().unwrap_or(*count);
}
