//! Checks that an edit does not mix up bytes that the model cannot tell apart.
//!
//! `read` shows every sequence that is not UTF-8 as U+FFFD, and an edit keeps the bytes behind each
//! U+FFFD that its diff leaves in place. Suppose that a Latin-1 file holds "René" and "Zoë", and
//! that an edit swaps the two names. The diff would change only the ASCII letters, and the file
//! would then hold "Zoé" and "Renë".
//!
//! So each U+FFFD that is kept must be recognisable: it must stay in the same line, or in the same
//! word, and `old` must hold that line or word only once.

use std::{char::REPLACEMENT_CHARACTER, collections::HashMap};

use super::hunks::diff;

/// Whether turning `old` into `new` could put one hidden sequence of `content` where the model
/// means another. `new` must add no U+FFFD of its own.
pub fn could_be_mixed_up(content: &[u8], old: &str, new: &str) -> bool {
    if !new.contains(REPLACEMENT_CHARACTER) || !hides_different_bytes(content) {
        return false;
    }
    let line_counts = count_each(old.split('\n'));
    let word_counts = count_each(old.split(is_word_break));

    let hunks = diff(old, new);
    let kept = placeholders(old).into_iter().filter(|placeholder| {
        let mut removals = hunks.iter().map(|hunk| &hunk.removed);
        !removals.any(|removed| removed.contains(&placeholder.offset))
    });
    kept.zip(placeholders(new)).any(|(before, after)| {
        let is_known_by_word = before.word == after.word && word_counts[before.word] == 1;
        let is_known_by_line = before.line == after.line && line_counts[before.line] == 1;
        !is_known_by_word && !is_known_by_line
    })
}

/// Whether U+FFFD stands for more than one sequence of bytes in this file.
fn hides_different_bytes(content: &[u8]) -> bool {
    let mut first_hidden = None;
    let mut has_real_placeholder = false;
    for chunk in content.utf8_chunks() {
        if chunk.valid().contains(REPLACEMENT_CHARACTER) {
            has_real_placeholder = true;
        }
        let hidden = chunk.invalid();
        if !hidden.is_empty() && *first_hidden.get_or_insert(hidden) != hidden {
            return true;
        }
    }
    has_real_placeholder && first_hidden.is_some()
}

/// One U+FFFD in a text, with what is around it.
struct Placeholder<'a> {
    offset: usize,
    line: &'a str,
    word: &'a str,
}

/// Every U+FFFD in the text, in order.
fn placeholders(text: &str) -> Vec<Placeholder<'_>> {
    let mut offsets = text.match_indices(REPLACEMENT_CHARACTER);
    let mut found = Vec::new();
    for line in text.split('\n') {
        for word in line.split(is_word_break) {
            let count = word.matches(REPLACEMENT_CHARACTER).count();
            for (offset, _) in offsets.by_ref().take(count) {
                found.push(Placeholder { offset, line, word });
            }
        }
    }
    found
}

fn is_word_break(character: char) -> bool {
    !character.is_alphanumeric() && character != REPLACEMENT_CHARACTER
}

fn count_each<'a>(pieces: impl Iterator<Item = &'a str>) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::new();
    for piece in pieces {
        *counts.entry(piece).or_default() += 1;
    }
    counts
}
