//! Which files under a folder `glob` and `grep` cover.

use std::{
    ops::ControlFlow,
    path::{Component, Path, PathBuf},
};

use globset::{GlobBuilder, GlobSet};
use rustix::fs::FileType;

use super::{answer::ToolError, file_context::FileToolContext, spec::ToolParameter};
use crate::{
    files::{IgnoredFiles, ResolvedPath, VisitedEntry},
    text::{count, show_path},
};

pub const INCLUDE_IGNORED: ToolParameter =
    ToolParameter::boolean("include_ignored", "Also cover what .gitignore leaves out.");

/// Far above a real pattern, and small enough to compile quickly.
const MAX_PATTERN_BYTES: usize = 1000;

/// The files that one search covers.
pub struct FileSelection {
    /// Where the search starts, as the model wrote it.
    pub path: String,
    /// `None` selects every file.
    pattern: Option<NamePattern>,
    ignored: IgnoredFiles,
}

impl FileSelection {
    /// Takes a call's arguments. Empty text counts as not given.
    pub fn new(
        path: Option<&str>,
        pattern: Option<&str>,
        include_ignored: Option<bool>,
    ) -> Result<Self, ToolError> {
        let path = match path {
            None | Some("") => ".",
            Some(path) => path,
        };
        let pattern = match pattern {
            None | Some("") => None,
            Some(pattern) => Some(NamePattern::compile(pattern)?),
        };
        let ignored = if include_ignored == Some(true) {
            IgnoredFiles::Include
        } else {
            IgnoredFiles::Skip
        };
        Ok(Self {
            path: path.into(),
            pattern,
            ignored,
        })
    }

    /// Visits the selected files and links in order, until `visit` breaks. Gives remarks on what
    /// could not be covered.
    pub fn for_each(
        &self,
        context: &FileToolContext,
        folder: &ResolvedPath,
        mut visit: impl FnMut(VisitedEntry<'_>) -> ControlFlow<()>,
    ) -> Result<Vec<String>, ToolError> {
        let walked = context.files.walk(folder, self.ignored, |entry| {
            if context.check_not_stopped().is_err() {
                ControlFlow::Break(())
            } else if self.selects(&entry) {
                visit(entry)
            } else {
                ControlFlow::Continue(())
            }
        });
        let unreadable_folders =
            walked.map_err(|error| ToolError::cannot("search", &self.path, error))?;
        context
            .check_not_stopped()
            .map_err(|error| ToolError::cannot("search", &self.path, error))?;

        let mut remarks = Vec::new();
        if unreadable_folders > 0 {
            let folders = count(unreadable_folders, "folder", "folders");
            remarks.push(format!("{folders} could not be read."));
        }
        Ok(remarks)
    }

    /// Turns a path under the searched folder into one that the other tools take.
    pub fn show(&self, path: &Path) -> String {
        let folder = Path::new(&self.path)
            .components()
            .filter(|component| *component != Component::CurDir);
        let whole: PathBuf = folder.chain(path.components()).collect();
        show_path(&whole)
    }

    fn selects(&self, entry: &VisitedEntry<'_>) -> bool {
        if entry.kind == FileType::Directory {
            return false;
        }
        match &self.pattern {
            Some(pattern) => pattern.selects(entry.path),
            None => true,
        }
    }
}

/// A glob from the model.
struct NamePattern {
    glob: GlobSet,
    /// Whether the pattern began with `!`, so that a match leaves the file out.
    is_negated: bool,
}

impl NamePattern {
    fn compile(given: &str) -> Result<Self, ToolError> {
        let pattern = given.strip_prefix('!').unwrap_or(given);
        let glob = compile_glob(pattern)
            .map_err(|cause| ToolError::cannot("use the pattern", given, cause))?;
        Ok(Self {
            glob,
            is_negated: given.starts_with('!'),
        })
    }

    fn selects(&self, path: &Path) -> bool {
        let is_match = self.glob.is_match(path);
        if self.is_negated { !is_match } else { is_match }
    }
}

/// Fails with the reason, in words for the model.
fn compile_glob(pattern: &str) -> Result<GlobSet, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is over {MAX_PATTERN_BYTES} bytes"));
    }
    if pattern.starts_with('/') || pattern.starts_with("../") {
        return Err("it is matched below `path`, so give its folder there".into());
    }

    // A pattern with no slash matches at any depth. One that ends with a slash takes a whole
    // folder.
    let prefix = if pattern.contains('/') { "" } else { "**/" };
    let suffix = if pattern.ends_with('/') { "**" } else { "" };
    let whole = format!("{prefix}{}{suffix}", pattern.trim_start_matches("./"));
    GlobBuilder::new(&whole)
        .literal_separator(true)
        .empty_alternates(true)
        .build()
        .and_then(|glob| GlobSet::builder().add(glob).build())
        .map_err(|error| error.kind().to_string())
}
