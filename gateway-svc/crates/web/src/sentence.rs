//! Messages as sentences.

use std::fmt::Display;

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
