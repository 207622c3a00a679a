//! Numbers and messages, worded for people.

use std::{fmt::Display, path::Path};

pub use gateway_text::{bytes, count, plural};

/// One of our messages, which are written to follow "error: ", as a sentence of its own.
pub fn sentence(message: &impl Display) -> String {
    let mut text = message.to_string();
    // A path or a name keeps its case.
    if text
        .split(' ')
        .next()
        .is_some_and(|word| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase()))
    {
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

pub fn dollars(micros: u64) -> String {
    let digits = if (1..100_000).contains(&micros) { 4 } else { 2 };
    format!("${:.digits$}", micros as f64 / 1e6)
}

/// Enough of an id or a commit to tell it from the others.
pub fn short(id: &str) -> &str {
    &id[..id.floor_char_boundary(8)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_sums_keep_more_digits() {
        assert_eq!(
            [0, 1200, 2_500_000].map(dollars),
            ["$0.00", "$0.0012", "$2.50"]
        );
    }

    #[test]
    fn a_message_becomes_a_sentence_without_changing_a_path() {
        assert_eq!(
            ["no such box", "src/a.rs differs", "é?", ""].map(|text| sentence(&text)),
            ["No such box.", "src/a.rs differs.", "é?", ""]
        );
    }
}
