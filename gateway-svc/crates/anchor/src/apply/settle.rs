//! Telling that the user has settled a conflict by hand.
//!
//! A merge by hand leaves no trace but the edit itself, and to a three-way merge the result
//! conflicts as before. So when a conflict is reported, the user's rivals to the session's lines
//! are noted. A place is settled once they have changed one of those lines, or have added the
//! session's to them. An edit that only adds other lines, there or elsewhere, settles nothing.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::store::record::ReportedConflict;

/// After this long, a comparison gives a coarser result instead of a later one.
const DIFF_TIME: Duration = Duration::from_secs(5);
/// How many of the user's lines are noted for one place. A change to later ones settles nothing.
const MAX_NOTED_LINES: usize = 32;

/// Contested places, by the hash of the session's edit there.
pub type Contested = BTreeMap<u64, ReportedConflict>;

/// One of the session's edits to a file, with different edits of the user's in its way.
pub struct ContestedPlace {
    /// The hash of the path and the session's edit.
    id: u64,
    /// The hashes of the user's lines there.
    my_lines: Vec<u64>,
    /// The hashes of those that replace lines which the session replaces too. The rest only touch them.
    rival_lines: Vec<u64>,
    /// Whether the session's lines are among the user's.
    has_their_lines: bool,
    /// Where the place begins in the user's file, counting from 1.
    pub line_number: usize,
}

/// What one side has in place of some lines of the common ancestor.
struct Hunk<'a> {
    replaced: Range<usize>,
    /// The position of the first of `lines` in the side's own text.
    start: usize,
    lines: Vec<&'a [u8]>,
}

/// The session's edits to a file that overlap or touch different edits of the user's.
pub fn contested_places(
    path: &[u8],
    base: &[u8],
    mine: &[u8],
    theirs: &[u8],
) -> Vec<ContestedPlace> {
    let base: Vec<&[u8]> = base.lines_with_terminator().collect();
    let my_hunks = hunks(&base, mine);

    let mut places = Vec::new();
    for theirs in hunks(&base, theirs) {
        let first = my_hunks.partition_point(|hunk| hunk.replaced.end < theirs.replaced.start);
        let end = my_hunks.partition_point(|hunk| hunk.replaced.start <= theirs.replaced.end);
        let in_the_way = match &my_hunks[first..end] {
            [] => continue,
            [same] if same.replaced == theirs.replaced && same.lines == theirs.lines => continue,
            different => different,
        };

        let my_lines: Vec<u64> = in_the_way.iter().flat_map(Hunk::line_hashes).collect();
        let their_lines = theirs.line_hashes();
        let range = format!("\0{:?}\0", theirs.replaced);
        places.push(ContestedPlace {
            id: hash(&[path, range.as_bytes(), &theirs.lines.concat()].concat()),
            has_their_lines: !their_lines.is_empty() && are_among(&their_lines, &my_lines),
            rival_lines: in_the_way
                .iter()
                .flat_map(|hunk| hunk.hashes_within(&theirs.replaced))
                .collect(),
            my_lines,
            line_number: in_the_way[0].start + 1,
        });
    }
    places
}

impl ContestedPlace {
    pub fn is_reported(&self, reported: &Contested) -> bool {
        reported.contains_key(&self.id)
    }

    /// Whether the place was reported, and the user has merged it since.
    pub fn is_settled(&self, reported: &Contested) -> bool {
        let Some(then) = reported.get(&self.id) else {
            return false;
        };
        let has_changed_a_line = !are_among(&then.users_lines, &self.my_lines);
        has_changed_a_line || self.has_their_lines && !then.had_sessions_lines
    }

    pub fn note_in(&self, contested: &mut Contested) {
        let conflict = ReportedConflict {
            users_lines: self
                .rival_lines
                .iter()
                .copied()
                .take(MAX_NOTED_LINES)
                .collect(),
            had_sessions_lines: self.has_their_lines,
        };
        contested.insert(self.id, conflict);
    }
}

impl Hunk<'_> {
    /// The hashes of the lines that are known to stand for this range of the ancestor's.
    fn hashes_within(&self, range: &Range<usize>) -> Vec<u64> {
        let hashes = self.line_hashes();
        if range.start <= self.replaced.start && self.replaced.end <= range.end {
            return hashes;
        }
        // Only a hunk that replaces line for line says which of its lines stands for which.
        if hashes.len() != self.replaced.len() {
            return Vec::new();
        }
        let numbered = self.replaced.clone().zip(hashes);
        numbered
            .filter(|(number, _)| range.contains(number))
            .map(|(_, hash)| hash)
            .collect()
    }

    /// A line's ending is left out, since adding a line after the last one may change it.
    fn line_hashes(&self) -> Vec<u64> {
        let lines = self.lines.iter();
        lines
            .map(|line| hash(line.strip_suffix(b"\n").unwrap_or(line)))
            .collect()
    }
}

fn hunks<'a>(base: &[&'a [u8]], side: &'a [u8]) -> Vec<Hunk<'a>> {
    let side: Vec<&[u8]> = side.lines_with_terminator().collect();
    let deadline = Instant::now() + DIFF_TIME;
    let operations = capture_diff_slices_deadline(Algorithm::Myers, base, &side, Some(deadline));
    operations
        .iter()
        .filter(|operation| operation.tag() != DiffTag::Equal)
        .map(|edit| Hunk {
            replaced: edit.old_range(),
            start: edit.new_range().start,
            lines: side[edit.new_range()].to_vec(),
        })
        .collect()
}

/// Whether all the wanted lines are there in their order, perhaps with others between them.
fn are_among(wanted: &[u64], lines: &[u64]) -> bool {
    let mut lines = lines.iter();
    wanted.iter().all(|wanted| lines.any(|line| line == wanted))
}

fn hash(data: &[u8]) -> u64 {
    let mut first = [0; 8];
    blake3::Hasher::new()
        .update(data)
        .finalize_xof()
        .fill(&mut first);
    u64::from_le_bytes(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn text(letters: &str) -> Vec<u8> {
        letters.bytes().flat_map(|letter| [letter, b'\n']).collect()
    }

    fn places(mine: &str) -> Vec<ContestedPlace> {
        contested_places(
            b"file",
            &text("abcdefghij"),
            &text(mine),
            &text("aSScdefghTj"),
        )
    }

    fn report(mine: &str) -> Contested {
        let mut reported = Contested::new();
        for place in places(mine) {
            place.note_in(&mut reported);
        }
        reported
    }

    fn is_settled(mine: &str, reported: &Contested) -> bool {
        places(mine).iter().all(|place| place.is_settled(reported))
    }

    #[test]
    fn only_an_edit_to_every_contested_place_settles_a_file() {
        let reported = report("aMcdefghNj");
        assert_eq!(reported.len(), 2);
        assert!(!is_settled("aMcdefghNj", &reported));
        assert!(!is_settled("aMcdXfghNj", &reported), "an edit elsewhere");
        assert!(!is_settled("aMSScdefghNj", &reported), "one place of two");
        assert!(is_settled("aMSScdefghOj", &reported));
        assert!(
            is_settled("aSScdefghOj", &reported),
            "the session's side is taken in one place"
        );
    }

    #[test]
    fn new_lines_around_the_reported_ones_settle_nothing() {
        let reported = report("aMNcdefghij");
        for mine in ["aXMNcdefghij", "aMXNcdefghij", "aMNXcdefghij"] {
            assert!(!is_settled(mine, &reported), "{mine}");
        }
    }

    #[test]
    fn a_change_to_a_neighbouring_line_settles_nothing() {
        let reported = report("aMNdefghij");
        for mine in ["aMXdefghij", "aMcdefghij"] {
            assert!(!is_settled(mine, &reported), "{mine}");
        }
        assert!(is_settled("aXNdefghij", &reported));
    }

    #[test]
    fn a_conflict_that_was_never_reported_is_not_settled() {
        assert!(!is_settled("aOcdefghNj", &report("aMcdefghij")));
    }
}
