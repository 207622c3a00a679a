//! Why an edit's `old` was not found, and the lines that were probably meant. Pure, and linear in the file.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use crate::text::clip;

/// Lines of `old` that are compared, and of the file that are quoted.
const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 300;
/// Shorter text is in most files by chance.
const DISTINCT_BYTES: usize = 16;

pub fn explain(content: &[u8], old: &str, new: &str) -> String {
    let content = String::from_utf8_lossy(content);
    let content = content.trim_start_matches('\u{feff}');
    let numbered = |line: &str| {
        line.split_once('\t')
            .is_some_and(|(number, _)| number.trim().parse::<u64>().is_ok())
    };
    if old.lines().all(numbered) {
        return "Leave out the line numbers and tabs that read puts before each line.".into();
    }
    let applied = new.trim().len() >= DISTINCT_BYTES && content.contains(new);
    let applied = if applied {
        "`new` is, so the edit may already have been made. "
    } else {
        ""
    };
    let wanted: Vec<&str> = old.lines().take(MAX_LINES).collect();
    let Some(start) = by_whole_lines(content, &wanted).or_else(|| by_words(content, &wanted))
    else {
        return format!("{applied}Nothing is close to it; read the file again.");
    };
    let found: Vec<&str> = content.lines().skip(start).take(wanted.len()).collect();
    let spacing_only = old
        .split_whitespace()
        .eq(found.iter().flat_map(|line| line.split_whitespace()));
    let lead = if spacing_only {
        "These lines differ from it only in white space"
    } else {
        "The closest lines are"
    };
    let quoted = found
        .iter()
        .zip(start + 1..)
        .map(|(line, number)| format!("{number}\t{}\n", clip(line, MAX_LINE_BYTES)));
    format!("{applied}{lead}:\n{}", quoted.collect::<String>())
}

/// The start that lines up the most text, indentation aside.
fn by_whole_lines(content: &str, wanted: &[&str]) -> Option<usize> {
    let mut positions: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, line) in wanted
        .iter()
        .enumerate()
        .filter(|(_, line)| line.contains(char::is_alphanumeric))
    {
        positions.entry(line.trim()).or_default().push(index);
    }
    // Only the last `MAX_LINES` starts can still gain, so their scores share a ring.
    let mut scores = [0; MAX_LINES];
    let mut best = None;
    for (number, line) in content.lines().map(str::trim).enumerate() {
        scores[number % MAX_LINES] = 0;
        for start in positions
            .get(line)
            .into_iter()
            .flatten()
            .filter_map(|&index| number.checked_sub(index))
        {
            scores[start % MAX_LINES] += line.len();
            best = best.max(Some((scores[start % MAX_LINES], Reverse(start))));
        }
    }
    best.map(|(_, Reverse(start))| start)
}

/// The start that lines up the longest line of `old` with the line that has most of its words, if that is half of them.
fn by_words(content: &str, wanted: &[&str]) -> Option<usize> {
    fn words(line: &str) -> impl Iterator<Item = &str> {
        line.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
    }
    let (index, longest) = wanted
        .iter()
        .enumerate()
        .max_by_key(|(_, line)| line.trim().len())?;
    let sought: HashSet<&str> = words(longest).collect();
    let shared = |line| {
        words(line)
            .filter(|word| sought.contains(word))
            .collect::<HashSet<_>>()
            .len()
    };
    let (most, Reverse(number)) = content
        .lines()
        .enumerate()
        .map(|(number, line)| (shared(line), Reverse(number)))
        .max()?;
    (most > 0 && 2 * most >= sought.len()).then(|| number.saturating_sub(index))
}
