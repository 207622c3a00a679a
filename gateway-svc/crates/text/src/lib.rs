//! Making figures, and untrusted or unbounded text, fit to show.

use std::{borrow::Cow, error::Error, fmt::Write};

/// An error and its causes on one line.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    for cause in causes {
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

    let head_end = text.floor_char_boundary(limit / 2);
    let tail_start = text.ceil_char_boundary(text.len() - limit / 2);
    let head = &text[..head_end];
    let tail = &text[tail_start..];
    let omitted = tail_start - head_end;
    format!("{head}\n[{omitted} bytes left out]\n{tail}").into()
}

/// The start of the text on one line, at most `limit` characters and an ellipsis.
pub fn one_line(text: &str, limit: usize) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    // Put a space before each word, and then drop the first. This is lazy, so it reads no more of a
    // long text than it keeps.
    let mut chars = words
        .flat_map(|word| std::iter::once(' ').chain(word.chars()))
        .skip(1);

    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// The text with every character that a terminal would obey written out as an escape, apart from
/// newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_terminal_control) {
        return text.into();
    }

    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_terminal_control(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Whether a terminal would obey the character instead of showing it. Newline and tab are harmless.
fn is_terminal_control(c: char) -> bool {
    let changes_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_layout = matches!(c, '\n' | '\t');
    changes_direction || (c.is_control() && !is_layout)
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
        let major = numbers.next()?.ok()?;
        let minor = numbers.next()?.ok()?;
        Some([major, minor])
    })
}

/// A count with its noun, such as "1 file" or "2 files". The plural is always made with "s".
pub fn plural(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// A count in at most three digits, such as "999" or "1.2M".
pub fn count(value: u64) -> String {
    scaled(value, ["", "k", "M", "B", "T"])
}

/// A size in at most three digits and a decimal unit, such as "1.2 MB".
pub fn bytes(value: u64) -> String {
    scaled(value, [" B", " kB", " MB", " GB", " TB"])
}

/// Millionths of a US dollar as a sum, such as "$1.25". One under ten cents gets four decimals.
pub fn dollars(micros: u64) -> String {
    let decimals = if (1..100_000).contains(&micros) { 4 } else { 2 };
    format!("${:.decimals$}", micros as f64 / 1e6)
}

/// The value in the largest unit that suits it. Each of `units` is 1,000 of the one before.
fn scaled(value: u64, units: [&str; 5]) -> String {
    let mut shown = value as f64;
    let mut power = 0;
    // From 999.5 up, a figure would be rounded to "1000".
    while shown >= 999.5 && power + 1 < units.len() {
        shown /= 1000.0;
        power += 1;
    }

    let decimals = if power > 0 && shown < 99.95 { 1 } else { 0 };
    format!("{shown:.decimals$}{}", units[power])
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
