//! What differs from one model API to another: the JSON of its requests and of its events.
//!
//! `anthropic`, `responses` and `chat` each implement [`ApiDialect`] and [`ReplyDecoder`] for one
//! API. `chat_calls` sorts the fragments of a Chat Completions stream into tool calls.
//!
//! Fields are sent in the order in which they are written. Reordering them changes the request's
//! bytes, and so misses the provider's prompt cache for every existing session.

mod anthropic;
mod chat;
mod chat_calls;
mod responses;

use gateway_domain::entry::{Api, Image, Prefix, ToolCall, ToolSpec};
use serde_json::Value;

use crate::{model::Model, raw_error::RawError, reply::PartialReply};

/// How one API writes a request.
pub trait ApiDialect: Sync {
    /// Where requests go, under the base URL.
    fn path(&self) -> &'static str;

    /// The request's field that holds the history.
    fn history_field(&self) -> &'static str {
        "messages"
    }

    /// The request's fields, apart from `model`, `stream` and the history. Null ones are left out.
    fn head_fields(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value;

    /// The history's first message, in an API that sends the system prompt as a message.
    fn system_message(&self, _prefix: &Prefix) -> Option<Value> {
        None
    }

    /// A message in the user's role. `text` is never blank.
    fn user_message(&self, text: &str, images: &[Image]) -> Value;

    /// A reply without its opaque blocks. It has text, calls or both.
    fn reply_messages(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value>;

    /// The results of all of one reply's calls.
    fn result_messages(&self, results: &[PendingResult]) -> Vec<Value>;

    /// Whether the server refuses a user's message that follows anything but a reply.
    fn needs_alternating_roles(&self, _model: &Model) -> bool {
        false
    }

    /// A decoder for one reply.
    fn decoder(&self) -> Box<dyn ReplyDecoder>;
}

/// How one API streams a reply.
pub trait ReplyDecoder: Send {
    /// Takes in the next event.
    fn decode(&mut self, event: Value, reply: &mut PartialReply) -> Result<(), RawError>;

    /// Adds the tool calls to `reply`, and returns the reply as messages in the provider's JSON.
    fn finish(&mut self, reply: &mut PartialReply) -> Vec<Value>;
}

/// A tool's result that is waiting to be encoded together with the others of its reply.
pub struct PendingResult {
    pub call_id: String,
    /// Never blank.
    pub text: String,
    pub images: Vec<Image>,
    pub is_error: bool,
}

pub fn dialect_of(api: Api) -> &'static dyn ApiDialect {
    match api {
        Api::Anthropic => &anthropic::AnthropicDialect,
        Api::OpenAiResponses => &responses::ResponsesDialect,
        Api::OpenAiChat => &chat::ChatDialect,
    }
}

fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// The tools in an API's shape, or null when there are none, since providers refuse an empty list.
fn tool_list(prefix: &Prefix, encode: fn(&ToolSpec) -> Value) -> Value {
    if prefix.tools.is_empty() {
        Value::Null
    } else {
        prefix.tools.iter().map(encode).collect()
    }
}
