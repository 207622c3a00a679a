//! The session's changes, from its starting snapshot to its baseline, as git would show them.
//!
//! Only the changed files go into a throwaway repository, so the cost follows the change, plain folders need nothing
//! special, and no attribute or setting from the workspace is ever read.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
};

use bstr::ByteSlice;
use outrigger_protocol::control::{Changes, Commit, DiffRequest, FileChange};
use outrigger_workspace::{At, Change, Item, Kind, git::Git, path, write::tag};

use super::{Error, Result, child, job::Job, work::Work};
use crate::text;

/// A larger file counts as binary. Comparing lines takes several times a file's size in memory.
pub(super) const MAX_TEXT: u64 = 16 << 20;
/// Git holds both versions in memory to write a binary patch.
const MAX_BINARY_PATCH: u64 = 256 << 20;
const MAX_COMMITS: usize = 1000;
const MAX_FILES: usize = 10_000;
/// Characters of a subject or a name.
const MAX_LINE: usize = 200;
const COMPARE: &str = "diff-tree -r -M --no-ext-diff --no-textconv";

impl Work {
    /// The changed files between two manifests, apart from our own.
    pub fn work_done(&self) -> impl Iterator<Item = Change<'_>> {
        let changes = self.base.manifest.changes(&self.baseline.manifest).filter_map(Change::of_files);
        changes.filter(|change| !path::within(change.path, child::FOLDER))
    }

    pub fn changes(&mut self, job: &Job) -> Result<Changes> {
        if let Some((_, summary)) = self.summary.as_ref().filter(|(state, _)| *state == self.ledger.baseline) {
            return Ok(summary.clone());
        }
        let mut files = Vec::new();
        if self.work_done().next().is_some() {
            let (_scratch, git) = self.compare(self.work_done().collect(), MAX_TEXT, job)?;
            files = parse_files(&git.command(COMPARE).args(["-z", "--raw", "--numstat", "old", "new"]).output()?)
                .unwrap_or_default();
        }
        let mut summary = Changes {
            branch: self.setup.branch().unwrap_or_default().into(),
            commits: self.commits()?,
            files_changed: files.len() as u64,
            insertions: files.iter().map(|file| file.insertions).sum(),
            deletions: files.iter().map(|file| file.deletions).sum(),
            files,
        };
        summary.files.truncate(MAX_FILES);
        self.summary = Some((self.ledger.baseline.clone(), summary.clone()));
        Ok(summary)
    }

    /// The patch, in a file with no name.
    pub fn diff(&self, request: &DiffRequest, job: &Job) -> Result<File> {
        let is_named = |path: &[u8]| {
            request
                .paths
                .iter()
                .map(|own| own.trim_end_matches('/'))
                .any(|own| own == "." || own.as_bytes() == path || own == path::show(path))
        };
        let is_wanted = |path| request.paths.is_empty() || is_named(path) || path::ancestors(path).any(is_named);
        let changes: Vec<_> = self.work_done().filter(|change| is_wanted(change.path)).collect();
        let is_huge = |change: &&Change<'_>| {
            change.from.iter().chain(&change.to).any(|item| item.content.size() > MAX_BINARY_PATCH)
        };
        if let Some(change) = changes.iter().filter(|_| request.binary).find(is_huge) {
            return Err(Error::TooLargeForPatch(path::show(change.path)));
        }
        let mut patch = tempfile::tempfile_in(&self.place.folder).at("write in", &self.place.folder)?;
        if !changes.is_empty() {
            let (_scratch, git) =
                self.compare(changes, if request.binary { MAX_BINARY_PATCH } else { MAX_TEXT }, job)?;
            let run = git.command(&format!("-c core.bigFileThreshold={MAX_TEXT} {COMPARE} -p"));
            let copy = |mut output| io::copy(&mut output, &mut patch).at("write", "the patch");
            run.args(request.binary.then_some("--binary")).args(["old", "new"]).exchange(
                &|code| code == 0,
                |_| Ok(()),
                copy,
            )?;
            patch.rewind().at("read", "the patch")?;
        }
        Ok(patch)
    }

    /// Newest first.
    pub fn commits(&self) -> Result<Vec<Commit>> {
        let Some(range) = self.range() else { return Ok(Vec::new()) };
        let format = format!("--format=%H%x00%ct%x00%<({MAX_LINE},trunc)%an%x00%<({MAX_LINE},trunc)%s");
        let log = self.repositories[0]
            .git
            .command("log -z")
            .args([format, format!("-{MAX_COMMITS}")])
            .args(range)
            .arg("--")
            .text()?;
        let fields: Vec<&str> = log.split('\0').collect();
        let commit = |[id, time, author, subject]: &[&str; 4]| Commit {
            id: (*id).into(),
            at_ms: time.parse::<i64>().unwrap_or_default().saturating_mul(1000),
            author: text::one_line(author, MAX_LINE),
            subject: text::one_line(subject, MAX_LINE),
        };
        Ok(fields.as_chunks().0.iter().map(commit).collect())
    }

    /// The revisions that select the session's commits, unless the head is still the base.
    pub fn range(&self) -> Option<Vec<String>> {
        let (base, head) = (self.setup.base.head(), self.ledger.baseline.head()?);
        (base != Some(head)).then(|| std::iter::once(head.into()).chain(base.map(|base| format!("^{base}"))).collect())
    }

    /// A repository whose branches `old` and `new` hold the two sides. A file over `limit` gets a binary stand-in.
    fn compare(&self, changes: Vec<Change<'_>>, limit: u64, job: &Job) -> Result<(tempfile::TempDir, Git)> {
        let scratch = self.place.scratch()?;
        let dir = scratch.path();
        let sha256 = self.setup.origins.first().is_some_and(|origin| origin.seed.sha256);
        let format = if sha256 { "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n" } else { "" };
        let made = ["objects", "refs"].iter().try_for_each(|folder| fs::create_dir(dir.join(folder)));
        made.and_then(|()| fs::write(dir.join("HEAD"), "ref: refs/heads/new\n"))
            .and_then(|()| fs::write(dir.join("config"), format!("[core]\n\tbare = true\n\tfsync = none\n{format}")))
            .at("write in", dir)?;
        let git = Git::Own(dir.into());
        git.command("-c fastimport.unpackLimit=0 -c pack.compression=0 fast-import --quiet --depth=0").feed_with(
            |stream| {
                for branch in ["old", "new"] {
                    write!(stream, "commit refs/heads/{branch}\ncommitter o <o> 0 +0000\ndata 0\n")
                        .at("write to", "git")?;
                    for change in &changes {
                        job.check()?;
                        let side = if branch == "old" { change.from } else { change.to };
                        side.map_or(Ok(()), |item| self.import_file(stream, change.path, item, limit))?;
                    }
                }
                Ok(())
            },
        )?;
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
        let mode = match item.kind {
            Kind::Link => "120000",
            Kind::Executable => "100755",
            _ => "100644",
        };
        let stand_in = (item.content.size() > limit).then(|| format!("\0{}", tag(item.content.0)));
        let size = stand_in.as_ref().map_or(item.content.size(), |text| text.len() as u64);
        write!(stream, "M {mode} inline {}\ndata {size}\n", path::quote(path)).at("write to", "git")?;
        match stand_in {
            Some(text) => stream.write_all(text.as_bytes()).at("write to", "git"),
            None => item.content.copy(self, stream, "git"),
        }
    }
}

/// Reads the output of `-z --raw --numstat`, which lists the same files twice.
fn parse_files(output: &[u8]) -> Option<Vec<FileChange>> {
    let (mut fields, mut files) = (output.split_str("\0").peekable(), Vec::new());
    while let Some(raw) = fields.next_if(|field| field.starts_with(b":")) {
        let status = match raw.rsplit_str(" ").next()?.first()? {
            b'A' => "added",
            b'D' => "deleted",
            b'R' => "renamed",
            _ => "modified",
        };
        let old_path = if status == "renamed" { path::show(fields.next()?) } else { String::new() };
        files.push(FileChange {
            path: path::show(fields.next()?),
            status: status.into(),
            old_path,
            ..FileChange::default()
        });
    }
    for file in &mut files {
        let mut counts = fields.next()?.splitn_str(3, "\t").map(|count| count.to_str().ok()?.parse().ok());
        let (insertions, deletions) = (counts.next()?, counts.next()?);
        (file.insertions, file.deletions, file.binary) =
            (insertions.unwrap_or(0), deletions.unwrap_or(0), insertions.is_none());
        if !file.old_path.is_empty() {
            fields.nth(1)?;
        }
    }
    Some(files)
}
