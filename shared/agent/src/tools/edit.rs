//! `edit`: replaces text that matches exactly. It never guesses: a miss changes nothing, and says what is there.

use memchr::memmem;
use serde::Deserialize;

use super::{Answer, Failure, desk::Desk, encoding, miss, read::not_text, splice};
use crate::{files::read_up_to, text::count};

/// The file is held in memory up to three times over.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// Matches whose lines are named.
const MAX_LISTED: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    #[serde(alias = "old_string")]
    old: String,
    #[serde(alias = "new_string")]
    new: String,
    replace_all: Option<bool>,
}

pub fn run(
    desk: &Desk,
    Arguments {
        path,
        old,
        new,
        replace_all,
    }: Arguments,
) -> Answer {
    let refuse = |cause: &str| Failure::cannot("edit", &path, cause);
    let too_large = || {
        refuse(&format!(
            "it would be over {} MiB; change it with a command",
            MAX_FILE_BYTES >> 20
        ))
    };
    if old.is_empty() {
        return Err(refuse("`old` is empty; use write to make a file"));
    }
    if old == new {
        return Err(refuse("`old` and `new` are the same"));
    }
    let spot = desk.existing("edit", &path)?;
    let content = spot
        .open()
        .and_then(|file| Ok(read_up_to(desk.watch(file), MAX_FILE_BYTES + 1)?));
    let content = content.map_err(|error| Failure::cannot("edit", &path, error))?;
    if content.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    // Spelling out CRLF asks for those very bytes, which is how line endings themselves are changed.
    let literal = (old.contains("\r\n") || new.contains("\r\n"))
        && memmem::find(&content, old.as_bytes()).is_some();
    let edit = splice::Edit::new(
        &content,
        &old,
        &new,
        if literal {
            splice::Match::Bytes
        } else {
            splice::Match::AsShown
        },
    );
    let Some(first) = edit.matches().next() else {
        return Err(match not_text(&content) {
            Some(cause) => refuse(cause),
            None => Failure::new(format!(
                "`old` is not in {path}. {}",
                miss::explain(&content, &old, &new)
            )),
        });
    };
    if replace_all != Some(true)
        && let Some(second) = edit.match_after(first)
    {
        // Matches that overlap are ambiguous too, though only one of them could be replaced.
        let places = [first, second]
            .into_iter()
            .chain(edit.matches().filter(|&at| at > second));
        let advice = "Add surrounding lines to make it unique, or set replace_all.";
        return Err(Failure::new(format!(
            "`old` is in {path} more than once, {}. {advice}",
            lines(&edit, places)
        )));
    }
    encoding::check_addition(&content, edit.additions()).map_err(refuse)?;
    let edited = edit.apply(MAX_FILE_BYTES).ok_or_else(too_large)?;
    desk.replace(&spot, &edited)
        .map_err(|error| Failure::cannot("edit", &path, error))?;
    let replaced = count(edit.matches().count(), "match", "matches");
    Ok(format!(
        "Replaced {replaced} in {path}, {}.",
        lines(&edit, edit.matches())
    )
    .into())
}

fn lines(edit: &splice::Edit<'_>, mut places: impl Iterator<Item = usize>) -> String {
    let mut lines: Vec<_> = places
        .by_ref()
        .take(MAX_LISTED)
        .map(|at| edit.line_of(at).to_string())
        .collect();
    lines.dedup();
    let more = if places.next().is_some() {
        " and later"
    } else {
        ""
    };
    format!(
        "at {} {}{more}",
        if lines.len() == 1 { "line" } else { "lines" },
        lines.join(", ")
    )
}
