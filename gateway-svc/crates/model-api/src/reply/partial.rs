//! A reply while it streams, and the rules that make it a stored entry.

use std::mem;

use gateway_domain::entry::{Assistant, ReplyStop, ToolCall, Usage};
use outrigger_protocol::ids::random_bytes;
use serde_json::{Map, Value};

use super::stop_reason::StopReason;
use crate::{model::Model, opaque, raw_error::RawError};

/// Far more than models ask for at once, and few enough for two hex digits in a replayed id.
const MAX_CALLS: usize = 256;
/// Real ids and names are under 64 bytes, but some servers pack a signature into an id.
const MAX_ID_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 64;
/// What a block or an item counts for, so that endless empty ones meet the size limit.
const BLOCK_BYTES: usize = 64;

/// What a stream has brought so far. An API's decoder fills it in.
#[derive(Default)]
pub struct PartialReply {
    pub text: String,
    pub thinking: String,
    pub usage: Usage,
    /// Output of any kind, for the size limit and the stall deadline. An event that adds none is a
    /// ping.
    pub output_bytes: usize,
    /// Set once the provider has said why it stopped. In Chat Completions, usage may still follow.
    pub stop_reason: Option<StopReason>,
    /// Whether the stream's last event has come.
    pub has_ended: bool,
    calls: Vec<ToolCall>,
}

impl PartialReply {
    pub fn push_text(&mut self, text: &str) {
        self.output_bytes += text.len();
        self.text.push_str(text);
    }

    pub fn push_thinking(&mut self, text: &str) {
        self.output_bytes += text.len();
        self.thinking.push_str(text);
    }

    /// Counts a new block, item or call toward the size limit.
    pub fn count_block(&mut self) {
        self.output_bytes += BLOCK_BYTES;
    }

    /// Records the stream's last event.
    pub fn end(&mut self, reason: StopReason) {
        self.stop_reason = Some(reason);
        self.has_ended = true;
    }

    /// Adds a call, and returns it as it is to be replayed. It gets a random id if the provider's
    /// is missing, unusable or taken.
    pub fn add_call(&mut self, id: &str, name: &str, arguments: &str) -> ToolCall {
        let id = if self.can_keep_id(id) {
            id.into()
        } else {
            format!("call_{}", hex::encode(random_bytes::<8>()))
        };
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let arguments = if arguments.trim().is_empty() {
            "{}"
        } else {
            arguments
        };

        let call = ToolCall {
            id,
            name: name.into(),
            arguments: arguments.into(),
        };
        let replayed = replayable(&call);
        self.calls.push(call);
        replayed
    }

    /// Takes out the finished reply. The usage and the reason for stopping stay, for the audit.
    ///
    /// `finish_decoding` adds the calls, and returns the reply's messages in the provider's JSON.
    pub fn finish(
        &mut self,
        model: &Model,
        finish_decoding: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Result<Assistant, RawError> {
        let Some(reason) = &self.stop_reason else {
            return Err(RawError::broken("the stream ended without a final event"));
        };
        let mut stop = reason.stored_stop();

        // A cut or refused reply may stop inside a call or a signed block, so only its text is
        // kept.
        let messages = if reason.is_reply_whole() {
            finish_decoding(self)
        } else {
            Vec::new()
        };
        check_call_count(self.calls.len())?;
        if !self.calls.is_empty() {
            stop = ReplyStop::ToolUse;
        }

        let mut reply = Assistant {
            model: model.reference.clone(),
            api: model.api,
            stop,
            text: mem::take(&mut self.text),
            thinking: mem::take(&mut self.thinking),
            calls: mem::take(&mut self.calls),
            usage: model.priced(self.usage),
            opaque: String::new(),
        };

        // Providers refuse a history with a reply that holds nothing but reasoning.
        let can_be_replayed =
            !reply.calls.is_empty() || !reply.text.trim().is_empty() || stop == ReplyStop::Pause;
        if can_be_replayed && !messages.is_empty() {
            reply.opaque = opaque::pack(messages, &reply);
        }
        Ok(reply)
    }

    fn can_keep_id(&self, id: &str) -> bool {
        let is_usable = (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_graphic());
        // A reply with more calls than this fails anyway, and comparing them all would be
        // quadratic.
        let mut earlier_calls = self.calls.iter().take(MAX_CALLS);
        is_usable && earlier_calls.all(|call| call.id != id)
    }
}

/// Fails a reply that has too many tool calls.
pub fn check_call_count(count: usize) -> Result<(), RawError> {
    if count > MAX_CALLS {
        let detail = format!("the reply has more than {MAX_CALLS} tool calls");
        return Err(RawError::broken(detail));
    }
    Ok(())
}

/// Keeps the text of the next block apart from the text so far.
pub fn end_paragraph(text: &mut String) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push_str("\n\n");
    }
}

/// The call with a name and arguments that no provider refuses in a history.
///
/// The stored call keeps what the model wrote, so that its result can tell the model what was
/// wrong.
pub fn replayable(call: &ToolCall) -> ToolCall {
    let is_plain_name = !call.name.is_empty() && call.name.bytes().all(is_name_byte);
    let name = if is_plain_name { &call.name } else { "unknown" };

    let is_object = serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok();
    let arguments = if is_object { &call.arguments } else { "{}" };

    ToolCall {
        id: call.id.clone(),
        name: name.into(),
        arguments: arguments.into(),
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}
