//! Copying the working files into a new anchor.
//!
//! A file with the very bytes of its staged object is not stored in the content file, since the
//! starting pack has it.

use std::{collections::HashSet, path::Path, thread};

use gateway_support::failpoint;
use outrigger_workspace::{
    ChunkId, ChunkSource, ChunkStore, Manifest, ManifestItem, StatCache, TreeRoot,
    git::{IndexMatch, blob_id},
    parallel::join,
    path,
    scan::ContentSink,
    walk::Listing,
    write::{FileTimes, OnConflict, TreeWriter},
};
use parking_lot::Mutex;

use super::source_repo::SourceRepo;
use crate::{Result, job::AnchorJob, tree};

/// Reads a folder's files into a content file, and writes them out as a tree.
pub struct FileCopier<'a> {
    /// The folder that is copied.
    pub root: &'a TreeRoot,
    pub repos: &'a [SourceRepo],
    pub content: &'a ChunkStore,
    pub job: &'a AnchorJob,
}

pub struct CopiedFiles {
    pub manifest: Manifest,
    /// For each repository and each row of its index, whether the working file matches the row.
    pub index_matches: Vec<Vec<u8>>,
    /// The stat cache of the new tree. It is an error if a file changed after it was read.
    pub written: Result<StatCache>,
    /// The stat cache of the folder that was copied.
    pub source_cache: StatCache,
    pub notices: Vec<String>,
}

/// A file whose one chunk has the very bytes of a staged object.
#[derive(PartialEq, Eq, Hash)]
struct PackedFile {
    repo_number: usize,
    index_row: usize,
    chunk: ChunkId,
}

impl FileCopier<'_> {
    /// Copies the listed files into `tree`.
    pub fn copy(
        &self,
        mut listing: Listing,
        working_directory: &[u8],
        tree: &Path,
    ) -> Result<CopiedFiles> {
        // Each byte is counted when it is read, and again when it is written.
        let files = listing
            .paths
            .iter()
            .filter(|found| found.kind.has_content());
        let bytes: u64 = files.map(|found| found.stamp.size).sum();
        self.job.start_progress(2 * bytes);

        let packed = Mutex::new(HashSet::new());
        let source_cache = self.read_files(&mut listing, &packed)?;
        let scanned = &source_cache.manifest;
        let packed = packed.into_inner();

        let manifest = with_folder(
            &scanned.filled_from(&Manifest::default()),
            working_directory,
        );
        let unread = tree::unread_paths(scanned.items().map(|(path, item)| (path, item.kind)));
        let notices = tree::left_out_notices(&listing, &unread);
        let index_matches = (0..self.repos.len())
            .map(|number| self.index_matches(number, &manifest, &listing, &packed))
            .collect();
        drop(listing);
        self.content.put_table(manifest.table())?;

        // The flush waits on the disk while the tree is written.
        let (flushed, written) = thread::scope(|scope| {
            let flushed = scope.spawn(|| self.content.flush());
            let originals = manifest.locate(self.root.path(), |chunk| !self.content.has(chunk));
            let source = [self.content as &dyn ChunkSource, &originals];
            let written = write_tree(tree, &manifest, &source, self.job);
            (join(flushed), written)
        });
        flushed?;

        Ok(CopiedFiles {
            manifest,
            index_matches,
            written,
            source_cache,
            notices,
        })
    }

    /// Reads the files into the content file, apart from those that it notes as `packed`.
    fn read_files(
        &self,
        listing: &mut Listing,
        packed: &Mutex<HashSet<PackedFile>>,
    ) -> Result<StatCache> {
        let keeper = ContentSink {
            is_file_elsewhere: &|path: &[u8], chunk, data: &[u8]| {
                let Some(file) = self.find_staged(path, chunk, data) else {
                    return false;
                };
                packed.lock().insert(file);
                true
            },
            ..ContentSink::new(self.content)
        };
        let scanned = listing.scan(self.root, &StatCache::default(), Some(&keeper), &|bytes| {
            self.job.advance(bytes)
        })?;
        Ok(scanned)
    }

    fn find_staged(&self, path: &[u8], chunk: ChunkId, data: &[u8]) -> Option<PackedFile> {
        for (repo_number, repo) in self.repos.iter().enumerate() {
            let index = &repo.state.index;
            if let Some(name) = path::relative_to(path, &repo.rules.prefix)
                && let Some(index_row) = index.table().find(name)
                && let (_, Some(id)) = index.staged_file(index_row)
                && id == blob_id(data, repo.origin.seed.sha256)
            {
                return Some(PackedFile {
                    repo_number,
                    index_row,
                    chunk,
                });
            }
        }
        None
    }

    fn index_matches(
        &self,
        repo_number: usize,
        manifest: &Manifest,
        listing: &Listing,
        packed: &HashSet<PackedFile>,
    ) -> Vec<u8> {
        let repo = &self.repos[repo_number];
        let mut matches = vec![IndexMatch::Unknown as u8; repo.index_stamps.len()];
        for (index_row, staged) in repo.index_stamps.iter().enumerate() {
            let (name, id) = repo.state.index.staged_file(index_row);
            let path = path::join(&repo.rules.prefix, name);
            let (Some(_), Some(item)) = (id, manifest.get(&path)) else {
                continue;
            };

            let as_packed = item.chunks.single().map(|chunk| PackedFile {
                repo_number,
                index_row,
                chunk,
            });
            if as_packed.is_some_and(|file| packed.contains(&file)) {
                matches[index_row] = IndexMatch::Exact as u8;
                continue;
            }

            // An index holds the low 32 bits of a size, and 0 for a file that git has yet to look
            // at.
            let has_staged_size =
                staged.size != 0 && item.chunks.size() as u32 == staged.size as u32;
            let modified = listing.get(&path).map(|found| found.stamp.modified);
            if has_staged_size && modified == Some(staged.modified) {
                matches[index_row] = IndexMatch::Clean as u8;
            }
        }
        matches
    }
}

/// Writes every file of the manifest, and gives the stat cache for them.
pub fn write_tree(
    tree: &Path,
    manifest: &Manifest,
    source: &dyn ChunkSource,
    job: &AnchorJob,
) -> Result<StatCache> {
    let empty = StatCache::default();
    let writer = TreeWriter {
        times: &FileTimes::default(),
        root: &TreeRoot::open(tree)?,
        stat_cache: &empty,
        source,
        on_conflict: OnConflict::Overwrite,
        on_progress: &|bytes| job.advance(bytes),
    };
    let changes: Vec<_> = empty.manifest.changes(manifest).collect();
    let written = writer.write(&changes)?.require_complete()?;
    failpoint!("workspace.copied");
    Ok(written.stat_cache(&empty, manifest.clone()))
}

/// The manifest with this folder in it, even if nothing there travels.
fn with_folder(manifest: &Manifest, folder: &[u8]) -> Manifest {
    let needed = std::iter::once(folder).chain(path::ancestors(folder));
    let missing = needed.filter(|folder| !manifest.is_folder(folder));
    manifest.with(missing.map(|folder| (folder, Some(ManifestItem::FOLDER))))
}
