//! Sorts the fragments of a Chat Completions stream into tool calls.
//!
//! OpenAI gives each call an index of its own, and its id and name once. Other servers reuse or omit indexes, omit ids
//! or make up a new one for each fragment, repeat the name, and send the whole call again at the end.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    arguments::Arguments,
    draft::{Draft, MAX_CALLS},
    error::Problem,
    json_bytes, string,
};

#[derive(Default)]
pub struct Calls(Vec<Call>);

#[derive(Default)]
pub struct Call {
    index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: Arguments,
    /// Gemini's signature.
    pub extra_content: Value,
}

struct Fragment<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: Cow<'a, str>,
}

impl Calls {
    pub fn add(&mut self, json: &Value, draft: &mut Draft) -> Result<(), Problem> {
        let fragment = Fragment::read(json);
        let continued = self
            .candidate(&fragment)
            .filter(|&position| self.0[position].is_continued_by(&fragment));
        let position = continued.unwrap_or(self.0.len());
        if position >= MAX_CALLS {
            return Err(Problem::broken(format!(
                "the reply has more than {MAX_CALLS} tool calls"
            )));
        }
        if continued.is_none() {
            draft.open_block();
            draft.size += fragment.id.len();
            self.0.push(Call {
                index: fragment.index,
                id: fragment.id.into(),
                ..Call::default()
            });
        }
        let call = &mut self.0[position];
        if call.name.is_empty() {
            draft.size += fragment.name.len();
            call.name = fragment.name.into();
        }
        draft.size += fragment.arguments.len();
        call.arguments.push(&fragment.arguments);
        if call.extra_content.is_null() && !json["extra_content"].is_null() {
            call.extra_content = json["extra_content"].clone();
            draft.size += json_bytes(&call.extra_content);
        }
        Ok(())
    }

    /// The calls, without those that never got more than an id.
    pub fn finish(self) -> impl Iterator<Item = Call> {
        self.0
            .into_iter()
            .filter(|call| !call.name.is_empty() || !call.arguments.is_empty())
    }

    /// The only call that the fragment could belong to.
    fn candidate(&self, fragment: &Fragment) -> Option<usize> {
        let has_index = |call: &Call| fragment.index.is_none() || call.index == fragment.index;
        let has_id = |call: &Call| !fragment.id.is_empty() && call.id == fragment.id;
        (self
            .0
            .iter()
            .rposition(|call| has_index(call) && has_id(call)))
        .or_else(|| self.0.iter().rposition(has_index))
        .or_else(|| {
            self.0
                .iter()
                .rposition(|call| has_id(call) && fragment.name.is_empty())
        })
    }
}

impl Call {
    fn is_continued_by(&self, fragment: &Fragment) -> bool {
        let arguments = fragment.arguments.as_ref();
        let has_new_id = !fragment.id.is_empty() && fragment.id != self.id;
        if fragment.name.is_empty() {
            let announces_next = has_new_id && arguments.is_empty() && self.arguments.is_complete();
            return !announces_next;
        }
        if self.name.is_empty() {
            return true;
        }
        let starts_object = arguments.trim_start().starts_with('{');
        if !has_new_id && !self.id.is_empty() {
            let follows_whole =
                starts_object && self.arguments.is_complete() && !self.arguments.is_placeholder();
            return !follows_whole || self.arguments.are_repeated_by(arguments);
        }
        // A name with no known id usually starts a call. Two real calls that are alike would be cut up alike.
        let is_the_rest =
            !starts_object && !arguments.trim().is_empty() && !self.arguments.is_empty();
        let is_the_start = self.arguments.is_empty() && !arguments.trim().is_empty();
        let is_a_repeat =
            self.arguments.came_in_pieces() && self.arguments.are_repeated_by(arguments);
        fragment.name == self.name && (is_the_start || is_the_rest || is_a_repeat)
    }
}

impl<'a> Fragment<'a> {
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
        }
    }
}
