//! `edit`: replaces text that matches exactly. It never guesses: a miss changes nothing, and says
//! what the file holds instead.
//!
//! - `splice` finds the matches and makes the new content.
//! - `hunks` finds what differs between `old` and `new`.
//! - `hidden_bytes` guards the bytes that `read` shows as U+FFFD.
//! - `miss` explains why `old` was not found.
//! - `snippet` quotes the edited lines.

mod hidden_bytes;
mod hunks;
pub(super) mod miss;
mod snippet;
mod splice;

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;

use self::splice::Splice;
use super::{
    answer::{ToolAnswer, ToolError},
    encoding,
    entry::AgentTool,
    file_context::{FileToolContext, MAX_FILE_BYTES},
    invocation::ApprovalPolicy,
    spec::{PATH, ToolParameter},
};
use crate::text::count;

pub const TOOL: AgentTool = AgentTool {
    name: "edit",
    description: "Replace text in a file. Everything else, line endings included, stays as it is.",
    required: &[
        PATH,
        ToolParameter::string(
            "old",
            "The exact text, with its indentation and without line numbers. It must be there once.",
        ),
        ToolParameter::string("new", "What takes its place."),
    ],
    optional: &[ToolParameter::boolean(
        "replace_all",
        "Replace every match.",
    )],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    is_read_only: false,
    suits_model: |_| true,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Edit",
        icon: ToolIcon::Pencil,
        summary_argument: "path",
        detail: ToolDetail::Replacement,
    },
};

/// An answer names the lines of this many matches.
const MAX_LISTED_MATCHES: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EditArguments {
    #[serde(alias = "file_path")]
    path: String,
    #[serde(alias = "old_string")]
    old: String,
    #[serde(alias = "new_string")]
    new: String,
    replace_all: Option<bool>,
}

fn run(context: &FileToolContext, arguments: EditArguments) -> ToolAnswer {
    let EditArguments { path, old, new, .. } = &arguments;
    context.work_on(path);
    if old.is_empty() {
        return Err(ToolError::cannot(
            "edit",
            path,
            "`old` is empty; use write to make a file",
        ));
    }
    if old == new {
        return Err(ToolError::cannot(
            "edit",
            path,
            "`old` and `new` are the same",
        ));
    }

    let file = context.resolve_existing("edit", path)?;
    let content = context
        .read_start(&file, MAX_FILE_BYTES + 1)
        .map_err(|error| ToolError::cannot("edit", path, error))?;
    if content.len() > MAX_FILE_BYTES {
        return Err(too_large(path));
    }

    let splice = Splice::new(&content, old, new);
    let Some(first_match) = splice.matches().next() else {
        return Err(not_found(&content, &arguments));
    };
    if arguments.replace_all != Some(true) {
        check_unique(&splice, first_match, path)?;
    }
    encoding::check_additions(&content, splice.additions())
        .map_err(|cause| ToolError::cannot("edit", path, cause))?;
    if splice.could_mix_up_hidden_bytes() {
        return Err(ToolError::cannot("edit", path, encoding::NOT_UTF_8));
    }

    let edited = splice
        .apply(MAX_FILE_BYTES)
        .ok_or_else(|| too_large(path))?;
    context
        .replace(&file, &edited)
        .map_err(|error| ToolError::cannot("edit", path, error))?;

    let replaced = count(splice.matches().count(), "match", "matches");
    let lines = name_lines(&splice, splice.matches());
    let snippet = snippet::around(&edited, splice.line_of(first_match), new.lines().count());
    Ok(format!("Replaced {replaced} in {path}, {lines}.{snippet}").into())
}

/// Fails if `old` matches anywhere after `first`. Matches that overlap are ambiguous too, although
/// only one of them could be replaced.
fn check_unique(splice: &Splice<'_>, first: usize, path: &str) -> Result<(), ToolError> {
    let Some(second) = splice.match_after(first) else {
        return Ok(());
    };
    let later = splice.matches().filter(|&offset| offset > second);
    let lines = name_lines(splice, [first, second].into_iter().chain(later));
    Err(ToolError::new(format!(
        "`old` is in {path} more than once, {lines}. Add surrounding lines to make it unique, or \
         set replace_all."
    )))
}

fn not_found(content: &[u8], arguments: &EditArguments) -> ToolError {
    let EditArguments { path, old, new, .. } = arguments;
    if let Some(cause) = encoding::why_not_text(content) {
        return ToolError::cannot("edit", path, cause);
    }
    let explanation = miss::explain(content, old, new);
    ToolError::new(format!("`old` is not in {path}. {explanation}"))
}

fn too_large(path: &str) -> ToolError {
    let cause = format!(
        "it would be over {} MiB; change it with a command",
        MAX_FILE_BYTES >> 20
    );
    ToolError::cannot("edit", path, cause)
}

/// Says where the matches at these offsets are, as in "at lines 3, 7 and later".
fn name_lines(splice: &Splice<'_>, mut offsets: impl Iterator<Item = usize>) -> String {
    let mut numbers: Vec<_> = offsets
        .by_ref()
        .take(MAX_LISTED_MATCHES)
        .map(|offset| splice.line_of(offset).to_string())
        .collect();
    numbers.dedup();

    let noun = if numbers.len() == 1 { "line" } else { "lines" };
    let more = if offsets.next().is_some() {
        " and later"
    } else {
        ""
    };
    format!("at {noun} {}{more}", numbers.join(", "))
}
