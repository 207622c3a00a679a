//! The session's changes since its base, as git would show them.

use std::{
    fs::File,
    io::{self, Seek},
};

use bstr::ByteSlice;
use outrigger_protocol::control::{Changes, DiffRequest, FileChange};
use outrigger_workspace::{IoContext, PathChange, path};

use super::{paths, session_work::SessionWork};
use crate::{
    Error, Result,
    files::{MAX_LISTED_FILES, MAX_TEXT},
    git::{
        Repos, history, is_success,
        scratch::{FileImporter, ScratchRepo},
    },
    job::AnchorJob,
    open::CachedSummary,
    store::AnchorStore,
};

/// Git holds both versions of a file in memory to write a binary patch.
const MAX_BINARY_PATCH: u64 = 256 << 20;
const COMPARE: &str = "diff-tree -r -M --no-ext-diff --no-textconv";

/// Compares a version of the workspace with the base.
pub struct Differ<'a> {
    store: &'a AnchorStore,
    repos: &'a Repos,
    job: &'a AnchorJob,
}

impl<'a> Differ<'a> {
    pub fn new(store: &'a AnchorStore, repos: &'a Repos, job: &'a AnchorJob) -> Self {
        Self { store, repos, job }
    }

    /// Sums up the baseline. The `cache` spares the git processes while that stays the same.
    pub fn summary(&self, cache: &mut Option<CachedSummary>) -> Result<Changes> {
        let work = SessionWork::of_checkpoint(self.store, self.repos, 0, self.job)?;
        let version = work.version.record();
        let mut summary = match cache {
            Some(cached) if cached.version == version => cached.changes.clone(),
            _ => {
                let changes = self.summarise(&work)?;
                cache
                    .insert(CachedSummary { version, changes })
                    .changes
                    .clone()
            }
        };

        let state = self.store.state();
        summary.checkpoint = work.checkpoint;
        summary.can_undo_apply = !state.applies.is_empty() || !state.unfinished_writes.is_empty();
        Ok(summary)
    }

    /// Writes the patch into a file with no name.
    pub fn patch(&self, request: &DiffRequest) -> Result<File> {
        let work =
            SessionWork::of_checkpoint(self.store, self.repos, request.checkpoint, self.job)?;
        let changes = self.named_changes(&work, &request.paths)?;
        let mut max_file_bytes = MAX_TEXT;
        if request.binary {
            check_fit_for_binary_patch(&changes)?;
            max_file_bytes = MAX_BINARY_PATCH;
        }

        let folder = &self.store.home.folder;
        let mut patch = tempfile::tempfile_in(folder).at("write in", folder)?;
        if changes.is_empty() {
            return Ok(patch);
        }

        let scratch = self.scratch_repo(&changes, max_file_bytes)?;
        let mut diff = scratch
            .git
            .command(&format!("-c core.bigFileThreshold={MAX_TEXT} {COMPARE} -p"));
        if request.binary {
            diff = diff.arg("--binary");
        }
        diff.args(["old", "new"]).exchange(
            &is_success,
            |_| Ok(()),
            |mut output| io::copy(&mut output, &mut patch).at("write", "the patch"),
        )?;
        patch.rewind().at("read", "the patch")?;
        Ok(patch)
    }

    fn summarise(&self, work: &SessionWork<'_>) -> Result<Changes> {
        let changes: Vec<_> = work.changes().collect();
        let mut files = Vec::new();
        if !changes.is_empty() {
            let scratch = self.scratch_repo(&changes, MAX_TEXT)?;
            let list =
                scratch
                    .git
                    .command(COMPARE)
                    .args(["-z", "--raw", "--numstat", "old", "new"]);
            files = parse_files(&list.output()?).unwrap_or_default();
        }
        let commits = match (self.repos.top(), work.commits()) {
            (Some(top), Some(range)) => history::describe_range(top.git(), &range)?,
            _ => Vec::new(),
        };

        let mut summary = Changes {
            branch: self.store.spec.branch().unwrap_or_default().into(),
            commits,
            files_changed: files.len() as u64,
            insertions: files.iter().map(|file| file.insertions).sum(),
            deletions: files.iter().map(|file| file.deletions).sum(),
            files,
            ..Changes::default()
        };
        summary.files.truncate(MAX_LISTED_FILES);
        Ok(summary)
    }

    /// The changes to the named paths or, if there are no names, all of them.
    fn named_changes<'w>(
        &self,
        work: &'w SessionWork<'_>,
        names: &[String],
    ) -> Result<Vec<PathChange<'w>>> {
        let mut changes: Vec<_> = work.changes().collect();
        if names.is_empty() {
            return Ok(changes);
        }
        changes.retain(|change| paths::is_named(change.path, names));

        // The changes are searched first, since they are few and usually have the path.
        let changed = changes.iter().map(|change| change.path);
        let all = work
            .version
            .manifest
            .items()
            .chain(self.store.base().manifest.items());
        paths::check_names(names, changed.chain(all.map(|(path, _)| path)))?;
        Ok(changes)
    }

    fn scratch_repo(&self, changes: &[PathChange<'_>], max_file_bytes: u64) -> Result<ScratchRepo> {
        let importer = FileImporter {
            source: self.store,
            max_file_bytes,
        };
        ScratchRepo::new(
            self.store.home.scratch()?,
            self.repos,
            changes,
            &importer,
            self.job,
        )
    }
}

fn check_fit_for_binary_patch(changes: &[PathChange<'_>]) -> Result<()> {
    for change in changes {
        let mut sides = change.from.iter().chain(&change.to);
        if sides.any(|item| item.chunks.size() > MAX_BINARY_PATCH) {
            return Err(Error::TooLargeForPatch(path::show(change.path)));
        }
    }
    Ok(())
}

/// Reads the output of `-z --raw --numstat`, which lists the same files twice: first with their
/// statuses, and then with their counts of lines.
fn parse_files(output: &[u8]) -> Option<Vec<FileChange>> {
    let mut fields = output.split_str("\0").peekable();
    let mut files = Vec::new();
    while let Some(header) = fields.next_if(|field| field.starts_with(b":")) {
        let mut file = FileChange::default();
        let status = match header.rsplit_str(" ").next()?.first()? {
            b'A' => "added",
            b'D' => "deleted",
            b'R' => {
                file.old_path = path::show(fields.next()?);
                "renamed"
            }
            _ => "modified",
        };
        file.status = status.into();
        file.path = path::show(fields.next()?);
        files.push(file);
    }

    for file in &mut files {
        let mut counts = fields.next()?.splitn_str(3, "\t");
        let insertions = history::parse_line_count(counts.next()?);
        let deletions = history::parse_line_count(counts.next()?);
        file.binary = insertions.is_none();
        file.insertions = insertions.unwrap_or(0);
        file.deletions = deletions.unwrap_or(0);

        // A rename's two paths follow as fields of their own.
        if !file.old_path.is_empty() {
            fields.nth(1)?;
        }
    }
    Some(files)
}
