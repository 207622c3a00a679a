//! Numbers and messages, worded for people.

use std::{fmt::Display, path::Path};

/// One of our messages, which are written to follow "error: ", as a sentence of its own.
pub fn sentence(message: &impl Display) -> String {
    let mut text = message.to_string();
    // A path or a name keeps its case.
    if text.split(' ').next().is_some_and(|word| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase())) {
        text[..1].make_ascii_uppercase();
    }
    if text.ends_with(|c: char| c.is_alphanumeric() || "`\")".contains(c)) {
        text.push('.');
    }
    text
}

/// A path, with `~` for the user's home.
pub fn folder(path: &str) -> String {
    let below = std::env::home_dir().and_then(|home| Path::new(path).strip_prefix(home).ok());
    below.map_or_else(|| path.into(), |below| format!("~/{}", below.display()))
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn count(value: u64) -> String {
    scaled(value, ["", "k", "M", "B", "T"])
}

pub fn bytes(value: u64) -> String {
    scaled(value, [" B", " kB", " MB", " GB", " TB"])
}

pub fn dollars(micros: u64) -> String {
    let digits = if (1..100_000).contains(&micros) { 4 } else { 2 };
    format!("${:.digits$}", micros as f64 / 1e6)
}

/// Enough of an id or a commit to tell it from the others.
pub fn short(id: &str) -> &str {
    &id[..id.floor_char_boundary(8)]
}

fn scaled(value: u64, units: [&str; 5]) -> String {
    let (mut shown, mut power) = (value as f64, 0);
    while shown >= 999.5 && power + 1 < units.len() {
        (shown, power) = (shown / 1000.0, power + 1);
    }
    let digits = usize::from(power > 0 && shown < 99.95);
    format!("{shown:.digits$}{}", units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_round_up_into_the_next_unit() {
        assert_eq!([0, 999, 1000, 99_960, 999_700].map(bytes), ["0 B", "999 B", "1.0 kB", "100 kB", "1.0 MB"]);
        assert_eq!([0, 1200, 2_500_000].map(dollars), ["$0.00", "$0.0012", "$2.50"]);
    }

    #[test]
    fn a_message_becomes_a_sentence_without_changing_a_path() {
        assert_eq!(
            ["no such box", "src/a.rs differs", "é?", ""].map(|text| sentence(&text)),
            ["No such box.", "src/a.rs differs.", "é?", ""]
        );
    }
}
