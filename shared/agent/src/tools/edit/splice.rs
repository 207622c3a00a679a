//! Makes the bytes of an edited file. It does no I/O.
//!
//! The model sees a file with LF for CRLF, and with U+FFFD for bytes that are not UTF-8. `old` is
//! matched against that *view*. Only the characters in which `old` and `new` differ are replaced;
//! every other byte is copied from the file.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::{hidden_bytes, hunks::diff};

/// What `old` is matched against.
#[derive(Clone, Copy, PartialEq)]
enum MatchMode {
    /// The file as `read` shows it.
    AsShown,
    /// The file's own bytes.
    ExactBytes,
}

/// The replacement of `old` by `new` in one file.
pub struct Splice<'a> {
    content: &'a [u8],
    /// What `old` is matched against. It is borrowed only if it is the same bytes as `content`.
    view: Cow<'a, [u8]>,
    old: Cow<'a, str>,
    new: Cow<'a, str>,
    mode: MatchMode,
}

impl<'a> Splice<'a> {
    pub fn new(content: &'a [u8], old: &'a str, new: &'a str) -> Self {
        // A call that spells out CRLF asks for those very bytes, which is how the model can change
        // line endings.
        let spells_out_crlf = old.contains("\r\n") || new.contains("\r\n");
        if spells_out_crlf && memmem::find(content, old.as_bytes()).is_some() {
            return Self {
                content,
                view: content.into(),
                old: old.into(),
                new: new.into(),
                mode: MatchMode::ExactBytes,
            };
        }

        let view = match crlf_to_lf(String::from_utf8_lossy(content)) {
            Cow::Borrowed(view) => view.as_bytes().into(),
            Cow::Owned(view) => view.into_bytes().into(),
        };
        Self {
            content,
            view,
            old: crlf_to_lf(old.into()),
            new: crlf_to_lf(new.into()),
            mode: MatchMode::AsShown,
        }
    }

    /// The offsets in the view at which `old` starts, without overlaps.
    pub fn matches(&self) -> impl Iterator<Item = usize> {
        memmem::find_iter(&self.view, self.old.as_bytes())
    }

    /// The offset of the next match, even one that overlaps the match at `offset`.
    pub fn match_after(&self, offset: usize) -> Option<usize> {
        let from = offset + 1;
        memmem::find(&self.view[from..], self.old.as_bytes()).map(|distance| from + distance)
    }

    /// The number of the line that holds this offset in the view, counting from 1.
    pub fn line_of(&self, offset: usize) -> usize {
        memchr_iter(b'\n', &self.view[..offset]).count() + 1
    }

    /// The text that is put into the file, as opposed to copied from it.
    pub fn additions(&self) -> impl Iterator<Item = &str> {
        let hunks = diff(&self.old, &self.new);
        hunks.into_iter().map(|hunk| hunk.added)
    }

    /// Whether the bytes behind one U+FFFD could end up where the model means those of another.
    pub fn could_mix_up_hidden_bytes(&self) -> bool {
        self.mode == MatchMode::AsShown
            && hidden_bytes::could_be_mixed_up(self.content, &self.old, &self.new)
    }

    /// The file with every match replaced. `None` if that is over `limit` bytes.
    pub fn apply(&self, limit: usize) -> Option<Vec<u8>> {
        let hunks = diff(&self.old, &self.new);
        let mut cursor = ViewCursor::new(self);
        let mut edited = Vec::with_capacity(self.content.len() + self.new.len());

        for offset in self.matches() {
            for hunk in &hunks {
                edited.extend(cursor.advance_to(offset + hunk.removed.start));
                let needs_crlf = self.mode == MatchMode::AsShown
                    && hunk.added.contains('\n')
                    && cursor.line_has_crlf();
                if needs_crlf {
                    edited.extend(hunk.added.replace('\n', "\r\n").as_bytes());
                } else {
                    edited.extend(hunk.added.as_bytes());
                }
                cursor.advance_to(offset + hunk.removed.end);
            }
            if edited.len() > limit {
                return None;
            }
        }

        edited.extend(&self.content[cursor.file_offset..]);
        if edited.len() > limit {
            return None;
        }
        Some(edited)
    }
}

/// One position, as an offset both in the view and in the file. It only moves forward.
struct ViewCursor<'a> {
    content: &'a [u8],
    is_view_same_as_file: bool,
    view_offset: usize,
    file_offset: usize,
    /// The end of the line that was last asked about. Without it, many matches in one long line
    /// would take quadratic time.
    known_line_end: Option<LineEnd>,
}

#[derive(Clone, Copy)]
struct LineEnd {
    file_offset: usize,
    is_crlf: bool,
}

impl<'a> ViewCursor<'a> {
    fn new(splice: &Splice<'a>) -> Self {
        Self {
            content: splice.content,
            is_view_same_as_file: matches!(splice.view, Cow::Borrowed(_)),
            view_offset: 0,
            file_offset: 0,
            known_line_end: None,
        }
    }

    /// Moves to an offset in the view, and gives the file's bytes that it passed.
    fn advance_to(&mut self, view_offset: usize) -> &'a [u8] {
        let start = self.file_offset;
        if self.is_view_same_as_file {
            self.view_offset = view_offset;
            self.file_offset = view_offset;
        }
        while self.view_offset < view_offset {
            self.advance_one_character();
        }
        &self.content[start..self.file_offset]
    }

    fn advance_one_character(&mut self) {
        let rest = &self.content[self.file_offset..];
        let (character, len_in_file) = if rest.starts_with(b"\r\n") {
            (Some('\n'), 2)
        } else {
            bstr::decode_utf8(rest)
        };
        self.view_offset += character.unwrap_or(char::REPLACEMENT_CHARACTER).len_utf8();
        self.file_offset += len_in_file;
    }

    /// Whether the current line ends with CRLF. A last line with no ending goes by the line before.
    fn line_has_crlf(&mut self) -> bool {
        if let Some(end) = self.known_line_end
            && end.file_offset >= self.file_offset
        {
            return end.is_crlf;
        }

        let content = self.content;
        let rest = &content[self.file_offset..];
        let next_lf = memchr(b'\n', rest).map(|distance| self.file_offset + distance);
        let deciding_lf = next_lf.or_else(|| memrchr(b'\n', content));
        let is_crlf = deciding_lf.is_some_and(|offset| content[..offset].ends_with(b"\r"));
        self.known_line_end = Some(LineEnd {
            file_offset: next_lf.unwrap_or(content.len()),
            is_crlf,
        });
        is_crlf
    }
}

fn crlf_to_lf(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains("\r\n") {
        text.replace("\r\n", "\n").into()
    } else {
        text
    }
}
