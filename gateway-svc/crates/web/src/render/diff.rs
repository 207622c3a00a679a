//! Line diffs, from an edit's two texts or from git's patch.

use std::time::Duration;

use gateway_text::{printable, shorten};
use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::highlight;

/// More than anyone reads in a browser, and few enough to lay out at once.
const MAX_LINES: usize = 5000;
/// A longer line, as in a minified file, is cut in the middle.
const MAX_LINE_BYTES: usize = 2000;
/// After this long, an edit settles for a coarser diff.
const DIFF_TIMEOUT: Duration = Duration::from_millis(20);

/// Whether a patch's text is all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchExtent {
    Whole,
    Truncated,
}

/// `path` chooses the language to highlight.
pub fn between(path: &str, old: &str, new: &str) -> Markup {
    let endings = LineEndings::of(old.split_inclusive('\n').chain(new.split_inclusive('\n')));
    let old_lines: Vec<_> = endings.split(old).collect();
    let new_lines: Vec<_> = endings.split(new).collect();
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old_lines, &new_lines);
    let has_more = diff.iter_all_changes().nth(MAX_LINES).is_some();
    html! {
        .diff tabindex="0" {
            @for change in diff.iter_all_changes().take(MAX_LINES) {
                (code_line(path, change.tag(), None, change.value()))
            }
            @if has_more { (remark("The rest is too long to show.")) }
        }
    }
}

/// Shows one file's patch, with line numbers.
pub fn from_patch(path: &str, patch: &str, extent: PatchExtent) -> Markup {
    let content_lines = patch
        .split_inclusive('\n')
        .skip_while(|line| !line.starts_with("@@ "))
        .filter(|line| line.starts_with([' ', '-', '+']));
    let endings = LineEndings::of(content_lines);

    let mut reader = PatchReader {
        path,
        next_line: None,
    };
    let mut rows = endings.split(patch).filter_map(|line| reader.row(line));
    let shown: Vec<_> = rows.by_ref().take(MAX_LINES).collect();
    let has_more = extent == PatchExtent::Truncated || rows.next().is_some();
    html! {
        .diff.numbered tabindex="0" {
            @for row in &shown { (row) }
            @if shown.is_empty() { (remark("No lines changed.")) }
            @if has_more {
                (remark("The rest is too long to show. Download the patch for all of it."))
            }
        }
    }
}

/// Turns a patch's lines into rows, in order.
struct PatchReader<'a> {
    path: &'a str,
    /// `None` in a file's header, before its first hunk.
    next_line: Option<LineNumbers>,
}

/// A line's number in the old file and in the new one.
struct LineNumbers {
    old: u64,
    new: u64,
}

impl PatchReader<'_> {
    /// `None` for a line of a header that is not shown.
    fn row(&mut self, line: &str) -> Option<Markup> {
        if line.starts_with("diff ") {
            self.next_line = None;
            return None;
        }
        if line.starts_with("@@ ") {
            self.next_line = parse_hunk_header(line);
            self.next_line.as_ref()?;
            return Some(remark(&printable(&shorten(line, MAX_LINE_BYTES))));
        }
        let Some(next_line) = &mut self.next_line else {
            return mode_remark(line).map(remark);
        };

        let tag = match line.bytes().next() {
            Some(b'-') => ChangeTag::Delete,
            Some(b'+') => ChangeTag::Insert,
            Some(b' ') | None => ChangeTag::Equal,
            // Such as "\ No newline at end of file".
            Some(_) => return Some(remark(line)),
        };
        let number = next_line.advance(tag);
        let code = line.get(1..).unwrap_or_default();
        Some(code_line(self.path, tag, Some(number), code))
    }
}

impl LineNumbers {
    /// Steps over one line. Gives its number in the new file, or in the old one if it is deleted.
    fn advance(&mut self, tag: ChangeTag) -> u64 {
        let number = if tag == ChangeTag::Delete {
            self.old
        } else {
            self.new
        };
        if tag != ChangeTag::Insert {
            self.old += 1;
        }
        if tag != ChangeTag::Delete {
            self.new += 1;
        }
        number
    }
}

/// Reads the first line numbers from `@@ -7,2 +9,2 @@`.
fn parse_hunk_header(header: &str) -> Option<LineNumbers> {
    let mut ranges = header.strip_prefix("@@ ")?.split(' ');
    let old = parse_range_start(ranges.next()?)?;
    let new = parse_range_start(ranges.next()?)?;
    Some(LineNumbers { old, new })
}

fn parse_range_start(range: &str) -> Option<u64> {
    let unsigned = range.get(1..)?;
    unsigned.split(',').next()?.parse().ok()
}

/// What a line of a file's header says that its hunks do not.
fn mode_remark(header: &str) -> Option<&'static str> {
    match header.rsplit_once(' ')? {
        ("new mode" | "new file mode", "100755") => Some("Made executable."),
        ("new mode", "100644") => Some("No longer executable."),
        (start, "120000") if start.ends_with(" file mode") || start.starts_with("index ") => {
            Some("A symbolic link. The line is its target.")
        }
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum LineEndings {
    Uniform,
    /// Some lines end in CRLF, and others in LF.
    Mixed,
}

impl LineEndings {
    /// Each of the lines includes its ending.
    fn of<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let mut has_crlf = false;
        let mut has_lf = false;
        for line in lines {
            if line.ends_with("\r\n") {
                has_crlf = true;
            } else if line.ends_with('\n') {
                has_lf = true;
            }
        }
        if has_crlf && has_lf {
            Self::Mixed
        } else {
            Self::Uniform
        }
    }

    /// Splits text into lines. Carriage returns are kept only among mixed endings, where they may
    /// be the change.
    fn split(self, text: &str) -> impl Iterator<Item = &str> {
        text.split_terminator('\n').map(move |line| match self {
            Self::Uniform => line.strip_suffix('\r').unwrap_or(line),
            Self::Mixed => line,
        })
    }
}

/// A row that is not one of the file's lines.
fn remark(text: &str) -> Markup {
    html! { p.hunk { (text) } }
}

fn code_line(path: &str, tag: ChangeTag, number: Option<u64>, text: &str) -> Markup {
    let language = path.rsplit(['.', '/']).next().unwrap_or_default();
    let code = highlight::code(language, &printable(&shorten(text, MAX_LINE_BYTES)));
    match tag {
        ChangeTag::Delete => html! { del data-line=[number] { (code) } },
        ChangeTag::Insert => html! { ins data-line=[number] { (code) } },
        ChangeTag::Equal => html! { div data-line=[number] { (code) } },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_and_content_is_never_taken_for_a_header() {
        let text =
            "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -7,2 +9,2 @@ f\n same\n--- gone\n+++ new\n";
        let expected = concat!(
            r#"<p class="hunk">@@ -7,2 +9,2 @@ f</p><div data-line="9">same</div>"#,
            r#"<del data-line="8">-- gone</del><ins data-line="10">++ new</ins>"#
        );
        assert_eq!(
            from_patch("a", text, PatchExtent::Whole).0,
            format!(r#"<div class="diff numbered" tabindex="0">{expected}</div>"#)
        );
    }
}
