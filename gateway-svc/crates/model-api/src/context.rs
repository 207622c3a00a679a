//! A conversation's request, encoded once and extended entry by entry, so that a step's cost does not grow with it.

use std::{collections::HashMap, mem, sync::Arc};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{Answer, Model, dialect, draft::replayable, framing, opaque};
use gateway_domain::entry::{
    Assistant, Body, EntryId, Image, Prefix, ToolOutcome, ToolResult, Usage,
};

/// Encoded history is shared in pieces of at least this size. Only what follows the last piece is copied each step.
const PIECE_BYTES: usize = 32 << 10;
/// Code and JSON take about 3.5 bytes a token. Guessing high compacts a little early, which is the safe side.
pub const BYTES_PER_TOKEN: u64 = 3;
/// No text is sparser than this. It overrules a server that cuts long prompts and counts only what it kept.
const MOST_BYTES_PER_TOKEN: u64 = 8;
/// A server that cuts a prompt keeps at least this much. A lower count is one that leaves out cached tokens or tools.
const FEWEST_KEPT_TOKENS: u64 = 1000;
/// What providers charge for a large image.
const IMAGE_TOKENS: u64 = 1600;
/// Under Anthropic's limits of 32 MB and 100 images, which are the tightest.
pub const MAX_REQUEST_BYTES: usize = 24 << 20;
const MAX_IMAGES: usize = 90;

/// A request's body.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) pieces: Vec<Bytes>,
}

impl Request {
    pub fn size(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

pub struct Context {
    model: Arc<Model>,
    /// Taken when the first message is encoded.
    prefix: Option<Arc<Prefix>>,
    pieces: Vec<Bytes>,
    tail: Vec<u8>,
    /// Results wait here until the next message, because some APIs want all of a reply's in one.
    answers: Vec<Answer>,
    /// The ids under which the last reply's calls were encoded, where they are not the stored ones.
    renamed: HashMap<String, String>,
    /// The provider's count up to the last reply, and a guess at what follows.
    tokens: u64,
    text_bytes: u64,
    images: usize,
    replies: usize,
    /// Whether the last message was not the model's.
    owes_reply: bool,
}

impl Context {
    pub fn new(model: Arc<Model>, prefix: Arc<Prefix>) -> Self {
        let tools = prefix
            .tools
            .iter()
            .map(|tool| tool.description.len() + tool.schema.to_string().len());
        let text_bytes = (prefix.system.len() + tools.sum::<usize>()) as u64;
        Self {
            model,
            prefix: Some(prefix),
            pieces: Vec::new(),
            tail: Vec::new(),
            answers: Vec::new(),
            renamed: HashMap::new(),
            tokens: text_bytes / BYTES_PER_TOKEN,
            text_bytes,
            images: 0,
            replies: 0,
            owes_reply: false,
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Adds the next entry. A context starts at the last summary, if there is one.
    pub fn push(&mut self, id: EntryId, body: &Body) {
        match body {
            Body::User { text, images } => self.user(text, images),
            Body::ModelNote { text } => self.user(&framing::note(text), &[]),
            Body::Summary { text } => {
                let lead = "The conversation so far was replaced by this summary, to make room. Go on from it.";
                self.user(&format!("{lead}\n\n{text}"), &[]);
            }
            Body::Assistant(reply) => self.reply(id, reply),
            Body::ToolResult(result) => self.answer(result),
            Body::UserNotice { .. } => {}
        }
    }

    /// The request for the next reply. No tool call may be open.
    pub fn request(&mut self) -> Request {
        self.close_answers();
        let last = Bytes::from([&self.tail[..], b"]}"].concat());
        Request {
            pieces: self.pieces.iter().cloned().chain([last]).collect(),
        }
    }

    /// Whether to compact before the next call. Never before a reply, so a small window cannot make it loop.
    pub fn is_full(&self) -> bool {
        let bytes = self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len();
        let tokens = self.tokens.max(self.text_bytes / MOST_BYTES_PER_TOKEN);
        self.replies > 0
            && (tokens > self.model.compact_above()
                || bytes > MAX_REQUEST_BYTES
                || self.images > MAX_IMAGES)
    }

    /// Whether the server counted too few tokens for this request to have read it all, as Ollama does in silence.
    pub fn seems_cut(&self, usage: Usage) -> bool {
        (FEWEST_KEPT_TOKENS..self.text_bytes / MOST_BYTES_PER_TOKEN).contains(&usage.input_tokens)
    }

    /// The size of the conversation's text, without encoding or images.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes as usize
    }

    fn count(&mut self, text_bytes: usize) {
        self.text_bytes += text_bytes as u64;
        self.tokens = self
            .tokens
            .saturating_add(text_bytes as u64 / BYTES_PER_TOKEN);
    }

    /// The text and images as this model can take them.
    fn content<'a>(
        &mut self,
        text: &str,
        if_blank: &str,
        images: &'a [Image],
    ) -> (String, &'a [Image]) {
        let text = if text.trim().is_empty() {
            if_blank
        } else {
            text
        };
        self.count(text.len());
        if self.model.options.images == Some(false) && !images.is_empty() {
            return (
                format!("{text}\n[Images are left out, because this model cannot see them.]"),
                &[],
            );
        }
        self.images += images.len();
        self.tokens = self
            .tokens
            .saturating_add(images.len() as u64 * IMAGE_TOKENS);
        (text.into(), images)
    }

    fn user(&mut self, text: &str, images: &[Image]) {
        self.close_answers();
        let (text, images) = self.content(text, "(no text)", images);
        self.emit_ours(&dialect(self.model.api).user(&text, images));
    }

    fn reply(&mut self, id: EntryId, reply: &Assistant) {
        self.close_answers();
        self.replies = self.replies + 1;
        self.owes_reply = false;
        self.renamed.clear();
        self.count(
            reply.text.len()
                + reply
                    .calls
                    .iter()
                    .map(|call| call.arguments.len())
                    .sum::<usize>(),
        );
        let own = reply.model == self.model.reference && reply.api == self.model.api;
        if own && reply.usage.input_tokens > 0 {
            self.tokens = reply
                .usage
                .input_tokens
                .saturating_add(reply.usage.output_tokens);
        }
        if own
            && let Some(messages) = opaque::unpack(reply)
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
        {
            return self.emit(messages);
        }
        // Another provider's ids may repeat or be refused here. Nine letters and digits suit every server.
        let mut calls: Vec<_> = reply.calls.iter().map(replayable).collect();
        for (index, call) in calls.iter_mut().enumerate() {
            let stored = mem::replace(&mut call.id, format!("c{:06x}{index:02x}", id.get()));
            self.renamed.insert(stored, call.id.clone());
        }
        let said = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty());
        for message in
            dialect(self.model.api).reply(said.or(calls.is_empty().then_some("(no reply)")), &calls)
        {
            self.emit(&message.to_string());
        }
    }

    fn answer(&mut self, result: &ToolResult) {
        let (text, images) = self.content(&result.text, "(no output)", &result.images);
        let call_id = self
            .renamed
            .get(&result.call_id)
            .unwrap_or(&result.call_id)
            .clone();
        self.answers.push(Answer {
            call_id,
            text,
            images: images.into(),
            failed: result.outcome != ToolOutcome::Ok,
        });
    }

    fn close_answers(&mut self) {
        let answers = mem::take(&mut self.answers);
        if !answers.is_empty() {
            dialect(self.model.api)
                .answers(&answers)
                .iter()
                .for_each(|message| self.emit_ours(message));
        }
    }

    /// Adds a message that is not the model's.
    fn emit_ours(&mut self, message: &Value) {
        let dialect = dialect(self.model.api);
        if mem::replace(&mut self.owes_reply, true)
            && message["role"] == "user"
            && dialect.alternates(&self.model)
        {
            dialect
                .reply(Some("Go on."), &[])
                .iter()
                .for_each(|filler| self.emit(&filler.to_string()));
        }
        self.emit(&message.to_string());
    }

    fn emit(&mut self, messages: &str) {
        match self.prefix.take() {
            Some(prefix) => self.tail = self.head(&prefix, messages).into_bytes(),
            None => self.tail.push(b','),
        }
        self.tail.extend_from_slice(messages.as_bytes());
        if self.tail.len() >= PIECE_BYTES {
            self.pieces
                .push(mem::take(&mut self.tail).into_boxed_slice().into());
        }
    }

    /// Everything before the first entry. The history comes last, so that it can grow.
    fn head(&self, prefix: &Prefix, first_message: &str) -> String {
        let dialect = dialect(self.model.api);
        // Made from the content, so that the same conversation gives the same bytes in any session.
        let cache_key = blake3::Hasher::new()
            .update(prefix.system.as_bytes())
            .update(first_message.as_bytes())
            .finalize();
        let mut fields = Map::from_iter([
            ("model".into(), self.model.id.as_str().into()),
            ("stream".into(), true.into()),
        ]);
        if let Value::Object(own) = dialect.head(&self.model, prefix, &cache_key.to_hex()[..32]) {
            let omitted = self
                .model
                .options
                .omit_fields
                .as_deref()
                .unwrap_or_default();
            fields.extend(
                own.into_iter()
                    .filter(|(name, value)| !value.is_null() && !omitted.contains(name)),
            );
        }
        fields.extend(self.model.options.extra_body.clone().unwrap_or_default());
        let mut head = Value::Object(fields).to_string();
        head.pop();
        let opening = dialect
            .opening(prefix)
            .map(|message| format!("{message},"))
            .unwrap_or_default();
        format!("{head},\"{}\":[{opening}", dialect.history_field())
    }
}
