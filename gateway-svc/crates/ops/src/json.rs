//! JSON that is safe to print on a terminal.

use serde::Serialize;

/// Writes `value` as one line of JSON, with its line break.
///
/// JSON itself escapes only the ASCII control characters. This also gives a `\u` escape to every
/// other character that a terminal would obey, such as a change of writing direction.
pub fn terminal_safe_json_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("our results have only string keys");
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if is_safe_in_json(c) {
            line.push(c);
        } else {
            line.push_str(&format!("\\u{:04x}", u32::from(c)));
        }
    }
    line.push('\n');
    line
}

fn is_safe_in_json(c: char) -> bool {
    c < '\x7f' || gateway_text::printable(c.encode_utf8(&mut [0; 4])).starts_with(c)
}
