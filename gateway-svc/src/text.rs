//! Making untrusted or unbounded text fit to show.

use std::{borrow::Cow, error::Error, fmt::Write};

/// An error and its causes on one line.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        // Some libraries repeat their cause in their own message.
        if !text.contains(&cause) {
            write!(text, ": {cause}").ok();
        }
    }
    text
}

/// The text, with its middle left out if it is over `limit` bytes.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// The start of the text on one line, at most `limit` characters and an ellipsis.
pub fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut chars = words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(limit).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}

/// The text with everything that a terminal would obey written out as an escape, apart from newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| {
        c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(obeyed) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if obeyed(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("éééééé", 6), "é\n[8 bytes left out]\né");
        assert_eq!(shorten("short", 6), "short");
    }

    #[test]
    fn one_line_folds_space_and_marks_a_cut() {
        assert_eq!(one_line(" fix\r\n the\u{1b}bug ", 20), "fix the bug");
        assert_eq!(one_line("fix the bug", 3), "fix…");
    }

    #[test]
    fn escapes_reach_a_terminal_as_text() {
        assert_eq!(printable("a\u{1b}[2J\r\nb\rc\u{202e}"), "a\\u{1b}[2J\nb\\rc\\u{202e}");
    }
}
