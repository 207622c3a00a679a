//! `read`: gives a page of numbered lines, an image, or a folder's entries.
//!
//! Its memory use does not grow with the size of the file or the length of a line.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use rustix::fs::FileType;
use serde::Deserialize;

use super::{
    answer::{PAGE_BYTES, ToolAnswer, ToolError, ToolReply},
    encoding::{self, SNIFF_BYTES},
    entry::AgentTool,
    file_context::{FileToolContext, ReadTarget},
    image::ImageFormat,
    invocation::ApprovalPolicy,
    spec::{PATH, ToolParameter},
};
use crate::{
    files::{Error, ResolvedPath, read_up_to},
    text::{BYTE_ORDER_MARK, add_remark, count, show_path, trim_line_end, trim_partial_end},
};

pub const TOOL: AgentTool = AgentTool {
    name: "read",
    description: "Read a text file, with each line after its number and a tab; view a PNG, JPEG, \
        GIF or WebP image; or list a folder.",
    required: &[PATH],
    optional: &[
        ToolParameter::integer("offset", "The first line, counting from 1."),
        ToolParameter::integer(
            "limit",
            "How many lines. Default 2000. With 1, more of a very long line is shown.",
        ),
    ],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    is_read_only: true,
    suits_model: |_| true,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Read",
        icon: ToolIcon::File,
        summary_argument: "path",
        detail: ToolDetail::Arguments,
    },
};

const DEFAULT_LINES: usize = 2000;
/// How much of a line is shown. A longer line is minified code or data. A call that asks for one
/// line alone is shown a whole page of it.
const LINE_BYTES: usize = 2000;
const CRLF_LEN: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    #[serde(alias = "file_path")]
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

/// The lines that a call asks for.
#[derive(Clone, Copy)]
struct LineRange {
    /// Counting from 1.
    first: usize,
    limit: usize,
}

fn run(context: &FileToolContext, arguments: ReadArguments) -> ToolAnswer {
    let path = &arguments.path;
    let range = LineRange {
        first: arguments.offset.unwrap_or(1).max(1),
        limit: match arguments.limit {
            None | Some(0) => DEFAULT_LINES,
            Some(limit) => limit,
        },
    };

    match context.open("read", path)? {
        ReadTarget::Folder(folder) => {
            read_folder(&folder, range).map_err(|error| ToolError::cannot("read", path, error))
        }
        ReadTarget::Content { reader, file_size } => {
            context.work_on(path);
            read_content(context.stoppable(reader), file_size, range)
                .map_err(|error| ToolError::cannot("read", path, error))
        }
    }
}

/// Gives a folder's entries as lines, with a slash after the name of each folder.
fn read_folder(folder: &ResolvedPath, range: LineRange) -> Result<ToolReply, Error> {
    let mut listing = String::new();
    for entry in folder.list()? {
        listing += &show_path(entry.name.as_ref());
        if entry.kind == FileType::Directory {
            listing.push('/');
        }
        listing.push('\n');
    }
    Ok(read_page(listing.as_bytes(), range)?.into())
}

fn read_content(
    mut reader: impl Read,
    file_size: Option<u64>,
    range: LineRange,
) -> io::Result<ToolReply> {
    let mut start = read_up_to(&mut reader, SNIFF_BYTES)?;
    // Only a file is checked. A command's output is shown as text, whatever it holds.
    if let Some(size) = file_size {
        if let Some(format) = ImageFormat::detect(&start) {
            return format.read(Cursor::new(start).chain(reader));
        }
        if let Some(cause) = encoding::why_not_text(&start) {
            return Err(io::Error::other(format!("{cause} ({size} bytes)")));
        }
    }

    if start.starts_with(BYTE_ORDER_MARK) {
        start.drain(..BYTE_ORDER_MARK.len());
    }
    let lines = BufReader::new(Cursor::new(start).chain(reader));
    Ok(read_page(lines, range)?.into())
}

fn read_page(mut reader: impl BufRead, range: LineRange) -> io::Result<String> {
    // The number of the last line that has been reached.
    let mut number = 0;
    while number + 1 < range.first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }

    let max_line_bytes = if range.limit == 1 {
        PAGE_BYTES
    } else {
        LINE_BYTES
    };
    let mut page = LinePage::new(max_line_bytes);
    while !reader.fill_buf()?.is_empty() {
        number += 1;
        let lines_shown = number.saturating_sub(range.first);
        if lines_shown == range.limit || page.text.len() >= PAGE_BYTES {
            let remark = format!("More lines follow. Continue with offset {number}.");
            add_remark(&mut page.text, &remark);
            break;
        }
        page.add_line(&mut reader, number)?;
    }

    if number == 0 {
        add_remark(&mut page.text, "It is empty.");
    } else if page.text.is_empty() {
        let lines = count(number, "line", "lines");
        return Err(io::Error::other(format!("it has only {lines}")));
    }
    Ok(page.finish())
}

/// Numbered lines, and what they have shown of the file's encoding.
struct LinePage {
    text: String,
    max_line_bytes: usize,
    has_crlf: bool,
    is_utf_8: bool,
    /// Reused for each line.
    buffer: Vec<u8>,
}

impl LinePage {
    fn new(max_line_bytes: usize) -> Self {
        Self {
            text: String::new(),
            max_line_bytes,
            has_crlf: false,
            is_utf_8: true,
            buffer: Vec::new(),
        }
    }

    /// Takes the next line from `reader`. A line that is too long is cut, with a note.
    fn add_line(&mut self, reader: &mut impl BufRead, number: usize) -> io::Result<()> {
        self.buffer.clear();
        let mut line_start = reader
            .by_ref()
            .take((self.max_line_bytes + CRLF_LEN) as u64);
        line_start.read_until(b'\n', &mut self.buffer)?;
        let skipped_bytes = if self.buffer.ends_with(b"\n") {
            0
        } else {
            reader.skip_until(b'\n')?
        };
        let is_cut = skipped_bytes > 0;

        let line = trim_line_end(&self.buffer);
        let shown = if is_cut {
            trim_partial_end(&line[..self.max_line_bytes])
        } else {
            line
        };
        if self.buffer.ends_with(b"\r\n") {
            self.has_crlf = true;
        }
        if str::from_utf8(shown).is_err() {
            self.is_utf_8 = false;
        }

        self.text += &format!("{number}\t{}", String::from_utf8_lossy(shown));
        if is_cut {
            self.text += &format!("… [line cut; it has {} bytes]", line.len() + skipped_bytes);
        }
        self.text.push('\n');
        Ok(())
    }

    /// The lines, with remarks on what they hide of the file's bytes.
    fn finish(mut self) -> String {
        if self.has_crlf {
            let remark = "The file has CRLF line endings, which edit and write keep.";
            add_remark(&mut self.text, remark);
        }
        if !self.is_utf_8 {
            let remark = "The file is not UTF-8. Each \u{fffd} stands for bytes that edit keeps in \
                place, and cannot add or move.";
            add_remark(&mut self.text, remark);
        }
        self.text
    }
}
