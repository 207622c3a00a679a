//! Turns bytes from files and commands into bounded text for the model.

use std::{borrow::Cow, path::Path};

/// U+FEFF in UTF-8, which some editors put at the start of a file.
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// A UTF-8 character has at most this many bytes after its first.
const MAX_CONTINUATION_BYTES: usize = 3;

/// The text, or its first `limit` bytes and an ellipsis if it is longer.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }
}

/// A path on one line, whatever bytes it holds. Control characters are escaped.
pub fn show_path(path: &Path) -> String {
    let mut shown = String::new();
    for character in path.to_string_lossy().chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A number with its noun, as in "1 line" or "2 lines".
pub fn count(number: usize, singular: &str, plural: &str) -> String {
    let noun = if number == 1 { singular } else { plural };
    format!("{number} {noun}")
}

/// Adds a remark by the tool to a result, in brackets and on a line of its own.
pub fn add_remark(text: &mut String, remark: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.extend(["[", remark, "]"]);
}

/// Leaves out a last character whose remaining bytes were cut off, or are still to come.
pub fn trim_partial_end(bytes: &[u8]) -> &[u8] {
    let earliest_start = bytes.len().saturating_sub(MAX_CONTINUATION_BYTES);
    let mut starts = earliest_start..bytes.len();
    match starts.find(|&start| is_partial_character(&bytes[start..])) {
        Some(start) => &bytes[..start],
        None => bytes,
    }
}

/// Leaves out the rest of a first character whose earlier bytes were cut off.
pub fn trim_partial_start(bytes: &[u8]) -> &[u8] {
    let partial_len = bytes
        .iter()
        .take(MAX_CONTINUATION_BYTES)
        .take_while(|&&byte| is_continuation_byte(byte))
        .count();
    &bytes[partial_len..]
}

/// Leaves out a final LF or CRLF.
pub fn trim_line_end(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] => text,
        _ => line,
    }
}

/// Whether the bytes are the start of one valid character, and not all of it.
fn is_partial_character(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
}

fn is_continuation_byte(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}
