//! The three model APIs: requests from stored entries, and replies from streams.
//!
//! A request is a pure function of the entries, the frozen prefix and the model's configuration, and a longer
//! transcript only adds bytes before its closing brackets. Only a provider's final event makes a reply. No error
//! holds a key. Each API's own file says what its JSON looks like, and nothing else.

mod anthropic;
mod arguments;
mod chat;
mod chat_calls;
mod context;
mod draft;
mod ending;
mod endpoint;
mod error;
pub mod framing;
pub mod http;
pub mod key;
mod model;
mod opaque;
mod responses;
mod stream;
mod surrogates;
#[cfg(test)]
mod tests;
mod unparsed;

pub use context::{BYTES_PER_TOKEN, Context, MAX_REQUEST_BYTES, Request};
pub use endpoint::{Attempt, Endpoint};
pub use error::{Cause, Error};
pub use model::Model;
use serde_json::Value;

use self::draft::Draft;
use gateway_domain::entry::{Api, Image, Prefix, ToolCall};

/// A tool's result, ready to be encoded.
struct Answer {
    call_id: String,
    /// Never blank.
    text: String,
    images: Vec<Image>,
    failed: bool,
}

/// What differs from one API to another.
trait Dialect: Sync {
    /// Under the base URL.
    fn path(&self) -> &'static str;

    /// The field that holds the history.
    fn history_field(&self) -> &'static str {
        "messages"
    }

    /// Every other field of a request. Those that are null are left out.
    fn head(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value;

    /// The first message, where the system text is one.
    fn opening(&self, _prefix: &Prefix) -> Option<Value> {
        None
    }

    /// `text` is never blank.
    fn user(&self, text: &str, images: &[Image]) -> Value;

    /// A reply without its opaque blocks. It has text, calls or both.
    fn reply(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value>;

    /// The results of all of one reply's calls.
    fn answers(&self, answers: &[Answer]) -> Vec<Value>;

    /// Whether the server refuses a user's message that follows anything but a reply.
    fn alternates(&self, _: &Model) -> bool {
        false
    }
    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Reads one reply's events.
trait Decoder: Send {
    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<(), error::Problem>;

    /// The reply in the provider's own JSON, adding its calls to the draft.
    fn finish(&mut self, draft: &mut Draft) -> Vec<Value>;
}

fn dialect(api: Api) -> &'static dyn Dialect {
    match api {
        Api::Anthropic => &anthropic::Anthropic,
        Api::OpenAiResponses => &responses::Responses,
        Api::OpenAiChat => &chat::Chat,
    }
}

fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// The tools in an API's shape, or null when there are none, since providers refuse an empty list.
fn tools(prefix: &Prefix, shape: impl Fn(&gateway_domain::entry::ToolSpec) -> Value) -> Value {
    if prefix.tools.is_empty() {
        Value::Null
    } else {
        prefix.tools.iter().map(shape).collect()
    }
}

/// A string field, or "" for anything else: servers send null, or nothing, where others send "".
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The size of a value as JSON, found without a copy of it.
fn json_bytes(value: &Value) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("counting cannot fail");
    counter.0
}

/// Adds to a string field of an object.
fn append(object: &mut serde_json::Map<String, Value>, field: &str, more: &str) {
    match object.get_mut(field) {
        Some(Value::String(text)) => text.push_str(more),
        _ => drop(object.insert(field.into(), more.into())),
    }
}
