//! `write`: gives a file new content, in the encoding and with the line endings that it had.

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;

use super::{
    answer::{ToolAnswer, ToolError},
    encoding::{self, RestyledContent},
    entry::AgentTool,
    file_context::{FileToolContext, MAX_FILE_BYTES},
    invocation::ApprovalPolicy,
    spec::{PATH, ToolParameter},
};
use crate::{
    files::{Error, MissingParents, ResolvedPath},
    text::{count, trim_partial_end},
};

pub const TOOL: AgentTool = AgentTool {
    name: "write",
    description: "Create a file or replace all of it, making its folders if needed. To change \
        part of a file, use edit.",
    required: &[PATH, ToolParameter::string("content", "The whole content.")],
    optional: &[],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    is_read_only: false,
    suits_model: |_| true,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Write",
        icon: ToolIcon::Pencil,
        summary_argument: "path",
        detail: ToolDetail::WholeFile,
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

fn run(context: &FileToolContext, arguments: WriteArguments) -> ToolAnswer {
    let WriteArguments { path, content } = arguments;
    context.work_on(&path);
    if path.ends_with('/') {
        return Err(ToolError::cannot("write", &path, Error::Folder));
    }
    let file = context
        .files
        .resolve(path.as_ref(), MissingParents::Create)
        .map_err(|error| ToolError::cannot("write", &path, error))?;

    let old = old_content(context, &file);
    if let Err(cause) = encoding::check_additions(&old, [content.as_str()]) {
        let cause = format!("{cause}; to replace it with UTF-8, remove it first");
        return Err(ToolError::cannot("write", &path, cause));
    }
    let restyled = encoding::restyle(&old, &content);
    context
        .replace(&file, restyled.content.as_bytes())
        .map_err(|error| ToolError::cannot("write", &path, error))?;

    Ok(report(&path, &file, &restyled).into())
}

/// The start of the file. It is empty for a file that is missing or cannot be read, which has no
/// encoding to keep.
fn old_content(context: &FileToolContext, file: &ResolvedPath) -> Vec<u8> {
    let mut content = context.read_start(file, MAX_FILE_BYTES).unwrap_or_default();
    if content.len() == MAX_FILE_BYTES {
        // A character that the limit cut in two must not make the file look as if it is not UTF-8.
        content.truncate(trim_partial_end(&content).len());
    }
    content
}

/// Tells the model what was written. `file` is as it was resolved before the write.
fn report(path: &str, file: &ResolvedPath, written: &RestyledContent<'_>) -> String {
    let verb = if file.exists() { "Replaced" } else { "Created" };
    let size = count(written.content.len(), "byte", "bytes");
    let mut report = format!("{verb} {path} ({size}).");
    if !written.kept.is_empty() {
        report += &format!(
            " It keeps its {}; use a command to change that.",
            written.kept.join(" and its ")
        );
    }
    report
}
