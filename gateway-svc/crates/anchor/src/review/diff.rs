//! The session's changes, from its starting snapshot to its baseline, as git would show them.
//!
//! Only the changed files go into a throwaway repository, so the cost follows the change, plain folders need nothing
//! special, and no attribute or setting from the workspace is ever read.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
};

use bstr::ByteSlice;
use outrigger_protocol::control::{Changes, DiffRequest, FileChange};
use outrigger_workspace::{At, Change, Item, Kind, Manifest, Source, git::Git, path, write::tag};

use super::{Error, Result, history, job::Job, work::Work};

/// A larger file counts as binary. Comparing lines takes several times a file's size in memory.
pub(super) const MAX_TEXT: u64 = 16 << 20;
/// Git holds both versions in memory to write a binary patch.
const MAX_BINARY_PATCH: u64 = 256 << 20;
pub(super) const MAX_FILES: usize = 10_000;
/// Characters of a path that the user typed.
const MAX_TYPED: usize = 200;
const COMPARE: &str = "diff-tree -r -M --no-ext-diff --no-textconv";

impl Work {
    pub fn changes(&mut self, job: &Job) -> Result<Changes> {
        let reviewed = self.reviewed(0, job)?;
        let version = &reviewed.version;
        let state = version.state();
        let can_undo_apply = !self.ledger.applies.is_empty() || !self.ledger.unfinished.is_empty();
        if let Some((_, summary)) = self.summary.as_ref().filter(|(summed, _)| *summed == state) {
            return Ok(Changes {
                checkpoint: reviewed.checkpoint,
                can_undo_apply,
                ..summary.clone()
            });
        }
        let mut files = Vec::new();
        let changes: Vec<_> = self.work_done_in(version).collect();
        if !changes.is_empty() {
            let (_scratch, git) = self.compare(changes, self, MAX_TEXT, job)?;
            files = parse_files(
                &git.command(COMPARE)
                    .args(["-z", "--raw", "--numstat", "old", "new"])
                    .output()?,
            )
            .unwrap_or_default();
        }
        let commits = match self.range_of(version) {
            Some(range) => history::describe_range(&self.repositories[0].git, &range)?,
            None => Vec::new(),
        };
        let mut summary = Changes {
            branch: self.setup.branch().unwrap_or_default().into(),
            commits,
            files_changed: files.len() as u64,
            insertions: files.iter().map(|file| file.insertions).sum(),
            deletions: files.iter().map(|file| file.deletions).sum(),
            files,
            checkpoint: reviewed.checkpoint,
            can_undo_apply,
        };
        summary.files.truncate(MAX_FILES);
        self.summary = Some((state, summary.clone()));
        Ok(summary)
    }

    /// The patch, in a file with no name.
    pub fn diff(&self, request: &DiffRequest, job: &Job) -> Result<File> {
        let version = self.reviewed(request.checkpoint, job)?.version;
        let mut changes: Vec<_> = self.work_done_in(&version).collect();
        if !request.paths.is_empty() {
            changes.retain(|change| is_named(change.path, &request.paths));
            // The changes come first, since they are few and usually have the path.
            let all = [&version.manifest, &self.base.manifest]
                .into_iter()
                .flat_map(Manifest::items);
            let known = changes
                .iter()
                .map(|change| change.path)
                .chain(all.map(|(path, _)| path));
            check_paths(&request.paths, known)?;
        }
        let is_huge = |change: &&Change<'_>| {
            change
                .from
                .iter()
                .chain(&change.to)
                .any(|item| item.content.size() > MAX_BINARY_PATCH)
        };
        if let Some(change) = changes.iter().filter(|_| request.binary).find(is_huge) {
            return Err(Error::TooLargeForPatch(path::show(change.path)));
        }
        let mut patch =
            tempfile::tempfile_in(&self.place.folder).at("write in", &self.place.folder)?;
        if !changes.is_empty() {
            let (_scratch, git) = self.compare(
                changes,
                self,
                if request.binary {
                    MAX_BINARY_PATCH
                } else {
                    MAX_TEXT
                },
                job,
            )?;
            let run = git.command(&format!("-c core.bigFileThreshold={MAX_TEXT} {COMPARE} -p"));
            let copy = |mut output| io::copy(&mut output, &mut patch).at("write", "the patch");
            run.args(request.binary.then_some("--binary"))
                .args(["old", "new"])
                .exchange(&|code| code == 0, |_| Ok(()), copy)?;
            patch.rewind().at("read", "the patch")?;
        }
        Ok(patch)
    }

    /// A repository whose branches `old` and `new` hold the two sides. A file over `limit` gets a binary stand-in.
    pub fn compare(
        &self,
        changes: Vec<Change<'_>>,
        source: &dyn Source,
        limit: u64,
        job: &Job,
    ) -> Result<(tempfile::TempDir, Git)> {
        let scratch = self.place.scratch()?;
        let dir = scratch.path();
        let sha256 = self
            .setup
            .origins
            .first()
            .is_some_and(|origin| origin.seed.sha256);
        let format = if sha256 {
            "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
        } else {
            ""
        };
        let made = ["objects", "refs"]
            .iter()
            .try_for_each(|folder| fs::create_dir(dir.join(folder)));
        made.and_then(|()| fs::write(dir.join("HEAD"), "ref: refs/heads/new\n"))
            .and_then(|()| {
                fs::write(
                    dir.join("config"),
                    format!("[core]\n\tbare = true\n\tfsync = none\n{format}"),
                )
            })
            .at("write in", dir)?;
        let git = Git::Own(dir.into());
        git.command(
            "-c fastimport.unpackLimit=0 -c pack.compression=0 fast-import --quiet --depth=0",
        )
        .feed_with(|stream| {
            for branch in ["old", "new"] {
                write!(
                    stream,
                    "commit refs/heads/{branch}\ncommitter o <o> 0 +0000\ndata 0\n"
                )
                .at("write to", "git")?;
                for change in &changes {
                    job.check()?;
                    let side = if branch == "old" {
                        change.from
                    } else {
                        change.to
                    };
                    side.map_or(Ok(()), |item| {
                        import_file(stream, change.path, item, source, limit)
                    })?;
                }
            }
            Ok(())
        })?;
        Ok((scratch, git))
    }

    /// Writes a file's command for `git fast-import`.
    pub fn import_file(
        &self,
        stream: &mut dyn Write,
        path: &[u8],
        item: Item<'_>,
        limit: u64,
    ) -> outrigger_workspace::Result<()> {
        import_file(stream, path, item, self, limit)
    }
}

/// Whether one of the names that the user typed is the path, or a folder above it.
pub(super) fn is_named(path: &[u8], names: &[String]) -> bool {
    let is_called = |path: &[u8], name: &str| {
        name.as_bytes() == path || name.starts_with('"') && name == path::show(path)
    };
    let mut names = names.iter().map(|name| name.trim_end_matches('/'));
    names.any(|name| {
        name == "."
            || is_called(path, name)
            || path::ancestors(path).any(|folder| is_called(folder, name))
    })
}

/// Fails unless each name stands for one of the known paths, since an empty diff would pass for "no changes".
pub(super) fn check_paths<'a>(
    names: &[String],
    known: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    let mut unknown: Vec<&String> = names
        .iter()
        .filter(|name| name.trim_end_matches('/') != ".")
        .collect();
    for path in known {
        unknown.retain(|name| !is_named(path, std::slice::from_ref(*name)));
        if unknown.is_empty() {
            break;
        }
    }
    unknown.first().map_or(Ok(()), |name| {
        Err(Error::NoSuchPath(gateway_text::one_line(name, MAX_TYPED)))
    })
}

fn import_file(
    stream: &mut dyn Write,
    path: &[u8],
    item: Item<'_>,
    source: &dyn Source,
    limit: u64,
) -> outrigger_workspace::Result<()> {
    let mode = match item.kind {
        Kind::Link => "120000",
        Kind::Executable => "100755",
        _ => "100644",
    };
    let stand_in = (item.content.size() > limit).then(|| format!("\0{}", tag(item.content.0)));
    let size = stand_in
        .as_ref()
        .map_or(item.content.size(), |text| text.len() as u64);
    write!(
        stream,
        "M {mode} inline {}\ndata {size}\n",
        path::quote(path)
    )
    .at("write to", "git")?;
    match stand_in {
        Some(text) => stream.write_all(text.as_bytes()).at("write to", "git"),
        None => item.content.copy(source, stream, "git"),
    }
}

/// Reads the output of `-z --raw --numstat`, which lists the same files twice.
fn parse_files(output: &[u8]) -> Option<Vec<FileChange>> {
    let mut fields = output.split_str("\0").peekable();
    let mut files = Vec::new();
    while let Some(raw) = fields.next_if(|field| field.starts_with(b":")) {
        let status = match raw.rsplit_str(" ").next()?.first()? {
            b'A' => "added",
            b'D' => "deleted",
            b'R' => "renamed",
            _ => "modified",
        };
        let old_path = if status == "renamed" {
            path::show(fields.next()?)
        } else {
            String::new()
        };
        files.push(FileChange {
            path: path::show(fields.next()?),
            status: status.into(),
            old_path,
            ..FileChange::default()
        });
    }
    for file in &mut files {
        let mut counts = fields
            .next()?
            .splitn_str(3, "\t")
            .map(|count| count.to_str().ok()?.parse().ok());
        let insertions = counts.next()?;
        let deletions = counts.next()?;
        (file.insertions, file.deletions, file.binary) = (
            insertions.unwrap_or(0),
            deletions.unwrap_or(0),
            insertions.is_none(),
        );
        if !file.old_path.is_empty() {
            fields.nth(1)?;
        }
    }
    Some(files)
}
