//! Characters that a server has cut in half.
//!
//! A server that slices UTF-16 can end one event with `\ud83c` and start the next with `\udf0d`. Neither event is
//! then valid as JSON in UTF-8.

use std::ops::RangeInclusive;

const HIGH: RangeInclusive<u16> = 0xd800..=0xdbff;
const LOW: RangeInclusive<u16> = 0xdc00..=0xdfff;
const ESCAPE_BYTES: usize = r"\u0000".len();

/// Remembers the first half of a character until its second comes.
#[derive(Default)]
pub struct Surrogates {
    high: Option<u16>,
}

impl Surrogates {
    /// The event's JSON with each lone half moved to its partner, or replaced by U+FFFD if it has none.
    pub fn mend(&mut self, json: &str) -> String {
        // An event can hold the same text in two fields, so every string in it gets this half.
        let carried = self.high;
        let mut mended = String::with_capacity(json.len());
        let mut rest = json;
        while let Some(backslash) = rest.find('\\') {
            mended.push_str(&rest[..backslash]);
            rest = &rest[backslash..];
            let Some(unit) =
                code_unit(rest).filter(|unit| HIGH.contains(unit) || LOW.contains(unit))
            else {
                let (escape, after) = rest.split_at(rest.ceil_char_boundary(rest.len().min(2)));
                mended.push_str(escape);
                rest = after;
                continue;
            };
            rest = &rest[ESCAPE_BYTES..];
            if LOW.contains(&unit) {
                mended.push(join(carried, unit));
            } else if let Some(low) = code_unit(rest).filter(|next| LOW.contains(next)) {
                mended.push(join(Some(unit), low));
                rest = &rest[ESCAPE_BYTES..];
            } else if rest.starts_with('"') {
                self.high = Some(unit);
            } else {
                mended.push(char::REPLACEMENT_CHARACTER);
            }
        }
        mended + rest
    }
}

/// The value of the `\uXXXX` that the text starts with.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.get(..ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok()
}

fn join(high: Option<u16>, low: u16) -> char {
    let joined = char::decode_utf16(high.into_iter().chain([low])).next();
    joined
        .and_then(Result::ok)
        .unwrap_or(char::REPLACEMENT_CHARACTER)
}
