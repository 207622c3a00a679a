//! Reads the Markdown files that go into the prompt, and their front matter.

use std::{io, path::Path};

use crate::files::{Error, MissingParents, WorkspaceFiles, read_up_to};

/// The line before and after the front matter.
const FENCE: &str = "---";

/// The start of a Markdown file, with LF line endings and no byte-order mark.
pub struct MarkdownStart {
    pub text: String,
    /// Whether the file holds more.
    pub is_cut: bool,
}

/// Reads at most `limit` bytes.
pub fn read(files: &WorkspaceFiles, path: &Path, limit: usize) -> Result<MarkdownStart, Error> {
    let resolved = files.resolve(path, MissingParents::Fail)?;
    let file = resolved.open()?;
    // A link must not pull in a secret from inside the project, such as `.env`.
    if !resolved.name().is_some_and(has_markdown_name) {
        return Err(io::Error::other("it links to a file that is not Markdown").into());
    }

    let bytes = read_up_to(file, limit)?;
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text; save it as that").into());
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(MarkdownStart {
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        is_cut: resolved.size().is_some_and(|size| size > limit as u64),
    })
}

pub fn has_markdown_name(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("md")
}

/// A top-level value of the front matter, on one line. `None` if it is missing or empty.
///
/// Many real skills are not valid YAML, as when a plain value holds a colon. So this takes the text
/// as it is written, and does not parse it.
pub fn front_matter_value(text: &str, key: &str) -> Option<String> {
    let mut lines = text.lines().map(str::trim_end);
    if lines.next() != Some(FENCE) {
        return None;
    }
    let mut lines = lines.take_while(|line| *line != FENCE);

    let after_key = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let is_block_header = after_key.trim_start().starts_with(['|', '>']);
    let mut words = Vec::new();
    if !is_block_header {
        words.extend(after_key.split_whitespace());
    }
    let continuation = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    words.extend(continuation.flat_map(str::split_whitespace));

    let value = unquote(&words.join(" "));
    if value.is_empty() { None } else { Some(value) }
}

/// Takes off either kind of YAML quotes, and undoes the escaping of that kind of quote.
fn unquote(value: &str) -> String {
    if let Some(inner) = between(value, '"') {
        inner.replace("\\\"", "\"")
    } else if let Some(inner) = between(value, '\'') {
        inner.replace("''", "'")
    } else {
        value.to_owned()
    }
}

fn between(value: &str, quote: char) -> Option<&str> {
    value.strip_prefix(quote)?.strip_suffix(quote)
}
