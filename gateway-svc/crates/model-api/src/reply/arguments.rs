//! A tool call's arguments, put together from the fragments that a stream brings.

use serde_json::{Map, Value};

/// The arguments so far. Most servers send only what is new in each fragment. Some send a running
/// total, and some end with the whole again.
#[derive(Default)]
pub struct StreamedArguments {
    /// All of the fragments, joined.
    text: String,
    /// Where in `text` the latest fragment starts.
    latest_start: usize,
    /// Whether some fragment did not begin with the one before it, which rules out a running total.
    is_incremental: bool,
}

impl StreamedArguments {
    pub fn push(&mut self, fragment: &str) {
        if fragment.trim().is_empty() && self.is_complete() {
            return;
        }
        if self.is_placeholder() {
            *self = Self::default();
        }
        if fragment.is_empty() {
            return;
        }

        let previous = &self.text[self.latest_start..];
        if !fragment.starts_with(previous) {
            self.is_incremental = true;
        }
        self.latest_start = self.text.len();
        self.text.push_str(fragment);
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether the arguments are one whole JSON object.
    pub fn is_complete(&self) -> bool {
        parse_object(&self.text).is_some()
    }

    /// Whether the arguments are the empty object with which some servers open every call.
    pub fn is_placeholder(&self) -> bool {
        self.text == "{}"
    }

    pub fn came_in_fragments(&self) -> bool {
        self.latest_start > 0
    }

    pub fn are_repeated_by(&self, fragment: &str) -> bool {
        are_same_object(&self.text, fragment)
    }

    /// The fragments joined, or only the last if the server sent everything again in it.
    pub fn finish(mut self) -> String {
        if self.ends_with_whole_copy() {
            self.text.split_off(self.latest_start)
        } else {
            self.text
        }
    }

    fn ends_with_whole_copy(&self) -> bool {
        let (earlier, latest) = self.text.split_at(self.latest_start);
        if !self.came_in_fragments() || self.is_complete() || parse_object(latest).is_none() {
            return false;
        }
        !self.is_incremental || latest.starts_with(earlier) || are_same_object(earlier, latest)
    }
}

fn are_same_object(one: &str, other: &str) -> bool {
    parse_object(other).is_some_and(|fields| parse_object(one) == Some(fields))
}

fn parse_object(json: &str) -> Option<Map<String, Value>> {
    // Most unfinished arguments fail this test, which spares parsing them again at each fragment.
    if !json.trim_end().ends_with('}') {
        return None;
    }
    serde_json::from_str(json).ok()
}
