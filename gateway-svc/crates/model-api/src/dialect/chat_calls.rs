//! Sorts the fragments of a Chat Completions stream into tool calls.
//!
//! OpenAI gives each call an index of its own, and its id and name once. Other servers reuse or
//! omit indexes, omit ids or make up a new one for each fragment, repeat the name, and send the
//! whole call again at the end.

use std::borrow::Cow;

use serde_json::Value;

use crate::{
    json::{encoded_len, string},
    raw_error::RawError,
    reply::{PartialReply, StreamedArguments, check_call_count},
};

/// The calls of one reply so far, in the order in which they started.
#[derive(Default)]
pub struct CallAssembler {
    calls: Vec<StreamedCall>,
}

/// One call so far. Its id and name are empty if no fragment has given them.
#[derive(Default)]
pub struct StreamedCall {
    index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: StreamedArguments,
    /// Gemini's signature, which it wants back with the call. Null from other servers.
    pub extra_content: Value,
}

/// One item of a delta's `tool_calls`. A string that it lacks is empty.
struct CallFragment<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: Cow<'a, str>,
    extra_content: &'a Value,
}

impl CallAssembler {
    /// Adds a fragment to the call that it continues, or starts a call with it.
    pub fn add(&mut self, json: &Value, reply: &mut PartialReply) -> Result<(), RawError> {
        let fragment = CallFragment::read(json);
        let position = match self.candidate_for(&fragment) {
            Some(position) if self.calls[position].is_continued_by(&fragment) => position,
            _ => self.start_call(&fragment, reply)?,
        };
        self.calls[position].extend(&fragment, reply);
        Ok(())
    }

    /// The calls, without those that never got more than an id.
    pub fn finish(self) -> impl Iterator<Item = StreamedCall> {
        self.calls
            .into_iter()
            .filter(|call| !call.name.is_empty() || !call.arguments.is_empty())
    }

    /// The position of the only call that the fragment could belong to.
    fn candidate_for(&self, fragment: &CallFragment) -> Option<usize> {
        let with_both = self.last(|call| call.fits_index(fragment) && call.has_id(fragment));
        with_both
            .or_else(|| self.last(|call| call.fits_index(fragment)))
            .or_else(|| self.last(|call| call.has_id(fragment) && fragment.name.is_empty()))
    }

    fn last(&self, matches: impl Fn(&StreamedCall) -> bool) -> Option<usize> {
        self.calls.iter().rposition(matches)
    }

    /// Returns the new call's position.
    fn start_call(
        &mut self,
        fragment: &CallFragment,
        reply: &mut PartialReply,
    ) -> Result<usize, RawError> {
        let position = self.calls.len();
        check_call_count(position + 1)?;

        reply.count_block();
        reply.output_bytes += fragment.id.len();
        self.calls.push(StreamedCall {
            index: fragment.index,
            id: fragment.id.into(),
            ..StreamedCall::default()
        });
        Ok(position)
    }
}

impl StreamedCall {
    fn fits_index(&self, fragment: &CallFragment) -> bool {
        fragment.index.is_none() || fragment.index == self.index
    }

    fn has_id(&self, fragment: &CallFragment) -> bool {
        !fragment.id.is_empty() && fragment.id == self.id
    }

    fn is_continued_by(&self, fragment: &CallFragment) -> bool {
        let arguments = fragment.arguments.as_ref();
        let has_new_id = !fragment.id.is_empty() && fragment.id != self.id;

        // A fragment without a name continues the call, unless it is only the next call's id.
        if fragment.name.is_empty() {
            let announces_next = has_new_id && arguments.is_empty() && self.arguments.is_complete();
            return !announces_next;
        }
        if self.name.is_empty() {
            return true;
        }

        // A repeated name under this call's id continues it, unless other arguments start after
        // whole ones: some servers give every call the same id.
        let starts_object = arguments.trim_start().starts_with('{');
        if !has_new_id && !self.id.is_empty() {
            let follows_whole_arguments =
                starts_object && self.arguments.is_complete() && !self.arguments.is_placeholder();
            return !follows_whole_arguments || self.arguments.are_repeated_by(arguments);
        }

        // A name with no known id usually starts a call. These are the three exceptions.
        let has_arguments = !arguments.trim().is_empty();
        let brings_the_start = has_arguments && self.arguments.is_empty();
        let brings_the_rest = has_arguments && !starts_object;
        // Two real calls that are alike would be cut up alike, so a whole copy is a repeat.
        let is_repeat =
            self.arguments.came_in_fragments() && self.arguments.are_repeated_by(arguments);
        fragment.name == self.name && (brings_the_start || brings_the_rest || is_repeat)
    }

    fn extend(&mut self, fragment: &CallFragment, reply: &mut PartialReply) {
        if self.name.is_empty() {
            reply.output_bytes += fragment.name.len();
            self.name = fragment.name.into();
        }

        reply.output_bytes += fragment.arguments.len();
        self.arguments.push(&fragment.arguments);

        if self.extra_content.is_null() && !fragment.extra_content.is_null() {
            reply.output_bytes += encoded_len(fragment.extra_content);
            self.extra_content = fragment.extra_content.clone();
        }
    }
}

impl<'a> CallFragment<'a> {
    fn read(json: &'a Value) -> Self {
        let function = &json["function"];
        let arguments = match &function["arguments"] {
            whole @ Value::Object(_) => whole.to_string().into(),
            more => string(more).into(),
        };
        Self {
            index: json["index"].as_u64(),
            id: string(&json["id"]),
            name: string(&function["name"]),
            arguments,
            extra_content: &json["extra_content"],
        }
    }
}
