//! `read`: a page of numbered lines, an image, or a folder's entries. Memory does not grow with the file or its lines.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use rustix::fs::FileType;
use serde::Deserialize;

use super::{
    Answer, Failure, PAGE_BYTES,
    desk::{Desk, Source},
    encoding, image,
};
use crate::{
    files::{Spot, read_up_to},
    text::{BYTE_ORDER_MARK, count, remark, show_path, whole_characters, without_line_end},
};

const DEFAULT_LINES: usize = 2000;
/// Longer lines are minified or data. Asking for one line alone shows a page of it.
const LINE_BYTES: usize = 2000;
/// As far as git looks for a NUL.
const SNIFF_BYTES: usize = 8000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub fn run(
    desk: &Desk,
    Arguments {
        path,
        offset,
        limit,
    }: Arguments,
) -> Answer {
    let first = offset.unwrap_or(1).max(1);
    let limit = limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LINES);
    let failed = |error: io::Error| Failure::cannot("read", &path, error);
    let (reader, size) = match desk.source("read", &path)? {
        Source::Folder(spot) => {
            return Ok(page(Cursor::new(entries(&spot, &path)?), first, limit)
                .map_err(failed)?
                .into());
        }
        Source::Bytes(reader, size) => (reader, size),
    };
    let mut reader = desk.watch(reader);
    let mut start = read_up_to(&mut reader, SNIFF_BYTES).map_err(failed)?;
    // A command's output has no size, and is shown whatever it holds.
    if let Some(size) = size {
        if let Some(format) = image::Format::of(&start) {
            return format
                .read(Cursor::new(start).chain(reader))
                .map_err(failed);
        }
        if let Some(cause) = not_text(&start) {
            return Err(Failure::cannot(
                "read",
                &path,
                format!("{cause} ({size} bytes)"),
            ));
        }
    }
    if start.starts_with(BYTE_ORDER_MARK) {
        start.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(page(
        BufReader::new(Cursor::new(start).chain(reader)),
        first,
        limit,
    )
    .map_err(failed)?
    .into())
}

/// Why a file that starts like this cannot be shown as lines.
pub fn not_text(start: &[u8]) -> Option<&'static str> {
    if encoding::is_utf_16(start) {
        return Some(encoding::UTF_16);
    }
    start[..start.len().min(SNIFF_BYTES)]
        .contains(&0)
        .then_some("it is binary; examine it with a command")
}

fn entries(spot: &Spot, path: &str) -> Result<String, Failure> {
    let entries = spot
        .list()
        .map_err(|error| Failure::cannot("read", path, error))?;
    let ending = |kind| {
        if kind == FileType::Directory {
            "/\n"
        } else {
            "\n"
        }
    };
    Ok(entries
        .into_iter()
        .map(|(name, kind)| show_path(name.as_ref()) + ending(kind))
        .collect())
}

fn page(mut reader: impl BufRead, first: usize, limit: usize) -> io::Result<String> {
    let mut number = 0;
    while number + 1 < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let line_bytes = if limit == 1 { PAGE_BYTES } else { LINE_BYTES };
    let mut text = String::new();
    let mut line = Vec::new();
    let mut crlf = false;
    let mut is_utf_8 = true;
    while !reader.fill_buf()?.is_empty() {
        number += 1;
        if number.saturating_sub(first) == limit || text.len() >= PAGE_BYTES {
            remark(
                &mut text,
                &format!("More lines follow. Continue with offset {number}."),
            );
            break;
        }
        line.clear();
        (&mut reader)
            .take(line_bytes as u64 + 2)
            .read_until(b'\n', &mut line)?;
        let skipped = if line.ends_with(b"\n") {
            0
        } else {
            reader.skip_until(b'\n')?
        };
        crlf |= line.ends_with(b"\r\n");
        let line = without_line_end(&line);
        let shown = if skipped == 0 {
            line
        } else {
            &line[..whole_characters(&line[..line_bytes])]
        };
        is_utf_8 &= str::from_utf8(shown).is_ok();
        text += &format!("{number}\t{}", String::from_utf8_lossy(shown));
        if skipped > 0 {
            text += &format!("… [line cut; it has {} bytes]", line.len() + skipped);
        }
        text.push('\n');
    }
    match number {
        0 => remark(&mut text, "It is empty."),
        _ if text.is_empty() => {
            return Err(io::Error::other(format!(
                "it has only {}",
                count(number, "line", "lines")
            )));
        }
        _ if crlf => remark(
            &mut text,
            "The file has CRLF line endings, which edit and write keep.",
        ),
        _ => {}
    }
    if !is_utf_8 {
        let limits =
            "Each \u{fffd} stands for bytes that edit keeps in place, and cannot add or move.";
        remark(&mut text, &format!("The file is not UTF-8. {limits}"));
    }
    Ok(text)
}
