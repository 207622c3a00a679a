//! Joins characters that a server has cut in half.
//!
//! A server that slices UTF-16 can end one event with `\ud83c` and start the next with `\udf0d`.
//! Neither event is then valid as JSON in UTF-8.

use std::ops::RangeInclusive;

/// The code units that are the first half of a character.
const HIGH: RangeInclusive<u16> = 0xd800..=0xdbff;
/// The code units that are the second half of a character.
const LOW: RangeInclusive<u16> = 0xdc00..=0xdfff;
const ESCAPE_BYTES: usize = r"\u0000".len();

/// Remembers the first half of a character until its second comes.
#[derive(Default)]
pub struct SurrogateJoiner {
    /// The half that a string of an earlier event ended with.
    pending_high: Option<u16>,
}

impl SurrogateJoiner {
    /// The event's JSON with each lone half moved to its partner, or else replaced by U+FFFD.
    pub fn repair(&mut self, json: &str) -> String {
        // An event can hold the same text in two fields, so every string in it gets this half.
        let carried_high = self.pending_high;
        let mut repaired = String::with_capacity(json.len());
        let mut rest = json;

        while let Some(backslash) = rest.find('\\') {
            repaired.push_str(&rest[..backslash]);
            rest = &rest[backslash..];

            let surrogate = code_unit(rest).filter(is_surrogate);
            let Some(half) = surrogate else {
                // The escaped character is copied too, so that `\\` is not read as two escapes.
                let (escape, after) = rest.split_at(rest.ceil_char_boundary(rest.len().min(2)));
                repaired.push_str(escape);
                rest = after;
                continue;
            };
            rest = &rest[ESCAPE_BYTES..];

            if LOW.contains(&half) {
                repaired.push(join(carried_high, half));
            } else if let Some(low) = code_unit(rest).filter(|next| LOW.contains(next)) {
                repaired.push(join(Some(half), low));
                rest = &rest[ESCAPE_BYTES..];
            } else if rest.starts_with('"') {
                self.pending_high = Some(half);
            } else {
                repaired.push(char::REPLACEMENT_CHARACTER);
            }
        }
        repaired + rest
    }
}

fn is_surrogate(unit: &u16) -> bool {
    HIGH.contains(unit) || LOW.contains(unit)
}

/// The value of the `\uXXXX` that the text starts with.
fn code_unit(text: &str) -> Option<u16> {
    let digits = text.get(..ESCAPE_BYTES)?.strip_prefix(r"\u")?;
    u16::from_str_radix(digits, 16).ok()
}

fn join(high: Option<u16>, low: u16) -> char {
    let joined = char::decode_utf16(high.into_iter().chain([low])).next();
    joined
        .and_then(Result::ok)
        .unwrap_or(char::REPLACEMENT_CHARACTER)
}
