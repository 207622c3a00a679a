//! The bytes of an edit. Pure.
//!
//! The model sees a file with CRLF as LF and with U+FFFD for bytes that are not UTF-8, so `old` is matched against that
//! view. Only the characters in which `old` and `new` differ are replaced; every other byte is copied from the file.

use std::{borrow::Cow, ops::Range};

use memchr::{memchr, memchr_iter, memmem, memrchr};
use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Past this many lines in `old` and `new` together, a line diff could be slow, and only their common ends are kept.
const MAX_DIFFED_LINES: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    AsShown,
    Bytes,
}

pub struct Edit<'a> {
    content: &'a [u8],
    view: Cow<'a, [u8]>,
    old: Cow<'a, str>,
    new: Cow<'a, str>,
    how: Match,
}

/// A part of `old`, and what takes its place.
type Hunk<'a> = (Range<usize>, &'a str);

impl<'a> Edit<'a> {
    pub fn new(content: &'a [u8], old: &'a str, new: &'a str, how: Match) -> Self {
        if how == Match::Bytes {
            return Self {
                content,
                view: content.into(),
                old: old.into(),
                new: new.into(),
                how,
            };
        }
        let view = match with_lf(String::from_utf8_lossy(content)) {
            Cow::Borrowed(view) => view.as_bytes().into(),
            Cow::Owned(view) => view.into_bytes().into(),
        };
        Self {
            content,
            view,
            old: with_lf(old.into()),
            new: with_lf(new.into()),
            how,
        }
    }

    /// Where `old` starts in the view, without overlaps.
    pub fn matches(&self) -> impl Iterator<Item = usize> {
        memmem::find_iter(&self.view, self.old.as_bytes())
    }

    /// The next match, even one that overlaps the match at `at`.
    pub fn match_after(&self, at: usize) -> Option<usize> {
        memmem::find(&self.view[at + 1..], self.old.as_bytes()).map(|found| at + 1 + found)
    }

    pub fn line_of(&self, at: usize) -> usize {
        memchr_iter(b'\n', &self.view[..at]).count() + 1
    }

    /// The text that is put into the file, as opposed to copied from it.
    pub fn additions(&self) -> impl Iterator<Item = &str> {
        hunks(&self.old, &self.new)
            .into_iter()
            .map(|(_, text)| text)
    }

    /// The file with every match replaced, unless that is over `limit` bytes.
    pub fn apply(&self, limit: usize) -> Option<Vec<u8>> {
        let hunks = hunks(&self.old, &self.new);
        let mut cursor = Cursor {
            edit: self,
            shown: 0,
            stored: 0,
            line_end: None,
        };
        let mut edited = Vec::with_capacity(self.content.len() + self.new.len());
        for at in self.matches() {
            for (range, text) in &hunks {
                edited.extend(cursor.advance(at + range.start));
                if self.how == Match::AsShown && text.contains('\n') && cursor.line_has_crlf() {
                    edited.extend(text.replace('\n', "\r\n").as_bytes());
                } else {
                    edited.extend(text.as_bytes());
                }
                cursor.advance(at + range.end);
            }
            if edited.len() > limit {
                return None;
            }
        }
        edited.extend(&self.content[cursor.stored..]);
        (edited.len() <= limit).then_some(edited)
    }
}

/// One place, as an offset in the view and in the file. It only moves forward.
struct Cursor<'a> {
    edit: &'a Edit<'a>,
    shown: usize,
    stored: usize,
    /// Where the line last asked about ends, and whether with CRLF. This keeps many matches in one long line linear.
    line_end: Option<(usize, bool)>,
}

impl<'a> Cursor<'a> {
    /// Moves to an offset in the view, and gives the file's bytes on the way.
    fn advance(&mut self, to: usize) -> &'a [u8] {
        let content = self.edit.content;
        let from = self.stored;
        if let Cow::Borrowed(_) = self.edit.view {
            self.shown = to;
            self.stored = to;
        }
        while self.shown < to {
            let rest = &content[self.stored..];
            let (character, size) = if rest.starts_with(b"\r\n") {
                (Some('\n'), 2)
            } else {
                bstr::decode_utf8(rest)
            };
            self.shown += character.unwrap_or(char::REPLACEMENT_CHARACTER).len_utf8();
            self.stored += size;
        }
        &content[from..self.stored]
    }

    /// A last line with no ending goes by the one before it.
    fn line_has_crlf(&mut self) -> bool {
        if let Some((_, crlf)) = self.line_end.filter(|&(end, _)| end >= self.stored) {
            return crlf;
        }
        let content = self.edit.content;
        let next = memchr(b'\n', &content[self.stored..]).map(|at| self.stored + at);
        let crlf = next
            .or_else(|| memrchr(b'\n', content))
            .is_some_and(|at| content[..at].ends_with(b"\r"));
        self.line_end = Some((next.unwrap_or(content.len()), crlf));
        crlf
    }
}

fn with_lf(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains("\r\n") {
        text.replace("\r\n", "\n").into()
    } else {
        text
    }
}

/// What differs between `old` and `new`, in order.
fn hunks<'a>(old: &str, new: &'a str) -> Vec<Hunk<'a>> {
    if old.lines().count() + new.lines().count() > MAX_DIFFED_LINES {
        return vec![narrow(old, 0..old.len(), new)];
    }
    let (old_lines, new_lines): (Vec<_>, Vec<_>) = (
        old.split_inclusive('\n').collect(),
        new.split_inclusive('\n').collect(),
    );
    let length = |lines: &[&str]| lines.iter().map(|line| line.len()).sum::<usize>();
    let mut hunks = Vec::new();
    let mut old_at = 0;
    let mut new_at = 0;
    for operation in capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines) {
        let (tag, removed, added) = operation.as_tag_tuple();
        let removed = &old_lines[removed];
        let added = &new_lines[added];
        // Lines changed one for one are narrowed one by one, so that each keeps its own ending.
        let sizes: Vec<_> = if removed.len() == added.len() {
            removed
                .iter()
                .zip(added)
                .map(|(removed, added)| (removed.len(), added.len()))
                .collect()
        } else {
            vec![(length(removed), length(added))]
        };
        for (old_size, new_size) in sizes {
            if tag != DiffTag::Equal {
                hunks.push(narrow(
                    old,
                    old_at..old_at + old_size,
                    &new[new_at..new_at + new_size],
                ));
            }
            old_at = old_at + old_size;
            new_at = new_at + new_size;
        }
    }
    hunks
}

/// Leaves out the characters with which both sides start and end.
fn narrow<'a>(old: &str, range: Range<usize>, new: &'a str) -> Hunk<'a> {
    fn common(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
        a.zip(b)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a.len_utf8())
            .sum()
    }
    let old = &old[range.clone()];
    let start = common(old.chars(), new.chars());
    let end = common(old[start..].chars().rev(), new[start..].chars().rev());
    (
        range.start + start..range.end - end,
        &new[start..new.len() - end],
    )
}
