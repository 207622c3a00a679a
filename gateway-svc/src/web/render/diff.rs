//! Line diffs, from an edit's two texts or from git's patch.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::highlight;
use crate::text::{printable, shorten};

/// More than anyone reads in a browser, and few enough to lay out at once.
const MAX_LINES: usize = 5000;
/// Minified files have longer lines.
const MAX_LINE_BYTES: usize = 2000;
/// After this, an edit's diff is coarser instead of later.
const DIFF_TIME: Duration = Duration::from_millis(20);

pub fn edit(path: &str, old: &str, new: &str) -> Markup {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    html! {
        .diff tabindex="0" {
            @for change in diff.iter_all_changes().take(MAX_LINES) { (line(path, change.tag(), None, change.value())) }
            @if diff.iter_all_changes().nth(MAX_LINES).is_some() { p.hunk { "The rest is too long to show." } }
        }
    }
}

/// One file's patch. `cut` says that there was more of it.
pub fn patch(path: &str, patch: &str, cut: bool) -> Markup {
    // The numbers of the next old and new line, from a hunk's header to the next file's.
    let mut next = None;
    let mut lines = patch.lines().filter_map(|text| {
        if text.starts_with("@@ ") || text.starts_with("diff ") {
            next = hunk_start(text);
            return next.map(|_| html! { p.hunk { (printable(&shorten(text, MAX_LINE_BYTES))) } });
        }
        let (old, new) = next.as_mut()?;
        let (tag, number) = match text.bytes().next() {
            Some(b'-') => (ChangeTag::Delete, *old),
            Some(b'+') => (ChangeTag::Insert, *new),
            Some(b' ') | None => (ChangeTag::Equal, *new),
            Some(_) => return Some(html! { p.hunk { (text) } }),
        };
        *old += u64::from(tag != ChangeTag::Insert);
        *new += u64::from(tag != ChangeTag::Delete);
        Some(line(path, tag, Some(number), text.get(1..).unwrap_or_default()))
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

fn hunk_start(header: &str) -> Option<(u64, u64)> {
    let mut starts =
        header.strip_prefix("@@ ")?.split(' ').map(|range| range.get(1..)?.split(',').next()?.parse().ok());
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
        let text = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -7,2 +9,2 @@ f\n same\n--- gone\n+++ new\n";
        let expected = concat!(
            r#"<p class="hunk">@@ -7,2 +9,2 @@ f</p><div data-line="9">same</div>"#,
            r#"<del data-line="8">-- gone</del><ins data-line="10">++ new</ins>"#
        );
        assert_eq!(patch("a", text, false).0, format!(r#"<div class="diff numbered" tabindex="0">{expected}</div>"#));
    }
}
