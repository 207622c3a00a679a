//! What is recorded about writes to the user's folder, so that they can be finished or taken back.
//!
//! A write is recorded, with the content of both its sides, before its first file is touched. It is
//! struck off after its last. While one is unfinished, every plan starts from the folder as it was
//! before that write, and then writes only what still differs. So an apply finishes an interrupted
//! run, and an undo takes it back. From a file that the user has edited meanwhile, the write is
//! taken out by a merge.

use bytes::Bytes;
use outrigger_workspace::{ChunkSource, Manifest, ManifestItem, PathChange, path};

use super::case::MergeCase;
use crate::{
    Result,
    store::{AnchorStore, record::WriteRecord},
};

/// How many applies can be undone, one after another.
pub const MAX_UNDO: usize = 10;
/// How many interrupted runs in a row are remembered.
pub const MAX_UNFINISHED: usize = 16;

/// A [`WriteRecord`] with its manifests in memory. They hold only the paths that it changes.
pub struct FolderWrite {
    pub before: Manifest,
    pub after: Manifest,
}

impl FolderWrite {
    pub fn of(changes: &[PathChange<'_>]) -> Self {
        Self {
            before: changes
                .iter()
                .filter_map(|change| Some((change.path, change.from?)))
                .collect(),
            after: changes
                .iter()
                .filter_map(|change| Some((change.path, change.to?)))
                .collect(),
        }
    }

    pub fn load(store: &AnchorStore, record: &WriteRecord) -> Result<Self> {
        Ok(Self {
            before: store.load_manifest(&record.before)?,
            after: store.load_manifest(&record.after)?,
        })
    }

    /// The writes that were begun and not finished, oldest first.
    pub fn load_unfinished(store: &AnchorStore) -> Result<Vec<Self>> {
        let records = &store.state().unfinished_writes;
        records
            .iter()
            .map(|record| Self::load(store, record))
            .collect()
    }

    /// Stores both sides with their content. They are durable with the next commit.
    pub fn put(&self, store: &AnchorStore, source: &dyn ChunkSource) -> Result<WriteRecord> {
        // The user's files are about to be overwritten, and until then they can stand in for a
        // stored copy that is damaged.
        let lacking = self
            .before
            .file_chunks()
            .filter(|chunk| !store.has_intact_chunk(chunk));
        store.content().copy_from(source, lacking)?;

        Ok(WriteRecord {
            before: store.put_manifest(&self.before)?,
            after: put_with_content(store, &self.after, source)?,
        })
    }

    /// The part of the write that concerns these paths and the folders above them.
    pub fn limited_to(&self, paths: &[Vec<u8>]) -> Self {
        let mut changes: Vec<_> = self.changes().collect();
        changes.retain(|change| paths.iter().any(|path| path::is_within(path, change.path)));
        Self::of(&changes)
    }

    /// This write, with the paths of an earlier one as that changed them.
    pub fn overlaid_with(&self, earlier: &Self) -> Self {
        Self {
            before: self
                .before
                .with(earlier.changes().map(|change| (change.path, change.from))),
            after: self
                .after
                .with(earlier.changes().map(|change| (change.path, change.to))),
        }
    }

    /// The folder with each path that is just as this write left it put back as it was before.
    pub fn revert_unedited(&self, folder: &Manifest) -> Manifest {
        let written = self
            .changes()
            .filter(|change| was_written(change, folder.get(change.path)));
        folder.with(written.map(|change| (change.path, change.from)))
    }

    /// For each file that is neither as it was before this write nor as it was to be afterwards,
    /// the merge that takes the write out of it. If the write never reached the file, both sides of
    /// that merge agree, and the file stays as it is.
    pub fn edited_files<'a>(&'a self, folder: &'a Manifest) -> Vec<MergeCase<'a>> {
        let mut cases = Vec::new();
        for change in self.changes() {
            let found = folder.get(change.path);
            if is_file(found) && is_file(change.to) && found != change.to && found != change.from {
                cases.push(MergeCase {
                    path: change.path,
                    old_path: None,
                    needs_move: false,
                    base: change.to,
                    mine: found,
                    theirs: change.from,
                });
            }
        }
        cases
    }

    pub fn changes(&self) -> impl Iterator<Item = PathChange<'_>> {
        self.before.changes(&self.after)
    }
}

/// Stores a manifest and its files' content, and gives the manifest's list of chunks.
pub fn put_with_content(
    store: &AnchorStore,
    manifest: &Manifest,
    source: &dyn ChunkSource,
) -> Result<Bytes> {
    let lacking = manifest
        .file_chunks()
        .filter(|chunk| !store.has_chunk(chunk));
    store.content().copy_from(source, lacking)?;
    store.put_manifest(manifest)
}

/// The folder without what the unfinished writes put there. A file that was edited since stays as
/// it is.
pub fn without(unfinished: &[FolderWrite], actual: &Manifest) -> Manifest {
    let mut folder = actual.clone();
    for write in unfinished.iter().rev() {
        folder = write.revert_unedited(&folder);
    }
    folder
}

fn was_written(change: &PathChange<'_>, found: Option<ManifestItem<'_>>) -> bool {
    // Between a file and a folder, the path is empty for a moment.
    let swaps_file_and_folder =
        (change.from == Some(ManifestItem::FOLDER)) != (change.to == Some(ManifestItem::FOLDER));
    found == change.to || found.is_none() && swaps_file_and_folder
}

fn is_file(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind.is_file())
}
