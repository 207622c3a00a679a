//! A tool call's arguments, put together from the fragments that a stream brings.

use serde_json::{Map, Value};

#[derive(Default)]
pub struct Arguments {
    text: String,
    /// Where the latest fragment starts.
    latest: usize,
    /// Whether some fragment did not begin with the whole of the one before it, as each does in a running total.
    is_incremental: bool,
}

impl Arguments {
    pub fn push(&mut self, fragment: &str) {
        if fragment.trim().is_empty() && self.is_complete() {
            return;
        }
        if self.is_placeholder() {
            *self = Self::default();
        }
        if !fragment.is_empty() {
            self.is_incremental |= !fragment.starts_with(&self.text[self.latest..]);
            self.latest = self.text.len();
            self.text.push_str(fragment);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether they are one whole object.
    pub fn is_complete(&self) -> bool {
        object(&self.text).is_some()
    }

    /// Some servers open every call with an empty object.
    pub fn is_placeholder(&self) -> bool {
        self.text == "{}"
    }

    pub fn came_in_pieces(&self) -> bool {
        self.latest > 0
    }

    pub fn are_repeated_by(&self, fragment: &str) -> bool {
        are_same(&self.text, fragment)
    }

    /// The fragments joined, or only the last where a server has sent everything again in it.
    pub fn finish(mut self) -> String {
        let (earlier, latest) = self.text.split_at(self.latest);
        if self.came_in_pieces() && !self.is_complete() && object(latest).is_some() {
            let repeats =
                !self.is_incremental || latest.starts_with(earlier) || are_same(earlier, latest);
            if repeats {
                return self.text.split_off(self.latest);
            }
        }
        self.text
    }
}

fn are_same(one: &str, other: &str) -> bool {
    object(other).is_some_and(|fields| object(one) == Some(fields))
}

fn object(json: &str) -> Option<Map<String, Value>> {
    // Most fragments fail here, which spares parsing all that came before each of them.
    if !json.trim_end().ends_with('}') {
        return None;
    }
    serde_json::from_str(json).ok()
}
