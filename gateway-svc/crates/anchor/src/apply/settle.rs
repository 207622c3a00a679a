//! Telling that the user has settled a conflict by hand.
//!
//! A merge by hand leaves no trace but the edit itself, and to a three-way merge the result conflicts as before. So
//! when a conflict is reported, we note what the user has in the contested lines. Once they have changed every such
//! place in a file, their text there is their answer. An edit elsewhere in the file settles nothing.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this, a comparison is coarser instead of later.
const DIFF_TIME: Duration = Duration::from_secs(5);

/// From the hash of one of the session's edits to the hash of the user's edits that are in its way.
pub type Contested = BTreeMap<u64, u64>;

/// Lines of the common ancestor, and what one side has in their place.
#[derive(PartialEq)]
struct Hunk {
    lines: Range<usize>,
    text: Vec<u8>,
}

/// The session's edits to a file that overlap or touch different edits of the user's.
pub fn contested(path: &[u8], base: &[u8], mine: &[u8], theirs: &[u8]) -> Contested {
    let base: Vec<&[u8]> = base.lines_with_terminator().collect();
    let my_hunks = hunks(&base, mine);
    let mut contested = Contested::new();
    for their_hunk in hunks(&base, theirs) {
        let first = my_hunks.partition_point(|hunk| hunk.lines.end < their_hunk.lines.start);
        let end = my_hunks.partition_point(|hunk| hunk.lines.start <= their_hunk.lines.end);
        let in_the_way = &my_hunks[first..end];
        if !in_the_way.is_empty() && in_the_way != std::slice::from_ref(&their_hunk) {
            contested.insert(
                hash(path, std::slice::from_ref(&their_hunk)),
                hash(path, in_the_way),
            );
        }
    }
    contested
}

/// Whether every place that is contested `now` was reported, and has been edited since.
pub fn is_settled(now: &Contested, reported: &Contested) -> bool {
    !now.is_empty()
        && now
            .iter()
            .all(|(theirs, mine)| reported.get(theirs).is_some_and(|then| then != mine))
}

fn hunks(base: &[&[u8]], side: &[u8]) -> Vec<Hunk> {
    let side: Vec<&[u8]> = side.lines_with_terminator().collect();
    let operations = capture_diff_slices_deadline(
        Algorithm::Myers,
        base,
        &side,
        Some(Instant::now() + DIFF_TIME),
    );
    let edits = operations
        .iter()
        .filter(|operation| operation.tag() != DiffTag::Equal);
    edits
        .map(|edit| Hunk {
            lines: edit.old_range(),
            text: side[edit.new_range()].concat(),
        })
        .collect()
}

fn hash(path: &[u8], hunks: &[Hunk]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(path);
    for hunk in hunks {
        hasher
            .update(format!("\0{:?}\0", hunk.lines).as_bytes())
            .update(&hunk.text);
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn contest(mine: &str) -> Contested {
        let lines = |letters: &str| {
            letters
                .bytes()
                .flat_map(|letter| [letter, b'\n'])
                .collect::<Vec<_>>()
        };
        contested(
            b"file",
            &lines("abcdefghij"),
            &lines(mine),
            &lines("aSScdefghTj"),
        )
    }

    #[test]
    fn only_an_edit_to_every_contested_place_settles_a_file() {
        let reported = contest("aMcdefghNj");
        assert_eq!(reported.len(), 2);
        assert!(!is_settled(&reported, &reported));
        assert!(
            !is_settled(&contest("aMcdXfghNj"), &reported),
            "an edit elsewhere"
        );
        assert!(
            !is_settled(&contest("aMSScdefghNj"), &reported),
            "one place of two"
        );
        assert!(is_settled(&contest("aMSScdefghOj"), &reported));
        assert!(
            is_settled(&contest("aSScdefghOj"), &reported),
            "the session's side is taken in one place"
        );
    }

    #[test]
    fn a_conflict_that_was_never_reported_is_not_settled() {
        assert!(!is_settled(&contest("aOcdefghNj"), &contest("aMcdefghij")));
    }
}
