//! Finds the smallest parts in which an edit's `old` and `new` differ.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Past this many lines in `old` and `new` together, a line diff could be slow. Then only the text
/// with which both start and end is left out of the change.
const MAX_DIFFED_LINES: usize = 4000;

/// A part of `old`, and what takes its place.
pub struct SpliceHunk<'a> {
    /// Offsets in `old`.
    pub removed: Range<usize>,
    pub added: &'a str,
}

/// What differs between `old` and `new`, in order.
pub fn diff<'a>(old: &str, new: &'a str) -> Vec<SpliceHunk<'a>> {
    if old.lines().count() + new.lines().count() > MAX_DIFFED_LINES {
        return vec![narrow(old, 0..old.len(), new)];
    }
    let old_lines: Vec<_> = old.split_inclusive('\n').collect();
    let new_lines: Vec<_> = new.split_inclusive('\n').collect();

    let mut hunks = Vec::new();
    let mut old_start = 0;
    let mut new_start = 0;
    for operation in capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines) {
        let removed = &old_lines[operation.old_range()];
        let added = &new_lines[operation.new_range()];
        for block in pair_up(removed, added) {
            let old_end = old_start + block.old_len;
            let new_end = new_start + block.new_len;
            if operation.tag() != DiffTag::Equal {
                hunks.push(narrow(old, old_start..old_end, &new[new_start..new_end]));
            }
            old_start = old_end;
            new_start = new_end;
        }
    }
    hunks
}

/// Lines of `old` and the lines of `new` that take their place, by their lengths in bytes.
struct PairedLines {
    old_len: usize,
    new_len: usize,
}

/// Lines that are changed one for one are paired one by one, so that each keeps its own ending.
/// Otherwise all of them make one pair.
fn pair_up(removed: &[&str], added: &[&str]) -> Vec<PairedLines> {
    if removed.len() != added.len() {
        return vec![PairedLines {
            old_len: total_len(removed),
            new_len: total_len(added),
        }];
    }
    std::iter::zip(removed, added)
        .map(|(old_line, new_line)| PairedLines {
            old_len: old_line.len(),
            new_len: new_line.len(),
        })
        .collect()
}

fn total_len(lines: &[&str]) -> usize {
    lines.iter().map(|line| line.len()).sum()
}

/// The hunk that turns `old[range]` into `added`, without the characters with which both start and
/// end.
fn narrow<'a>(old: &str, range: Range<usize>, added: &'a str) -> SpliceHunk<'a> {
    let removed = &old[range.clone()];
    let prefix_len = common_len(removed.chars(), added.chars());
    let suffix_len = common_len(
        removed[prefix_len..].chars().rev(),
        added[prefix_len..].chars().rev(),
    );
    SpliceHunk {
        removed: range.start + prefix_len..range.end - suffix_len,
        added: &added[prefix_len..added.len() - suffix_len],
    }
}

/// The length in bytes of the characters that both give before they first differ.
fn common_len(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right)
        .take_while(|(left, right)| left == right)
        .map(|(character, _)| character.len_utf8())
        .sum()
}
