//! Making figures, and untrusted or unbounded text, fit to show.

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
    format!(
        "{}\n[{} bytes left out]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
    .into()
}

/// The start of the text on one line, at most `limit` characters and an ellipsis.
pub fn one_line(text: &str, limit: usize) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    let mut chars = words
        .flat_map(|word| std::iter::once(' ').chain(word.chars()))
        .skip(1);
    let mut line: String = chars.by_ref().take(limit).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}

/// The text with everything that a terminal would obey written out as an escape, apart from newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(obeyed) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if obeyed(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown.into()
}

/// The text as a Markdown quotation, so that none of its lines can pass for the writer's own.
pub fn block_quote(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| format!("> {line}"))
        .collect();
    lines.join("\n")
}

/// The text as one word for a POSIX shell.
pub fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The major and minor version in what a program's `--version` printed.
pub fn version(printed: &str) -> Option<[u32; 2]> {
    printed.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split('.').map(str::parse);
        Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
    })
}

pub fn plural(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn count(value: u64) -> String {
    scaled(value, ["", "k", "M", "B", "T"])
}

pub fn bytes(value: u64) -> String {
    scaled(value, [" B", " kB", " MB", " GB", " TB"])
}

fn scaled(value: u64, units: [&str; 5]) -> String {
    let mut shown = value as f64;
    let mut power = 0;
    while shown >= 999.5 && power + 1 < units.len() {
        shown = shown / 1000.0;
        power = power + 1;
    }
    let digits = usize::from(power > 0 && shown < 99.95);
    format!("{shown:.digits$}{}", units[power])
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
    fn figures_keep_three_digits_and_round_up_into_the_next_unit() {
        assert_eq!(
            [0, 999, 1000, 99_960, 999_700].map(bytes),
            ["0 B", "999 B", "1.0 kB", "100 kB", "1.0 MB"]
        );
    }

    #[test]
    fn one_line_folds_space_and_marks_a_cut() {
        assert_eq!(one_line(" fix\r\n the\u{1b}bug ", 20), "fix the bug");
        assert_eq!(one_line("fix the bug", 3), "fix…");
    }

    #[test]
    fn the_version_is_found_among_other_words() {
        assert_eq!(
            ["0.46.0\n", "crabbox v1.2.3 (abc)", "dev"].map(version),
            [Some([0, 46]), Some([1, 2]), None]
        );
    }

    #[test]
    fn escapes_reach_a_terminal_as_text() {
        assert_eq!(
            printable("a\u{1b}[2J\r\nb\rc\u{202e}"),
            "a\\u{1b}[2J\nb\\rc\\u{202e}"
        );
    }
}
