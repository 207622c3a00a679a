//! Explains why an edit's `old` was not found, and quotes the lines that were probably meant.
//!
//! It does no I/O, and its time is linear in the size of the file.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use unicode_normalization::UnicodeNormalization;

use crate::text::clip;

/// How many lines of `old` are compared, and how many lines of the file are quoted.
const MAX_LINES: usize = 40;
/// How much of each line is quoted.
const MAX_LINE_BYTES: usize = 300;
/// Text that is shorter than this is in most files by chance.
const DISTINCTIVE_BYTES: usize = 16;

/// Gives the sentences that follow "`old` is not in PATH."
pub fn explain(content: &[u8], old: &str, new: &str) -> String {
    if old.lines().all(has_line_number) {
        return "Leave out the line numbers and tabs that read puts before each line.".into();
    }
    let content = String::from_utf8_lossy(content);
    let content = content.trim_start_matches('\u{feff}');

    let mut explanation = String::new();
    if new.trim().len() >= DISTINCTIVE_BYTES && content.contains(new) {
        explanation += "`new` is, so the edit may already have been made. ";
    }

    let composed_old = composed(old);
    let composed_content = composed(content);
    let wanted: Vec<&str> = composed_old.lines().take(MAX_LINES).collect();
    let closest = closest_by_lines(&composed_content, &wanted)
        .or_else(|| closest_by_words(&composed_content, &wanted));
    let composed_match = composed_content.find(&*composed_old);
    let closest = composed_match
        .map(|offset| composed_content[..offset].matches('\n').count())
        .or(closest);
    let Some(start) = closest else {
        return explanation + "Nothing is close to it; read the file again.";
    };

    let found: Vec<&str> = content.lines().skip(start).take(wanted.len()).collect();
    let found_words = found.iter().flat_map(|line| line.split_whitespace());
    if composed_match.is_some() {
        explanation += "These lines differ from it only in whether an accent is a character of its \
            own. Copy the letters from here, or choose an `old` without them:\n";
    } else if found_words.eq(old.split_whitespace()) {
        explanation += "These lines differ from it only in white space:\n";
    } else {
        explanation += "The closest lines are:\n";
    }
    for (line, number) in found.iter().zip(start + 1..) {
        explanation += &format!("{number}\t{}\n", clip(line, MAX_LINE_BYTES));
    }
    explanation
}

/// The text with each letter and its accents as one character. Its lines keep their numbers.
fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        text.into()
    } else {
        text.nfc().collect()
    }
}

/// Whether a line starts as `read` shows it, with a number and a tab.
fn has_line_number(line: &str) -> bool {
    line.split_once('\t')
        .is_some_and(|(number, _)| number.trim().parse::<u64>().is_ok())
}

/// A line of the file, and how well it fits. The greatest has the best score and, of those, comes
/// first in the file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScoredLine {
    score: usize,
    index: Reverse<usize>,
}

impl ScoredLine {
    fn new(score: usize, index: usize) -> Self {
        Self {
            score,
            index: Reverse(index),
        }
    }

    fn index(&self) -> usize {
        self.index.0
    }
}

/// The index of the line at which `wanted` would start, to have the most text in lines that match
/// the file's apart from their indentation.
fn closest_by_lines(content: &str, wanted: &[&str]) -> Option<usize> {
    let mut indexes_in_wanted: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, line) in wanted.iter().enumerate() {
        if line.contains(char::is_alphanumeric) {
            indexes_in_wanted
                .entry(line.trim())
                .or_default()
                .push(index);
        }
    }

    // Each line adds to the score of every start that would put an equal wanted line beside it.
    // Only the last `MAX_LINES` starts can still gain, so their scores share a ring.
    let mut scores = [0; MAX_LINES];
    let mut best = None;
    for (index, line) in content.lines().map(str::trim).enumerate() {
        scores[index % MAX_LINES] = 0;
        for &index_in_wanted in indexes_in_wanted.get(line).into_iter().flatten() {
            let Some(start) = index.checked_sub(index_in_wanted) else {
                continue;
            };
            scores[start % MAX_LINES] += line.len();
            best = best.max(Some(ScoredLine::new(scores[start % MAX_LINES], start)));
        }
    }
    best.map(|start| start.index())
}

/// The index of the line at which `wanted` would start, to put its longest line beside the line of
/// the file that has most of the same words. `None` if no line has half of them.
fn closest_by_words(content: &str, wanted: &[&str]) -> Option<usize> {
    let (index_in_wanted, longest) = wanted
        .iter()
        .enumerate()
        .max_by_key(|(_, line)| line.trim().len())?;
    let sought: HashSet<&str> = words(longest).collect();

    let best = content
        .lines()
        .enumerate()
        .map(|(index, line)| ScoredLine::new(count_shared_words(line, &sought), index))
        .max()?;
    if best.score == 0 || 2 * best.score < sought.len() {
        return None;
    }
    Some(best.index().saturating_sub(index_in_wanted))
}

fn count_shared_words(line: &str, sought: &HashSet<&str>) -> usize {
    let shared: HashSet<_> = words(line).filter(|word| sought.contains(word)).collect();
    shared.len()
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
}
