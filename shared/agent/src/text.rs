//! Turning bytes from files and commands into bounded text for the model.

use std::{borrow::Cow, os::unix::ffi::OsStrExt, path::Path};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The start of the text, with an ellipsis if it is over `limit` bytes.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }
}

/// A name on one line, whatever bytes it holds.
pub fn show_path(path: &Path) -> String {
    let mut shown = String::new();
    for c in String::from_utf8_lossy(path.as_os_str().as_bytes()).chars() {
        if c.is_control() {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

/// "1 line" or "2 lines".
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Adds a remark of ours in brackets, on a line of its own.
pub fn remark(text: &mut String, remark: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.extend(["[", remark, "]"]);
}

/// The length without a last character whose remaining bytes are still to come.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len())
        .find(unfinished)
        .unwrap_or(bytes.len())
}

/// How many bytes at the start are the rest of a character that was cut.
pub fn cut_character(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .take(3)
        .take_while(|&&byte| byte & 0xc0 == 0x80)
        .count()
}

pub fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n")
        .map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}
