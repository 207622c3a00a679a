//! Carrying out changes in a tree: first the removals, then new folders, then files.
//!
//! Each path is checked just before it is touched. A file is replaced in one step, unless only a
//! little of a large one changes. A change that is already made is skipped, so running the same
//! changes again finishes an interrupted run.
//!
//! - `batch`: one thread's share of the changes, and what it does about conflicts.
//! - `new_file`: making one file or link.
//! - `delta_base`: reusing the old version of a large file.
//! - `outcome`: what a write did, and the stat cache that follows from it.
//! - `times`: the modification times that written files get.

mod batch;
mod delta_base;
mod new_file;
mod outcome;
mod times;

use std::{collections::HashMap, path::Path};

use self::batch::{BatchWriter, WritePhase};
pub use self::{
    outcome::WriteOutcome,
    times::{FileTimes, encode_times},
};
pub use crate::temporary::{short_hash, temporary_name};
use crate::{
    ChunkSource, FileKind, ManifestItem, OnProgress, PathChange, Result, StatCache, TreeRoot,
    frame::TARGET_FRAME_BYTES, parallel, stat_cache::FILE_OPEN_COST,
};

/// What to do when a path holds something that is neither the change's `from` nor its `to`.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict<'a> {
    /// Replace it. Nothing is read to find out what a path holds.
    Overwrite,
    /// Move it into a new folder inside this one, and then make the change.
    Displace(&'a Path),
    /// Leave it, and report the path as failed.
    Refuse,
}

/// Makes changes in one tree.
pub struct TreeWriter<'a> {
    /// The tree to change.
    pub root: &'a TreeRoot,
    /// The last scan of the tree, which spares reading the files that have not changed since.
    pub stat_cache: &'a StatCache,
    /// Has the chunks of the new files.
    pub source: &'a dyn ChunkSource,
    /// What to do about a path that someone else has changed.
    pub on_conflict: OnConflict<'a>,
    /// The modification times to give the files.
    pub times: &'a FileTimes,
    /// Hears of each chunk that goes into a new file.
    pub on_progress: OnProgress<'a>,
}

impl TreeWriter<'_> {
    /// Makes the changes, which must be sorted by path. A path that cannot be written is reported
    /// in the outcome, and does not stop the others.
    pub fn write<'a>(&self, changes: &[PathChange<'a>]) -> Result<WriteOutcome<'a>> {
        let mut old_files = Vec::new();
        let mut old_folders = Vec::new();
        let mut new_folders = Vec::new();
        let mut new_files = Vec::new();
        for change in changes {
            if is_non_folder(change.from) && !is_non_folder(change.to) {
                old_files.push(change);
            } else if is_folder(change.from) && !is_folder(change.to) {
                old_folders.push(change);
            }
            if is_folder(change.to) {
                new_folders.push(change);
            } else if is_non_folder(change.to) {
                new_files.push(change);
            }
        }
        // A folder can be removed only after the folders in it.
        old_folders.reverse();
        let new_files = group_by_content(new_files);

        // Folders depend on each other's order, so each phase for them is a single batch.
        let mut outcome = WriteOutcome::default();
        self.run_phase(
            WritePhase::RemoveFiles,
            &into_batches(&old_files),
            &mut outcome,
        )?;
        self.run_phase(WritePhase::RemoveFolders, &[&old_folders], &mut outcome)?;
        self.run_phase(WritePhase::MakeFolders, &[&new_folders], &mut outcome)?;
        self.run_phase(
            WritePhase::WriteFiles,
            &into_batches(&new_files),
            &mut outcome,
        )?;
        outcome.stamps.sort_unstable_by_key(|written| written.path);
        Ok(outcome)
    }

    fn run_phase<'a>(
        &self,
        phase: WritePhase,
        batches: &[&[&PathChange<'a>]],
        outcome: &mut WriteOutcome<'a>,
    ) -> Result<()> {
        let outcomes = parallel::map(batches, |batch| BatchWriter::new(self).run(phase, batch))?;
        for batch_outcome in outcomes {
            outcome.merge(batch_outcome);
        }
        Ok(())
    }
}

fn is_folder(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind == FileKind::Folder)
}

/// Whether something is there that is not a folder.
fn is_non_folder(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind != FileKind::Folder)
}

/// Moves each file up to the first one with the same content. Files with equal content are then
/// written together, while the frame that holds it is still unpacked.
fn group_by_content<'c, 'a>(files: Vec<&'c PathChange<'a>>) -> Vec<&'c PathChange<'a>> {
    let mut first_positions = HashMap::new();
    let mut grouped = Vec::with_capacity(files.len());
    for (position, file) in files.into_iter().enumerate() {
        let group = *first_positions.entry(file.chunks()).or_insert(position);
        grouped.push((group, file));
    }
    grouped.sort_by_key(|(group, _)| *group);
    grouped.into_iter().map(|(_, file)| file).collect()
}

/// Cuts changes into batches that each cost about as much as writing one frame.
fn into_batches<'b, 'c, 'a>(changes: &'b [&'c PathChange<'a>]) -> Vec<&'b [&'c PathChange<'a>]> {
    parallel::batches(changes, TARGET_FRAME_BYTES, |change| {
        change.chunks().size() + FILE_OPEN_COST
    })
}
