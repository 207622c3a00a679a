//! Quotes the place of an edit, so that the model need not read the file to see how it fits.

use bstr::ByteSlice;

use crate::text::clip;

/// How many lines are quoted on each side of either end of the new text. The model wrote the middle
/// itself, so only the joins can surprise it.
const CONTEXT_LINES: usize = 3;
/// How much of each line is quoted.
const MAX_LINE_BYTES: usize = 200;

/// The numbered lines around `count` new lines that start at the line `first`, each after a line
/// break.
pub fn around(content: &[u8], first: usize, count: usize) -> String {
    let last = first + count.saturating_sub(1);
    let is_near_an_end =
        |number: usize| number.abs_diff(first).min(number.abs_diff(last)) <= CONTEXT_LINES;

    let mut snippet = String::new();
    for (line, number) in content.lines().zip(1..=last + CONTEXT_LINES) {
        if is_near_an_end(number) {
            let line = line.to_str_lossy();
            let line = clip(line.trim_start_matches('\u{feff}'), MAX_LINE_BYTES);
            snippet += &format!("\n{number}\t{line}");
        } else if number == first + CONTEXT_LINES + 1 {
            snippet += "\n…";
        }
    }
    snippet
}
