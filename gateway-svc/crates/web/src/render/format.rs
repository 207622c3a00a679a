//! Numbers and messages, worded for people.

use std::path::Path;

pub use gateway_text::{bytes, count, dollars, plural};

pub use crate::sentence::sentence;

const SHORT_ID_BYTES: usize = 8;

/// A path, with `~` for the user's home.
pub fn folder(path: &str) -> String {
    if let Some(home) = std::env::home_dir()
        && let Ok(below_home) = Path::new(path).strip_prefix(home)
    {
        return format!("~/{}", below_home.display());
    }
    path.into()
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
