//! A conversation's request, encoded once and then extended entry by entry, so that the cost of a
//! step does not grow with the conversation.

use std::{collections::HashMap, mem, ops::RangeInclusive, sync::Arc};

use bytes::Bytes;
use gateway_domain::entry::{
    Assistant, EntryBody, EntryId, Image, Prefix, ToolOutcome, ToolResult, Usage,
};
use serde_json::{Map, Value};

use crate::{
    dialect::{ApiDialect, PendingResult, dialect_of},
    framing,
    model::Model,
    opaque,
    reply::replayable,
};

/// For guessing token counts. Code and JSON take about 3.5 bytes a token, so the guess is high and
/// compaction comes a little early, which is the safe side.
pub const BYTES_PER_TOKEN: u64 = 3;
/// A request larger than this is compacted. It is under Anthropic's 32 MB, the tightest limit.
pub const MAX_REQUEST_BYTES: usize = 24 << 20;
/// A request with more images is compacted. It is under Anthropic's 100, the tightest limit.
const MAX_IMAGES: usize = 90;
/// What providers charge for a large image.
const IMAGE_TOKENS: u64 = 1600;
/// No text takes more bytes for a token. This overrules a server that cuts long prompts and counts
/// only what it kept.
const MAX_BYTES_PER_TOKEN: u64 = 8;
/// A server that cuts a prompt keeps at least this much. A lower count comes from a server that
/// leaves cached tokens or tools out of it.
const MIN_KEPT_TOKENS: u64 = 1000;
/// Requests share the encoded history in segments of at least this size, and copy only the rest.
const SEGMENT_BYTES: usize = 32 << 10;

const SUMMARY_LEAD: &str =
    "The conversation so far was replaced by this summary, to make room. Go on from it.";
const IMAGES_LEFT_OUT: &str = "[Images are left out, because this model cannot see them.]";

const IMAGES_REFUSED: &str = "[Images are left out, because the model's provider refused them.]";

/// The JSON of one request, in segments that are cheap to clone.
#[derive(Clone, Debug)]
pub struct RequestBody {
    pub(crate) segments: Vec<Bytes>,
}

impl RequestBody {
    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.segments.iter().map(Bytes::len).sum()
    }

    /// A copy of the whole body.
    pub fn to_vec(&self) -> Vec<u8> {
        self.segments.concat()
    }
}

/// What a request leaves out of its entries, because the provider would refuse it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Omissions {
    /// A reply before this entry goes without its reasoning, which is signed for other tools.
    pub reasoning_before: EntryId,
    /// The entries whose images the model has refused.
    pub images: Vec<RangeInclusive<EntryId>>,
}

/// Encodes a conversation for one model. It only ever appends, and it tracks the request's size.
pub struct RequestEncoder {
    model: Arc<Model>,
    omissions: Omissions,
    /// The ids of the first entry, and of the one that is being added.
    first_entry: EntryId,
    entry: EntryId,
    /// The newest entry with an image that is sent, and the newest reply.
    last_with_image: EntryId,
    last_reply: EntryId,
    /// Taken when the first message is written, since the head's cache key depends on the prefix
    /// and on that message.
    unwritten_prefix: Option<Arc<Prefix>>,
    /// The encoded request up to `tail`.
    segments: Vec<Bytes>,
    tail: Vec<u8>,
    /// Results wait here until the next message, because some APIs want all of a reply's in one.
    pending_results: Vec<PendingResult>,
    /// From the stored id of each of the last reply's calls to the id that was written, if another.
    renamed_calls: HashMap<String, String>,
    /// The provider's count up to the last reply, plus a guess at what follows it.
    tokens: u64,
    text_bytes: u64,
    image_count: usize,
    has_reply: bool,
    /// Whether the last message written was not the model's.
    awaits_reply: bool,
}

/// A message's text and images, as the model can take them.
struct MessageContent<'a> {
    text: String,
    images: &'a [Image],
}

impl RequestEncoder {
    /// Starts a request with no entries.
    pub fn new(model: Arc<Model>, prefix: Arc<Prefix>) -> Self {
        let tools = prefix.tools.iter();
        let tool_bytes: usize = tools
            .map(|tool| tool.description.len() + tool.schema.to_string().len())
            .sum();
        let text_bytes = (prefix.system.len() + tool_bytes) as u64;

        Self {
            model,
            omissions: Omissions::default(),
            first_entry: EntryId::NONE,
            entry: EntryId::NONE,
            last_with_image: EntryId::NONE,
            last_reply: EntryId::NONE,
            unwritten_prefix: Some(prefix),
            segments: Vec::new(),
            tail: Vec::new(),
            pending_results: Vec::new(),
            renamed_calls: HashMap::new(),
            tokens: text_bytes / BYTES_PER_TOKEN,
            text_bytes,
            image_count: 0,
            has_reply: false,
            awaits_reply: false,
        }
    }

    /// Sets what is left out. No entry may have been added yet.
    #[must_use]
    pub fn omitting(self, omissions: Omissions) -> Self {
        Self { omissions, ..self }
    }

    /// What the request leaves out.
    pub fn omissions(&self) -> &Omissions {
        &self.omissions
    }

    /// The entries whose images are to blame if the provider refuses one: those that it has not
    /// answered yet, or else all. `None` if no image is sent.
    pub fn suspect_images(&self) -> Option<RangeInclusive<EntryId>> {
        if self.image_count == 0 {
            None
        } else if self.last_with_image > self.last_reply {
            Some(self.last_reply.max(self.first_entry)..=self.last_with_image)
        } else {
            Some(self.first_entry..=self.last_with_image)
        }
    }

    /// The model that the request is encoded for. It is of no use to another.
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Adds the next entry. The first is the latest summary, if the conversation has one.
    pub fn push(&mut self, id: EntryId, body: &EntryBody) {
        if self.first_entry == EntryId::NONE {
            self.first_entry = id;
        }
        self.entry = id;
        match body {
            EntryBody::User { text, images } => self.push_user_message(text, images),
            EntryBody::ModelNote { text } => self.push_user_message(&framing::note(text), &[]),
            EntryBody::Summary { text } => {
                self.push_user_message(&format!("{SUMMARY_LEAD}\n\n{text}"), &[]);
            }
            EntryBody::Assistant(reply) => self.push_reply(id, reply),
            EntryBody::ToolResult(result) => self.push_result(result),
            EntryBody::UserNotice { .. } | EntryBody::Tools(_) => {}
        }
    }

    /// The request for the next reply. Every tool call must have its result.
    pub fn body(&mut self) -> RequestBody {
        self.write_pending_results();
        let mut segments = self.segments.clone();
        segments.push([&self.tail[..], b"]}"].concat().into());
        RequestBody { segments }
    }

    /// Whether to compact before the next call.
    ///
    /// It is false until the request holds a reply. Otherwise a summary that is too long for a
    /// small window would be summarised again and again.
    pub fn needs_compaction(&self) -> bool {
        let bytes = self.segments.iter().map(Bytes::len).sum::<usize>() + self.tail.len();
        let tokens = self.tokens.max(self.min_tokens());
        let is_too_large = tokens > self.model.compaction_threshold()
            || bytes > MAX_REQUEST_BYTES
            || self.image_count > MAX_IMAGES;
        self.has_reply && is_too_large
    }

    /// Whether the server counted too few tokens to have read all of this request. Ollama cuts a
    /// long prompt without saying so.
    pub fn seems_cut(&self, usage: Usage) -> bool {
        (MIN_KEPT_TOKENS..self.min_tokens()).contains(&usage.input_tokens)
    }

    /// The size of the conversation's text, without JSON or images.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes as usize
    }

    fn min_tokens(&self) -> u64 {
        self.text_bytes / MAX_BYTES_PER_TOKEN
    }

    fn dialect(&self) -> &'static dyn ApiDialect {
        dialect_of(self.model.api)
    }

    fn push_user_message(&mut self, text: &str, images: &[Image]) {
        self.write_pending_results();
        let content = self.take_in(non_blank(text).unwrap_or("(no text)"), images);
        self.write_input(&self.dialect().user_message(&content.text, content.images));
    }

    fn push_result(&mut self, result: &ToolResult) {
        let text = non_blank(&result.text).unwrap_or("(no output)");
        let content = self.take_in(text, &result.images);
        let renamed = self.renamed_calls.get(&result.call_id);
        self.pending_results.push(PendingResult {
            call_id: renamed.unwrap_or(&result.call_id).clone(),
            text: content.text,
            images: content.images.into(),
            is_error: result.outcome != ToolOutcome::Ok,
        });
    }

    fn push_reply(&mut self, id: EntryId, reply: &Assistant) {
        self.write_pending_results();
        self.has_reply = true;
        self.last_reply = id;
        self.awaits_reply = false;
        self.renamed_calls.clear();

        let argument_bytes: usize = reply.calls.iter().map(|call| call.arguments.len()).sum();
        self.count_text(reply.text.len() + argument_bytes);

        // Another model's token counts do not hold for this one, and its signatures are refused.
        if reply.model == self.model.reference && reply.api == self.model.api {
            let usage = reply.usage;
            if usage.input_tokens > 0 {
                self.tokens = usage.input_tokens.saturating_add(usage.output_tokens);
            }
            if id >= self.omissions.reasoning_before
                && let Some(messages) = array_items(&opaque::unpack(reply))
            {
                self.write_reply(messages);
                return;
            }
        }
        self.write_plain_reply(id, reply);
    }

    /// Writes a reply from its text and calls alone, which any model can take.
    fn write_plain_reply(&mut self, id: EntryId, reply: &Assistant) {
        // Another provider's ids may repeat or be refused. Nine letters and digits suit every
        // server.
        let mut calls: Vec<_> = reply.calls.iter().map(replayable).collect();
        for (index, call) in calls.iter_mut().enumerate() {
            let stored_id = mem::replace(&mut call.id, format!("c{:06x}{index:02x}", id.get()));
            self.renamed_calls.insert(stored_id, call.id.clone());
        }

        let text = match non_blank(&reply.text) {
            None if calls.is_empty() => Some("(no reply)"),
            text => text,
        };
        for message in self.dialect().reply_messages(text, &calls) {
            self.write_reply(&message.to_string());
        }
    }

    /// Appends the JSON of a reply's messages.
    fn write_reply(&mut self, messages: &str) {
        if self.model.needs_reasoning_field()
            && let Ok(mut message) = serde_json::from_str::<Map<String, Value>>(messages)
        {
            message.entry("reasoning_content").or_insert(" ".into());
            self.write(&Value::Object(message).to_string());
        } else {
            self.write(messages);
        }
    }

    /// Counts a message's text and images, and leaves out images that the model cannot see.
    fn take_in<'a>(&mut self, text: &str, images: &'a [Image]) -> MessageContent<'a> {
        self.count_text(text.len());
        if !images.is_empty() {
            if let Some(remark) = self.why_no_images() {
                return MessageContent {
                    text: format!("{text}\n{remark}"),
                    images: &[],
                };
            }
            self.last_with_image = self.entry;
        }

        let image_tokens = images.len() as u64 * IMAGE_TOKENS;
        self.image_count += images.len();
        self.tokens = self.tokens.saturating_add(image_tokens);
        MessageContent {
            text: text.into(),
            images,
        }
    }

    fn why_no_images(&self) -> Option<&'static str> {
        let mut refused = self.omissions.images.iter();
        if self.model.options.images == Some(false) {
            Some(IMAGES_LEFT_OUT)
        } else {
            refused
                .any(|entries| entries.contains(&self.entry))
                .then_some(IMAGES_REFUSED)
        }
    }

    fn count_text(&mut self, bytes: usize) {
        let bytes = bytes as u64;
        self.text_bytes += bytes;
        self.tokens = self.tokens.saturating_add(bytes / BYTES_PER_TOKEN);
    }

    fn write_pending_results(&mut self) {
        if self.pending_results.is_empty() {
            return;
        }
        let results = mem::take(&mut self.pending_results);
        for message in self.dialect().result_messages(&results) {
            self.write_input(&message);
        }
    }

    /// Writes a message that is not the model's, after a filler reply if roles must alternate.
    fn write_input(&mut self, message: &Value) {
        let dialect = self.dialect();
        let needs_filler = self.awaits_reply
            && message["role"] == "user"
            && dialect.needs_alternating_roles(&self.model);
        if needs_filler {
            for filler in dialect.reply_messages(Some("Go on."), &[]) {
                self.write(&filler.to_string());
            }
        }

        self.write(&message.to_string());
        self.awaits_reply = true;
    }

    /// Appends the JSON of one message, or of several with commas between them.
    fn write(&mut self, messages: &str) {
        match self.unwritten_prefix.take() {
            Some(prefix) => self.tail = self.encode_head(&prefix, messages).into_bytes(),
            None => self.tail.push(b','),
        }
        self.tail.extend_from_slice(messages.as_bytes());

        if self.tail.len() >= SEGMENT_BYTES {
            let segment = mem::take(&mut self.tail).into_boxed_slice();
            self.segments.push(segment.into());
        }
    }

    /// Everything before the first entry. The history is the last field, so that it can grow.
    fn encode_head(&self, prefix: &Prefix, first_message: &str) -> String {
        let dialect = self.dialect();
        let fields = self.head_fields(prefix, &cache_key(prefix, first_message));

        let mut head = Value::Object(fields).to_string();
        // The object stays open: `body` adds its closing brace.
        head.pop();
        head += &format!(",\"{}\":[", dialect.history_field());
        if let Some(message) = dialect.system_message(prefix) {
            head += &format!("{message},");
        }
        head
    }

    /// The API's fields, as the model's `omit_fields` and `extra_body` change them.
    fn head_fields(&self, prefix: &Prefix, cache_key: &str) -> Map<String, Value> {
        let options = &self.model.options;
        let omitted = options.omit_fields.as_deref().unwrap_or_default();

        let mut fields = Map::new();
        fields.insert("model".into(), self.model.id.as_str().into());
        fields.insert("stream".into(), true.into());
        if let Value::Object(of_api) = self.dialect().head_fields(&self.model, prefix, cache_key) {
            let wanted = of_api
                .into_iter()
                .filter(|(name, value)| !value.is_null() && !omitted.contains(name));
            fields.extend(wanted);
        }
        fields.extend(options.extra_body.clone().unwrap_or_default());
        fields
    }
}

/// Names a conversation to the provider's prompt cache. It is made from the content, so that the
/// same conversation gives the same bytes in any session.
fn cache_key(prefix: &Prefix, first_message: &str) -> String {
    let hash = blake3::Hasher::new()
        .update(prefix.system.as_bytes())
        .update(first_message.as_bytes())
        .finalize();
    hash.to_hex()[..32].into()
}

/// What is between the brackets of a JSON array.
fn array_items(json: &str) -> Option<&str> {
    json.strip_prefix('[')?.strip_suffix(']')
}

/// Providers refuse a message whose text is blank.
fn non_blank(text: &str) -> Option<&str> {
    if text.trim().is_empty() {
        None
    } else {
        Some(text)
    }
}
