//! A throwaway repository in which git compares files.
//!
//! Only the changed files go into it. So the cost follows the change, plain folders need nothing
//! special, and no attribute or setting from the workspace is ever read.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use outrigger_workspace::{
    ChunkSource, FileKind, IoContext, ManifestItem, PathChange, git::Git, path, write::short_hash,
};
use tempfile::TempDir;

use super::repo::Repos;
use crate::{Result, job::AnchorJob};

/// A repository whose branches `old` and `new` hold the two sides of some changes.
pub struct ScratchRepo {
    pub git: Git,
    _folder: TempDir,
}

/// Writes files into the input of `git fast-import`.
pub struct FileImporter<'a> {
    /// Has the files' content.
    pub source: &'a dyn ChunkSource,
    /// A larger file is replaced with a short binary stand-in, which differs when its content does.
    pub max_file_bytes: u64,
}

impl ScratchRepo {
    /// Makes the repository in `folder`, with the same kind of object ids as the anchor's `repos`.
    pub fn new(
        folder: TempDir,
        repos: &Repos,
        changes: &[PathChange<'_>],
        importer: &FileImporter<'_>,
        job: &AnchorJob,
    ) -> Result<Self> {
        let dir = folder.path();
        init(dir, repos).at("write in", dir)?;

        let git = Git::Ours(dir.into());
        let import = git.command(
            "-c fastimport.unpackLimit=0 -c pack.compression=0 fast-import --quiet --depth=0",
        );
        import.feed_with(|stream| {
            let old = changes.iter().map(|change| (change.path, change.from));
            importer.write_branch(stream, "old", old, job)?;
            let new = changes.iter().map(|change| (change.path, change.to));
            importer.write_branch(stream, "new", new, job)
        })?;
        Ok(Self {
            git,
            _folder: folder,
        })
    }
}

impl FileImporter<'_> {
    /// Writes the command that puts one file into the current commit.
    pub fn write_file(
        &self,
        stream: &mut dyn Write,
        path: &[u8],
        item: ManifestItem<'_>,
    ) -> outrigger_workspace::Result<()> {
        let mode = match item.kind {
            FileKind::Link => "120000",
            FileKind::Executable => "100755",
            _ => "100644",
        };
        if item.chunks.size() > self.max_file_bytes {
            let stand_in = format!("\0{}", short_hash(item.chunks.0));
            return write_inline_file(stream, mode, path, stand_in.as_bytes());
        }
        write_file_header(stream, mode, path, item.chunks.size())?;
        item.chunks.copy(self.source, stream, "git")
    }

    fn write_branch<'f>(
        &self,
        stream: &mut dyn Write,
        branch: &str,
        files: impl Iterator<Item = (&'f [u8], Option<ManifestItem<'f>>)>,
        job: &AnchorJob,
    ) -> outrigger_workspace::Result<()> {
        write!(
            stream,
            "commit refs/heads/{branch}\ncommitter o <o> 0 +0000\ndata 0\n"
        )
        .at("write to", "git")?;
        for (path, item) in files {
            job.check_cancelled()?;
            if let Some(item) = item {
                self.write_file(stream, path, item)?;
            }
        }
        Ok(())
    }
}

/// Writes the `git fast-import` command for a file whose content is in memory.
pub fn write_inline_file(
    stream: &mut dyn Write,
    mode: &str,
    path: &[u8],
    data: &[u8],
) -> outrigger_workspace::Result<()> {
    write_file_header(stream, mode, path, data.len() as u64)?;
    stream.write_all(data).at("write to", "git")
}

fn write_file_header(
    stream: &mut dyn Write,
    mode: &str,
    path: &[u8],
    size: u64,
) -> outrigger_workspace::Result<()> {
    write!(
        stream,
        "M {mode} inline {}\ndata {size}\n",
        path::quote(path)
    )
    .at("write to", "git")
}

/// Makes an empty bare repository, without the process that `git init` would cost.
fn init(dir: &Path, repos: &Repos) -> io::Result<()> {
    let mut config = String::from("[core]\n\tbare = true\n\tfsync = none\n");
    if repos.top().is_some_and(|repo| repo.seed.sha256) {
        config += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n";
    }

    fs::create_dir(dir.join("objects"))?;
    fs::create_dir(dir.join("refs"))?;
    fs::write(dir.join("HEAD"), "ref: refs/heads/new\n")?;
    fs::write(dir.join("config"), config)
}
