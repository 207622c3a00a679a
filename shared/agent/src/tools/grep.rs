//! `grep`: searches file contents with ripgrep's engine, one file at a time and in the order of
//! their names.

use std::{
    io::{self, Read},
    ops::ControlFlow,
};

use bstr::ByteSlice;
use futures_util::FutureExt;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use rustix::fs::FileType;
use serde::Deserialize;

use super::{
    answer::{PAGE_BYTES, ToolAnswer, ToolError, quote},
    entry::AgentTool,
    file_context::{FileToolContext, ReadTarget},
    invocation::ApprovalPolicy,
    selection::{FileSelection, INCLUDE_IGNORED},
    spec::ToolParameter,
};
use crate::{
    files::ResolvedPath,
    text::{add_remark, count, trim_line_end, trim_partial_end, trim_partial_start},
};

pub const TOOL: AgentTool = AgentTool {
    name: "grep",
    description: "Search file contents. Gives each file's path, then its matching lines with \
        their numbers. Skips binary files and what .gitignore leaves out.",
    required: &[ToolParameter::string(
        "pattern",
        "A regular expression, as ripgrep takes it.",
    )],
    optional: &[
        ToolParameter::string("path", "A file or folder. Default: the working directory."),
        ToolParameter::string(
            "glob",
            "Only files that match, as in *.{c,h} or src/**/*.rs. A leading ! inverts it.",
        ),
        ToolParameter::boolean("ignore_case", "Match either case."),
        ToolParameter::boolean("literal", "Take the pattern as plain text."),
        ToolParameter::boolean("multiline", "Let the pattern match across lines."),
        ToolParameter::integer("context", "Lines to show before and after each match."),
        ToolParameter::boolean("files_only", "Give only the paths."),
        INCLUDE_IGNORED,
        ToolParameter::integer("limit", "The most matches to give. Default 200."),
    ],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Search",
        icon: ToolIcon::Search,
        summary_argument: "pattern",
        detail: ToolDetail::Arguments,
    },
};

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 50;
/// How much of a long line is shown, around its match.
const LINE_BYTES: usize = 400;
/// The memory for a line with its context, or for a whole file with `multiline`.
const BUFFER_BYTES: usize = 8 << 20;
/// The memory for the compiled pattern. Its cache may take as much again.
const PATTERN_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GrepArguments {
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

impl GrepArguments {
    fn matcher(&self) -> Result<RegexMatcher, ToolError> {
        let mut builder = RegexMatcherBuilder::new();
        builder
            .case_insensitive(self.ignore_case == Some(true))
            .fixed_strings(self.literal == Some(true))
            .multi_line(true)
            .crlf(true)
            .size_limit(PATTERN_BYTES)
            .dfa_size_limit(PATTERN_BYTES);
        if self.multiline == Some(true) {
            builder.line_terminator(None);
        }

        builder.build(&self.pattern).map_err(|error| {
            ToolError::new(format!(
                "The pattern is wrong: {}\n\
                 Set literal to search for plain text, or multiline to match across lines.",
                quote(&error.to_string())
            ))
        })
    }

    fn searcher(&self) -> Searcher {
        let context_lines = if self.files_only == Some(true) {
            0
        } else {
            self.context.unwrap_or(0).min(MAX_CONTEXT_LINES)
        };
        SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .multi_line(self.multiline == Some(true))
            .before_context(context_lines)
            .after_context(context_lines)
            .heap_limit(Some(BUFFER_BYTES))
            .build()
    }
}

fn run(context: &FileToolContext, arguments: GrepArguments) -> ToolAnswer {
    let matcher = arguments.matcher()?;
    let selection = FileSelection::new(
        arguments.path.as_deref(),
        arguments.glob.as_deref(),
        arguments.include_ignored,
    )?;
    let mut searcher = arguments.searcher();
    let mut report = MatchReport::new(&matcher, &arguments);

    let remarks = match context.open("search", &selection.path)? {
        ReadTarget::Content { reader, .. } => {
            report
                .search(
                    &mut searcher,
                    selection.path.clone(),
                    context.stoppable(reader),
                )
                .map_err(|error| ToolError::cannot("search", &selection.path, error))?;
            Vec::new()
        }
        ReadTarget::Folder(folder) => {
            search_folder(context, &selection, &folder, &mut searcher, &mut report)?
        }
    };

    let mut text = report.finish();
    for remark in remarks {
        add_remark(&mut text, &remark);
    }
    Ok(text.into())
}

/// Searches the selected text files until the report is full. Gives remarks on what was skipped.
fn search_folder(
    context: &FileToolContext,
    selection: &FileSelection,
    folder: &ResolvedPath,
    searcher: &mut Searcher,
    report: &mut MatchReport<'_>,
) -> Result<Vec<String>, ToolError> {
    searcher.set_binary_detection(BinaryDetection::quit(0));
    let mut skipped_files = 0;
    let mut first_skipped = None;

    let mut remarks = selection.for_each(context, folder, |entry| {
        if entry.kind == FileType::RegularFile {
            let was_searched = entry.open().is_ok_and(|file| {
                let name = selection.show(entry.path);
                report
                    .search(searcher, name, context.stoppable(file))
                    .is_ok()
            });
            if !was_searched {
                skipped_files += 1;
                first_skipped.get_or_insert_with(|| selection.show(entry.path));
            }
        }
        if report.is_full {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;

    if let Some(first) = first_skipped {
        let files = count(skipped_files, "file", "files");
        let limit = BUFFER_BYTES >> 20;
        remarks.push(format!(
            "Skipped {files}, first {first}: unreadable, or over {limit} MiB in one piece."
        ));
    }
    Ok(remarks)
}

/// The result so far: each file's name, then its lines as `NUMBER:match` and `NUMBER-context`.
struct MatchReport<'a> {
    matcher: &'a RegexMatcher,
    lists_only_files: bool,
    max_matches: usize,
    /// The name of the file being searched, until it is written before the file's first match.
    heading: Option<String>,
    text: String,
    matches: usize,
    /// Whether something was left out for lack of room.
    is_full: bool,
}

impl<'a> MatchReport<'a> {
    fn new(matcher: &'a RegexMatcher, arguments: &GrepArguments) -> Self {
        Self {
            matcher,
            lists_only_files: arguments.files_only == Some(true),
            max_matches: match arguments.limit {
                None | Some(0) => DEFAULT_MATCHES,
                Some(limit) => limit,
            },
            heading: None,
            text: String::new(),
            matches: 0,
            is_full: false,
        }
    }

    /// Adds the matches in one file.
    fn search(
        &mut self,
        searcher: &mut Searcher,
        name: String,
        reader: impl Read,
    ) -> io::Result<()> {
        self.heading = Some(name);
        searcher.search_reader(self.matcher, reader, self)
    }

    fn finish(mut self) -> String {
        if self.matches == 0 {
            add_remark(&mut self.text, "No matches.");
        }
        if self.is_full {
            let remark = format!(
                "Stopped after {}; there is more. Narrow the search.",
                self.matches
            );
            add_remark(&mut self.text, &remark);
        }
        self.text
    }

    fn write_heading(&mut self) {
        let Some(name) = self.heading.take() else {
            return;
        };
        if !self.text.is_empty() && !self.lists_only_files {
            self.text.push('\n');
        }
        self.text.extend([&name, "\n"]);
    }

    fn write_lines(&mut self, first_number: Option<u64>, separator: char, lines: &[u8]) {
        self.write_heading();
        let numbers = first_number.unwrap_or(1)..;
        for (line, number) in lines.lines_with_terminator().zip(numbers) {
            if self.text.len() >= PAGE_BYTES {
                self.is_full = true;
                return;
            }
            let excerpt = self.excerpt(trim_line_end(line));
            self.text += &format!("{number}{separator}{excerpt}\n");
        }
    }

    /// A short line as it is, or the part of a long line around its first match.
    fn excerpt(&self, line: &[u8]) -> String {
        if line.len() <= LINE_BYTES {
            return String::from_utf8_lossy(line).into_owned();
        }

        let match_start = match self.matcher.find(line) {
            Ok(Some(found)) => found.start(),
            Ok(None) | Err(_) => 0,
        };
        let start = match_start.saturating_sub(LINE_BYTES / 4);
        let end = line.len().min(start + LINE_BYTES);
        let part = trim_partial_end(trim_partial_start(&line[start..end]));

        let before = if start > 0 { "…" } else { "" };
        let after = if end < line.len() { "…" } else { "" };
        format!("{before}{}{after}", String::from_utf8_lossy(part))
    }
}

/// Each method gives whether to go on with the same file.
impl Sink for MatchReport<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.matches == self.max_matches || self.text.len() >= PAGE_BYTES {
            self.is_full = true;
            return Ok(false);
        }
        self.matches += 1;

        if self.lists_only_files {
            self.write_heading();
            return Ok(false);
        }
        self.write_lines(found.line_number(), ':', found.bytes());
        Ok(!self.is_full)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        self.write_lines(context.line_number(), '-', context.bytes());
        Ok(!self.is_full)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.text += "--\n";
        Ok(true)
    }
}
