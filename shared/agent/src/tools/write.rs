//! `write`: gives a file this content, in the encoding and with the line endings that it had.

use serde::Deserialize;

use super::{Answer, Failure, desk::Desk, edit::MAX_FILE_BYTES, encoding};
use crate::{
    files::{Error, Parents, Spot, read_up_to},
    text::{count, whole_characters},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

pub fn run(desk: &Desk, Arguments { path, content }: Arguments) -> Answer {
    let failed = |error: Error| Failure::cannot("write", &path, error);
    if path.ends_with('/') {
        return Err(failed(Error::Folder));
    }
    let spot = desk
        .files
        .locate(path.as_ref(), Parents::Create)
        .map_err(failed)?;
    let old = old_content(desk, &spot);
    let checked = encoding::check_addition(&old, [content.as_str()].into_iter());
    checked.map_err(|cause| {
        Failure::cannot(
            "write",
            &path,
            format!("{cause}; to replace it with UTF-8, remove it first"),
        )
    })?;
    let encoding::Restyled { content, kept } = encoding::restyle(&old, &content);
    desk.replace(&spot, content.as_bytes()).map_err(failed)?;

    let verb = if spot.size().is_some() {
        "Replaced"
    } else {
        "Created"
    };
    let mut report = format!("{verb} {path} ({}).", count(content.len(), "byte", "bytes"));
    if !kept.is_empty() {
        report += &format!(
            " It keeps its {}; use a command to change that.",
            kept.join(" and its ")
        );
    }
    Ok(report.into())
}

/// The start of the file. One that is missing or cannot be read has no encoding to keep.
fn old_content(desk: &Desk, spot: &Spot) -> Vec<u8> {
    let read = spot
        .open()
        .and_then(|file| Ok(read_up_to(desk.watch(file), MAX_FILE_BYTES)?));
    let mut content = read.unwrap_or_default();
    if content.len() == MAX_FILE_BYTES {
        content.truncate(whole_characters(&content));
    }
    content
}
