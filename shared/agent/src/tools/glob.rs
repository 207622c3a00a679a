//! `glob`: finds files by name.

use std::ops::ControlFlow;

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;

use super::{
    answer::{PAGE_BYTES, ToolAnswer, ToolError},
    entry::AgentTool,
    file_context::FileToolContext,
    invocation::ApprovalPolicy,
    selection::{FileSelection, INCLUDE_IGNORED},
    spec::ToolParameter,
};
use crate::text::add_remark;

pub const TOOL: AgentTool = AgentTool {
    name: "glob",
    description: "Find files by name, in sorted order. Skips what .gitignore leaves out.",
    required: &[ToolParameter::string(
        "pattern",
        "As in src/**/*.{ts,tsx}. One without a slash matches names at any depth.",
    )],
    optional: &[
        ToolParameter::string(
            "path",
            "The folder to search. Default: the working directory.",
        ),
        INCLUDE_IGNORED,
    ],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    is_read_only: true,
    suits_model: |_| true,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Find",
        icon: ToolIcon::Search,
        summary_argument: "pattern",
        detail: ToolDetail::Arguments,
    },
};

/// Files past this many are only counted.
const MAX_LISTED_FILES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GlobArguments {
    pattern: String,
    path: Option<String>,
    include_ignored: Option<bool>,
}

fn run(context: &FileToolContext, arguments: GlobArguments) -> ToolAnswer {
    let selection = FileSelection::new(
        arguments.path.as_deref(),
        Some(&arguments.pattern),
        arguments.include_ignored,
    )?;
    let folder = context.resolve_existing("search", &selection.path)?;
    if !folder.is_folder() {
        return Err(ToolError::cannot(
            "search",
            &selection.path,
            "it is not a folder",
        ));
    }

    let mut text = String::new();
    let mut listed = 0;
    let mut unlisted = 0;
    let walk_remarks = selection.for_each(context, &folder, |entry| {
        if listed < MAX_LISTED_FILES && text.len() < PAGE_BYTES {
            text.extend([&selection.show(entry.path), "\n"]);
            listed += 1;
        } else {
            unlisted += 1;
        }
        ControlFlow::Continue(())
    })?;

    if listed == 0 {
        add_remark(&mut text, "No files match.");
    }
    if unlisted > 0 {
        let remark = format!("{unlisted} more are not shown. Narrow the pattern or the path.");
        add_remark(&mut text, &remark);
    }
    for remark in walk_remarks {
        add_remark(&mut text, &remark);
    }
    Ok(text.into())
}
