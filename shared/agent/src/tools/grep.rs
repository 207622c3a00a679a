//! `grep`: searches file contents with ripgrep's engine, and gives the files in the order of their
//! names.

use std::{
    io::{self, Read},
    ops::ControlFlow,
    thread,
};

use bstr::ByteSlice;
use futures_util::FutureExt;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch, sinks,
};
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use rustix::fs::FileType;
use serde::Deserialize;

use super::{
    answer::{PAGE_BYTES, ToolAnswer, ToolError, quote},
    entry::AgentTool,
    file_context::{FileToolContext, ReadTarget},
    invocation::ApprovalPolicy,
    selection::{FileSelection, INCLUDE_IGNORED},
    sieve::FileSieve,
    spec::ToolParameter,
};
use crate::{
    files::{KeptEntry, ResolvedPath},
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
    is_read_only: true,
    suits_model: |_| true,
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

    // A search often leads straight to an edit. The path may be a folder, with instructions of its own.
    context.work_on(&format!("{}/*", selection.path));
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
            searcher.set_binary_detection(BinaryDetection::quit(0));
            let search = FolderSearch {
                context,
                selection: &selection,
                searcher,
                report: &mut report,
                skipped_files: 0,
                first_skipped: None,
            };
            search.run(&folder)?
        }
    };

    let mut text = report.finish();
    for remark in remarks {
        add_remark(&mut text, &remark);
    }
    Ok(text.into())
}

/// The search of the selected text files under a folder.
struct FolderSearch<'a, 'm> {
    context: &'a FileToolContext,
    selection: &'a FileSelection,
    searcher: Searcher,
    report: &'a mut MatchReport<'m>,
    skipped_files: usize,
    first_skipped: Option<String>,
}

impl FolderSearch<'_, '_> {
    /// Searches until the report is full. Gives remarks on what was skipped.
    fn run(mut self, folder: &ResolvedPath) -> Result<Vec<String>, ToolError> {
        let context = self.context;
        let selection = self.selection;
        let mut remarks = thread::scope(|scope| {
            let mut sieve = FileSieve::start(scope, || {
                let matcher = self.report.matcher.clone();
                let mut searcher = self.searcher.clone();
                move |file: &KeptEntry| needs_a_report(context, &matcher, &mut searcher, file)
            });
            let remarks = selection.for_each(context, folder, |entry| {
                if entry.kind != FileType::RegularFile {
                    return ControlFlow::Continue(());
                }
                self.report_on(sieve.push(entry.keep()))
            });
            if !self.report.is_full {
                let _finished_or_full = self.report_on(sieve.finish());
            }
            remarks
        })?;
        context
            .check_not_stopped()
            .map_err(|error| ToolError::cannot("search", &selection.path, error))?;

        if let Some(first) = self.first_skipped {
            let files = count(self.skipped_files, "file", "files");
            let limit = BUFFER_BYTES >> 20;
            remarks.push(format!(
                "Skipped {files}, first {first}: unreadable, or over {limit} MiB in one piece."
            ));
        }
        Ok(remarks)
    }

    /// Breaks once the report is full.
    fn report_on(&mut self, files: impl IntoIterator<Item = KeptEntry>) -> ControlFlow<()> {
        for file in files {
            let name = self.selection.show(&file.path);
            let was_searched = file.open().is_ok_and(|content| {
                let content = self.context.stoppable(content);
                let searched = self
                    .report
                    .search(&mut self.searcher, name.clone(), content);
                searched.is_ok()
            });
            if !was_searched {
                self.skipped_files += 1;
                self.first_skipped.get_or_insert(name);
            }
            if self.report.is_full {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}

/// Whether a file has a match, or cannot be searched.
fn needs_a_report(
    context: &FileToolContext,
    matcher: &RegexMatcher,
    searcher: &mut Searcher,
    file: &KeptEntry,
) -> bool {
    let Ok(content) = file.open() else {
        return true;
    };
    let mut has_match = false;
    let stop_at_first = sinks::Bytes(|_, _| {
        has_match = true;
        Ok(false)
    });
    let searched = searcher.search_reader(matcher, context.stoppable(content), stop_at_first);
    has_match || searched.is_err()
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
