//! Line diffs, from an edit's two texts or from git's patch.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::highlight;
use gateway_text::{printable, shorten};

/// More than anyone reads in a browser, and few enough to lay out at once.
const MAX_LINES: usize = 5000;
/// Minified files have longer lines.
const MAX_LINE_BYTES: usize = 2000;
/// After this, an edit's diff is coarser instead of later.
const DIFF_TIME: Duration = Duration::from_millis(20);

pub fn edit(path: &str, old: &str, new: &str) -> Markup {
    let mixed = endings_differ(old.split_inclusive('\n').chain(new.split_inclusive('\n')));
    let (old, new): (Vec<_>, Vec<_>) = (split(old, mixed).collect(), split(new, mixed).collect());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_slices(&old, &new);
    html! {
        .diff tabindex="0" {
            @for change in diff.iter_all_changes().take(MAX_LINES) { (line(path, change.tag(), None, change.value())) }
            @if diff.iter_all_changes().nth(MAX_LINES).is_some() { p.hunk { "The rest is too long to show." } }
        }
    }
}

/// One file's patch. `cut` says that there was more of it.
pub fn patch(path: &str, patch: &str, cut: bool) -> Markup {
    let hunks = patch
        .split_inclusive('\n')
        .skip_while(|text| !text.starts_with("@@ "));
    let mixed = endings_differ(hunks.filter(|text| text.starts_with([' ', '-', '+'])));
    // The numbers of the next old and new line, from a hunk's header to the next file's.
    let mut next = None;
    let mut lines = split(patch, mixed).filter_map(|text| {
        if text.starts_with("@@ ") || text.starts_with("diff ") {
            next = hunk_start(text);
            return next.map(|_| html! { p.hunk { (printable(&shorten(text, MAX_LINE_BYTES))) } });
        }
        let Some((old, new)) = next.as_mut() else {
            return mode_note(text).map(|note| html! { p.hunk { (note) } });
        };
        let (tag, number) = match text.bytes().next() {
            Some(b'-') => (ChangeTag::Delete, *old),
            Some(b'+') => (ChangeTag::Insert, *new),
            Some(b' ') | None => (ChangeTag::Equal, *new),
            Some(_) => return Some(html! { p.hunk { (text) } }),
        };
        *old += u64::from(tag != ChangeTag::Insert);
        *new += u64::from(tag != ChangeTag::Delete);
        Some(line(
            path,
            tag,
            Some(number),
            text.get(1..).unwrap_or_default(),
        ))
    });
    let shown: Vec<_> = lines.by_ref().take(MAX_LINES).collect();
    html! {
        .diff.numbered tabindex="0" {
            @for line in &shown { (line) }
            @if shown.is_empty() { p.hunk { "No lines changed." } }
            @if cut || lines.next().is_some() {
                p.hunk { "The rest is too long to show. Download the patch for all of it." }
            }
        }
    }
}

/// Whether some lines end in CRLF and others in LF.
fn endings_differ<'a>(lines: impl Iterator<Item = &'a str>) -> bool {
    let mut endings = lines
        .filter(|text| text.ends_with('\n'))
        .map(|text| text.ends_with("\r\n"));
    endings
        .next()
        .is_some_and(|first| endings.any(|other| other != first))
}

/// Carriage returns are kept only among mixed endings, where they may be the change. Elsewhere they are noise.
fn split(text: &str, mixed: bool) -> impl Iterator<Item = &str> {
    text.split_terminator('\n')
        .map(move |text| text.strip_suffix('\r').filter(|_| !mixed).unwrap_or(text))
}

/// What a line of a file's header says that its hunks do not.
fn mode_note(header: &str) -> Option<&'static str> {
    match header.rsplit_once(' ')? {
        ("new mode" | "new file mode", "100755") => Some("Made executable."),
        ("new mode", "100644") => Some("No longer executable."),
        (start, "120000") if start.ends_with(" file mode") || start.starts_with("index ") => {
            Some("A symbolic link. The line is its target.")
        }
        _ => None,
    }
}

fn hunk_start(header: &str) -> Option<(u64, u64)> {
    let mut starts = header
        .strip_prefix("@@ ")?
        .split(' ')
        .map(|range| range.get(1..)?.split(',').next()?.parse().ok());
    starts.next()?.zip(starts.next()?)
}

fn line(path: &str, tag: ChangeTag, number: Option<u64>, text: &str) -> Markup {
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
            patch("a", text, false).0,
            format!(r#"<div class="diff numbered" tabindex="0">{expected}</div>"#)
        );
    }
}
