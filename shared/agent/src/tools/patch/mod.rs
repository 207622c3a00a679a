//! `apply_patch`: changes several files by a patch in the format that OpenAI's models were trained
//! on. Every change is worked out before the first is made, so a patch that does not fit changes
//! nothing.
//!
//! - `parse` reads the patch.
//! - `update` finds a file's chunks in it, and makes the new content.

mod parse;
mod update;

use std::path::Path;

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;

use self::parse::{FileAction, FilePatch};
use super::{
    answer::{ToolAnswer, ToolError},
    entry::AgentTool,
    file_context::{FileToolContext, MAX_FILE_BYTES},
    invocation::ApprovalPolicy,
    spec::ToolParameter,
};
use crate::files::{Error, MissingParents, ResolvedPath};

pub const TOOL: AgentTool = AgentTool {
    name: "apply_patch",
    description: "Add, change, move and delete files. If any part does not fit, nothing changes.\n\
        *** Begin Patch\n\
        *** Add File: PATH\n\
        +line\n\
        *** Update File: PATH\n\
        *** Move to: PATH (optional)\n\
        @@ a line above the change, such as its function's first (optional)\n \
        context line\n\
        -old line\n\
        +new line\n\
        *** Delete File: PATH\n\
        *** End Patch",
    required: &[ToolParameter::string("input", "The whole patch.")],
    optional: &[],
    run: |toolbox, call| toolbox.run_file_tool(call, run).boxed(),
    is_read_only: false,
    suits_model: was_trained_on_patches,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Patch",
        icon: ToolIcon::Pencil,
        summary_argument: "input",
        detail: ToolDetail::Patch,
    },
};

const MAX_FILES: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PatchArguments {
    #[serde(alias = "patch")]
    input: String,
}

/// What is to be done to one file.
struct FileChange<'a> {
    path: &'a str,
    /// `None` if the file is new.
    existing: Option<ResolvedPath>,
    /// `None` if the file is deleted.
    content: Option<Vec<u8>>,
    moved_to: Option<&'a str>,
}

fn was_trained_on_patches(model_id: &str) -> bool {
    let is_older = model_id.contains("gpt-3") || model_id.contains("gpt-4o");
    (model_id.contains("gpt-") && !is_older) || model_id.contains("codex")
}

fn run(context: &FileToolContext, arguments: PatchArguments) -> ToolAnswer {
    let changes = work_out(context, &arguments.input)
        .map_err(|error| error.after("Nothing was changed. "))?;

    let mut report = String::new();
    for change in &changes {
        context.work_on(change.final_path());
        if let Err(error) = change.make(context) {
            let error = ToolError::cannot("change", change.path, error);
            return Err(error.after(&format!("{report}The patch stopped here. ")));
        }
        report += &change.report_line();
    }
    Ok(report.into())
}

fn work_out<'a>(
    context: &FileToolContext,
    patch: &'a str,
) -> Result<Vec<FileChange<'a>>, ToolError> {
    let files = parse::parse(patch).map_err(ToolError::new)?;
    if files.len() > MAX_FILES {
        let cause = format!("A patch may name at most {MAX_FILES} files.");
        return Err(ToolError::new(cause));
    }

    let mut changes: Vec<FileChange<'_>> = Vec::new();
    let mut room = MAX_FILE_BYTES;
    for file in &files {
        let change = FileChange::work_out(context, file, room)?;
        if changes.iter().any(|earlier| earlier.overlaps(&change)) {
            let cause = "the patch names it twice; to replace all of a file, use write";
            return Err(ToolError::cannot("change", change.path, cause));
        }
        room = room.saturating_sub(change.content.as_ref().map_or(0, Vec::len));
        changes.push(change);
    }
    Ok(changes)
}

impl<'a> FileChange<'a> {
    /// `room` is how many bytes of an existing file may still be held in memory.
    fn work_out(
        context: &FileToolContext,
        file: &FilePatch<'a>,
        room: usize,
    ) -> Result<Self, ToolError> {
        let path = file.path;
        let mut change = Self {
            path,
            existing: None,
            content: None,
            moved_to: None,
        };
        match &file.action {
            FileAction::Add(content) => {
                check_free(context, path)?;
                change.content = Some(content.clone().into_bytes());
            }
            FileAction::Delete => change.existing = Some(changeable_file(context, path)?),
            FileAction::Update { moved_to, chunks } => {
                let existing = changeable_file(context, path)?;
                let content = read_whole(context, &existing, path, room)?;
                change.content = Some(update::apply(context, path, &content, chunks)?);
                change.existing = Some(existing);
                change.moved_to = moved_to.filter(|to| !is_same_path(to, path));
            }
        }
        if let Some(to) = change.moved_to {
            check_free(context, to)?;
        }
        Ok(change)
    }

    /// Whether making both changes would lose one of them.
    fn overlaps(&self, other: &Self) -> bool {
        let is_same_file = match (&self.existing, &other.existing) {
            (Some(own), Some(others)) => own.is_same_file(others),
            _ => false,
        };
        is_same_file || is_same_path(self.final_path(), other.final_path())
    }

    fn final_path(&self) -> &str {
        self.moved_to.unwrap_or(self.path)
    }

    fn make(&self, context: &FileToolContext) -> Result<(), Error> {
        let files = &context.files;
        let Some(content) = &self.content else {
            return files.remove(self.path.as_ref());
        };
        if let Some(existing) = &self.existing {
            context.replace(existing, content)?;
        } else {
            let new = files.resolve(self.path.as_ref(), MissingParents::Create)?;
            context.replace(&new, content)?;
        }
        match self.moved_to {
            Some(to) => files.rename(self.path.as_ref(), to.as_ref()),
            None => Ok(()),
        }
    }

    fn report_line(&self) -> String {
        let path = self.path;
        match (&self.existing, &self.content, self.moved_to) {
            (_, None, _) => format!("Deleted {path}.\n"),
            (None, ..) => format!("Created {path}.\n"),
            (.., Some(to)) => format!("Moved {path} to {to}.\n"),
            (.., None) => format!("Changed {path}.\n"),
        }
    }
}

fn is_same_path(left: &str, right: &str) -> bool {
    Path::new(".").join(left) == Path::new(".").join(right)
}

/// Fails if something has this path, or if the tools may not write there.
fn check_free(context: &FileToolContext, path: &str) -> Result<(), ToolError> {
    match context.files.resolve(path.as_ref(), MissingParents::Fail) {
        Ok(resolved) if resolved.exists() => {
            Err(ToolError::cannot("create", path, "it exists already"))
        }
        Ok(_) | Err(Error::Missing) => Ok(()),
        Err(error) => Err(ToolError::cannot("create", path, error)),
    }
}

fn changeable_file(context: &FileToolContext, path: &str) -> Result<ResolvedPath, ToolError> {
    let file = context.resolve_existing("change", path)?;
    let checked = file.check_replaceable();
    checked.map_err(|error| ToolError::cannot("change", path, error))?;
    Ok(file)
}

fn read_whole(
    context: &FileToolContext,
    file: &ResolvedPath,
    path: &str,
    room: usize,
) -> Result<Vec<u8>, ToolError> {
    let content = context
        .read_start(file, room + 1)
        .map_err(|error| ToolError::cannot("change", path, error))?;
    if content.len() > room {
        let limit = MAX_FILE_BYTES >> 20;
        let cause = format!("the patch's files are over {limit} MiB; change it with a command");
        return Err(ToolError::cannot("change", path, cause));
    }
    Ok(content)
}
