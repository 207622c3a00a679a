//! `grep`: searches file contents with ripgrep's engine, one file at a time and in the order of their names.

use std::{
    io::{self, Read},
    ops::ControlFlow,
};

use bstr::ByteSlice;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use rustix::fs::FileType;
use serde::Deserialize;

use super::{
    Answer, Failure, MAX_QUOTE_BYTES, PAGE_BYTES,
    desk::{Desk, Source},
    glob::Selection,
};
use crate::text::{clip, count, cut_character, remark, whole_characters, without_line_end};

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT: usize = 50;
/// Of one line, around its match.
const LINE_BYTES: usize = 400;
/// For a line with its context, or with `multiline` for a whole file.
const BUFFER_BYTES: usize = 8 << 20;
/// For the compiled pattern, and again for its cache.
const PATTERN_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    ignore_case: Option<bool>,
    literal: Option<bool>,
    multiline: Option<bool>,
    context: Option<usize>,
    files_only: Option<bool>,
    include_ignored: Option<bool>,
    limit: Option<usize>,
}

pub fn run(desk: &Desk, arguments: Arguments) -> Answer {
    let matcher = matcher(&arguments)?;
    let selection = Selection::new(
        arguments.path,
        arguments.glob.as_deref(),
        arguments.include_ignored,
    )?;
    let files_only = arguments.files_only == Some(true);
    let context = arguments
        .context
        .filter(|_| !files_only)
        .unwrap_or(0)
        .min(MAX_CONTEXT);
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .multi_line(arguments.multiline == Some(true))
        .before_context(context)
        .after_context(context)
        .heap_limit(Some(BUFFER_BYTES))
        .build();
    let limit = arguments
        .limit
        .filter(|&limit| limit > 0)
        .unwrap_or(DEFAULT_MATCHES);
    let mut found = Found {
        matcher: &matcher,
        files_only,
        limit,
        heading: None,
        text: String::new(),
        matches: 0,
        full: false,
    };
    let mut remarks = Vec::new();
    match desk.source("search", &selection.path)? {
        Source::Bytes(reader, _) => found
            .search(&mut searcher, selection.path.clone(), desk.watch(reader))
            .map_err(|error| Failure::cannot("search", &selection.path, error))?,
        Source::Folder(folder) => {
            searcher.set_binary_detection(BinaryDetection::quit(0));
            let mut skipped = (0, None);
            remarks = selection.each(desk, &folder, |visit| {
                if visit.kind == FileType::RegularFile {
                    let name = selection.show(visit.path);
                    let searched = visit.open().and_then(|file| {
                        Ok(found.search(&mut searcher, name, desk.watch(file))?)
                    });
                    if searched.is_err() {
                        skipped = (
                            skipped.0 + 1,
                            skipped
                                .1
                                .take()
                                .or_else(|| Some(selection.show(visit.path))),
                        );
                    }
                }
                if found.full {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            if let (number, Some(first)) = skipped {
                let files = count(number, "file", "files");
                let limit = BUFFER_BYTES >> 20;
                remarks.push(format!(
                    "Skipped {files}, first {first}: unreadable, or over {limit} MiB in one piece."
                ));
            }
        }
    }
    if found.matches == 0 {
        remark(&mut found.text, "No matches.");
    }
    if found.full {
        remark(
            &mut found.text,
            &format!(
                "Stopped after {}; there is more. Narrow the search.",
                found.matches
            ),
        );
    }
    remarks
        .iter()
        .for_each(|note| remark(&mut found.text, note));
    Ok(found.text.into())
}

fn matcher(arguments: &Arguments) -> Result<RegexMatcher, Failure> {
    let mut builder = RegexMatcherBuilder::new();
    builder
        .case_insensitive(arguments.ignore_case == Some(true))
        .fixed_strings(arguments.literal == Some(true));
    builder
        .multi_line(true)
        .crlf(true)
        .size_limit(PATTERN_BYTES)
        .dfa_size_limit(PATTERN_BYTES);
    if arguments.multiline == Some(true) {
        builder.line_terminator(None);
    }
    builder.build(&arguments.pattern).map_err(|error| {
        let advice = "Set literal to search for plain text, or multiline to match across lines.";
        Failure::new(format!(
            "The pattern is wrong: {}\n{advice}",
            clip(&error.to_string(), MAX_QUOTE_BYTES)
        ))
    })
}

/// The result so far: each file's name, then its lines as `NUMBER:match` and `NUMBER-context`.
struct Found<'a> {
    matcher: &'a RegexMatcher,
    files_only: bool,
    limit: usize,
    /// The name of the file being searched, until it is written.
    heading: Option<String>,
    text: String,
    matches: usize,
    full: bool,
}

impl Found<'_> {
    fn search(
        &mut self,
        searcher: &mut Searcher,
        name: String,
        reader: impl Read,
    ) -> io::Result<()> {
        self.heading = Some(name);
        searcher.search_reader(self.matcher, reader, self)
    }

    fn write_heading(&mut self) {
        if let Some(name) = self.heading.take() {
            let gap = if self.text.is_empty() || self.files_only {
                ""
            } else {
                "\n"
            };
            self.text.extend([gap, &name, "\n"]);
        }
    }

    fn write_lines(&mut self, first: Option<u64>, separator: char, lines: &[u8]) {
        self.write_heading();
        for (line, number) in lines
            .lines_with_terminator()
            .map(without_line_end)
            .zip(first.unwrap_or(1)..)
        {
            if self.text.len() >= PAGE_BYTES {
                self.full = true;
                return;
            }
            self.text += &format!("{number}{separator}{}\n", self.excerpt(line));
        }
    }

    fn excerpt(&self, line: &[u8]) -> String {
        if line.len() <= LINE_BYTES {
            return String::from_utf8_lossy(line).into_owned();
        }
        let found = self
            .matcher
            .find(line)
            .ok()
            .flatten()
            .map_or(0, |found| found.start());
        let start = found.saturating_sub(LINE_BYTES / 4);
        let end = line.len().min(start + LINE_BYTES);
        let part = &line[start + cut_character(&line[start..end])..end];
        let before = if start > 0 { "…" } else { "" };
        let after = if end < line.len() { "…" } else { "" };
        format!(
            "{before}{}{after}",
            String::from_utf8_lossy(&part[..whole_characters(part)])
        )
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.matches == self.limit || self.text.len() >= PAGE_BYTES {
            self.full = true;
            return Ok(false);
        }
        self.matches += 1;
        if self.files_only {
            self.write_heading();
        } else {
            self.write_lines(found.line_number(), ':', found.bytes());
        }
        Ok(!self.files_only && !self.full)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        self.write_lines(context.line_number(), '-', context.bytes());
        Ok(!self.full)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.text += "--\n";
        Ok(true)
    }
}
