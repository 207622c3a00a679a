//! `glob`: finds files by name. `grep` chooses its files the same way.

use std::{
    ops::ControlFlow,
    path::{Component, Path, PathBuf},
};

use globset::{GlobBuilder, GlobSet};
use rustix::fs::FileType;
use serde::Deserialize;

use super::{Answer, Failure, PAGE_BYTES, desk::Desk};
use crate::{
    files::{Ignored, Spot, Visit},
    text::{count, remark, show_path},
};

const MAX_FILES: usize = 1000;
/// Far above a real pattern, and small enough to compile quickly.
const MAX_PATTERN_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    pattern: String,
    path: Option<String>,
    include_ignored: Option<bool>,
}

pub fn run(
    desk: &Desk,
    Arguments {
        pattern,
        path,
        include_ignored,
    }: Arguments,
) -> Answer {
    let selection = Selection::new(path, Some(&pattern), include_ignored)?;
    let folder = desk.existing("search", &selection.path)?;
    if !folder.is_folder() {
        return Err(Failure::cannot(
            "search",
            &selection.path,
            "it is not a folder",
        ));
    }
    let mut text = String::new();
    let mut listed = 0;
    let mut unlisted = 0;
    let remarks = selection.each(desk, &folder, |visit| {
        if listed < MAX_FILES && text.len() < PAGE_BYTES {
            text.extend([&selection.show(visit.path), "\n"]);
            listed += 1;
        } else {
            unlisted += 1;
        }
        ControlFlow::Continue(())
    })?;
    if listed == 0 {
        remark(&mut text, "No files match.");
    }
    if unlisted > 0 {
        remark(
            &mut text,
            &format!("{unlisted} more are not shown. Narrow the pattern or the path."),
        );
    }
    remarks.iter().for_each(|note| remark(&mut text, note));
    Ok(text.into())
}

/// Which files under a folder a search covers.
pub struct Selection {
    /// As the model wrote it.
    pub path: String,
    /// With whether a match leaves the file out.
    pattern: Option<(GlobSet, bool)>,
    ignored: Ignored,
}

impl Selection {
    pub fn new(
        path: Option<String>,
        pattern: Option<&str>,
        include_ignored: Option<bool>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            path: path
                .filter(|path| !path.is_empty())
                .unwrap_or_else(|| ".".into()),
            pattern: pattern
                .filter(|pattern| !pattern.is_empty())
                .map(compile)
                .transpose()?,
            ignored: if include_ignored == Some(true) {
                Ignored::Include
            } else {
                Ignored::Skip
            },
        })
    }

    /// Visits the chosen files and links in order. Gives remarks on what could not be covered.
    pub fn each(
        &self,
        desk: &Desk,
        folder: &Spot,
        mut visit: impl FnMut(Visit<'_>) -> ControlFlow<()>,
    ) -> Result<Vec<String>, Failure> {
        let unreadable = desk.files.walk(folder, self.ignored, |entry| {
            let chosen = || {
                self.pattern
                    .as_ref()
                    .is_none_or(|(set, negated)| set.is_match(entry.path) != *negated)
            };
            match desk.go_on() {
                Err(_) => ControlFlow::Break(()),
                Ok(()) if entry.kind != FileType::Directory && chosen() => visit(entry),
                Ok(()) => ControlFlow::Continue(()),
            }
        });
        let unreadable =
            unreadable.map_err(|error| Failure::cannot("search", &self.path, error))?;
        desk.go_on()
            .map_err(|error| Failure::cannot("search", &self.path, error))?;
        let note = || {
            format!(
                "{} could not be read.",
                count(unreadable, "folder", "folders")
            )
        };
        Ok((unreadable > 0).then(note).into_iter().collect())
    }

    /// A path under the folder, in a form that the other tools take.
    pub fn show(&self, path: &Path) -> String {
        let parts = Path::new(&self.path)
            .components()
            .filter(|part| *part != Component::CurDir);
        show_path(&parts.chain(path.components()).collect::<PathBuf>())
    }
}

fn compile(given: &str) -> Result<(GlobSet, bool), Failure> {
    let refuse = |cause: String| Failure::cannot("use the pattern", given, cause);
    let pattern = given.strip_prefix('!').unwrap_or(given);
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse(format!("it is over {MAX_PATTERN_BYTES} bytes")));
    }
    if pattern.starts_with('/') || pattern.starts_with("../") {
        return Err(refuse(
            "it is matched below `path`, so give its folder there".into(),
        ));
    }
    let anywhere = if pattern.contains('/') { "" } else { "**/" };
    let everything = if pattern.ends_with('/') { "**" } else { "" };
    let whole = format!("{anywhere}{}{everything}", pattern.trim_start_matches("./"));
    let glob = GlobBuilder::new(&whole)
        .literal_separator(true)
        .empty_alternates(true)
        .build();
    let set = glob.and_then(|glob| GlobSet::builder().add(glob).build());
    Ok((
        set.map_err(|error| refuse(error.kind().to_string()))?,
        given.starts_with('!'),
    ))
}
