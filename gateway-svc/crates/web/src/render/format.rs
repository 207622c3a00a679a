//! Numbers and messages, worded for people.

use std::{fmt::Display, path::Path};

pub use gateway_text::{bytes, count, plural};

/// Sums below ten cents are shown with four decimals.
const SMALL_SUM_MICROS: u64 = 100_000;
const SHORT_ID_BYTES: usize = 8;

/// Turns one of our messages, which are written to follow "error: ", into a sentence of its own.
pub fn sentence(message: &impl Display) -> String {
    let mut text = message.to_string();
    // Only a plain word gets a capital. A path or a name keeps its case.
    let first_word = text.split(' ').next().unwrap_or_default();
    if !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        text[..1].make_ascii_uppercase();
    }
    if text.ends_with(|c: char| c.is_alphanumeric() || "`\")".contains(c)) {
        text.push('.');
    }
    text
}

/// A path, with `~` for the user's home.
pub fn folder(path: &str) -> String {
    if let Some(home) = std::env::home_dir()
        && let Ok(below_home) = Path::new(path).strip_prefix(home)
    {
        return format!("~/{}", below_home.display());
    }
    path.into()
}

/// Takes millionths of a US dollar.
pub fn dollars(micros: u64) -> String {
    let decimals = if (1..SMALL_SUM_MICROS).contains(&micros) {
        4
    } else {
        2
    };
    format!("${:.decimals$}", micros as f64 / 1e6)
}

/// Enough of an id or a commit to tell it from the others.
pub fn short_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(SHORT_ID_BYTES)]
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
