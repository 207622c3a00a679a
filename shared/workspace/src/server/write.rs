//! The `Write` call: making the box's workspace equal to a plan.
//!
//! Frames go into the spool as they arrive, and files are written from the spool meanwhile. So the
//! disk keeps up with the wire, and a cut connection loses nothing that has crossed it.
//!
//! The Gateway does not send a chunk that a file on the box already holds. Such a file is a donor.

use std::{collections::HashSet, fs, path::Path, thread};

use outrigger_protocol::workspace::{Frame, Plan};

use super::{
    arrivals::ArrivingChunks, call::WorkspaceCall, repositories::PlannedRepository,
    workspace::BoxWorkspace,
};
use crate::{
    ChunkId, ChunkList, ChunkSource, Error, FileKind, IGNORE_PROGRESS, IoContext, Leftovers,
    Manifest, PathChange, Result, StatCache,
    chunk::ChunksInFiles,
    parallel, path,
    walk::{TransferSide, TreeWalk},
    write::{FileTimes, OnConflict, TreeWriter},
};

impl BoxWorkspace {
    pub fn write(
        &mut self,
        call: &WorkspaceCall,
        plan: &Plan,
        frames: impl Iterator<Item = Frame> + Send,
    ) -> Result<()> {
        let arrivals = ArrivingChunks::new(&call.spool);
        thread::scope(|scope| {
            let receiving = scope.spawn(|| arrivals.receive(frames));
            let written = self.carry_out(call, plan, &arrivals);
            // A failure to receive comes first, because it makes the write miss chunks too.
            parallel::join(receiving)?;
            written
        })?;
        call.spool.clear()
    }

    fn carry_out(
        &mut self,
        call: &WorkspaceCall,
        plan: &Plan,
        arrivals: &ArrivingChunks<'_>,
    ) -> Result<()> {
        let before = match &self.stat_cache {
            Some(cache) if *cache.manifest.chunk_list() == plan.from => cache,
            _ => return Err(Error::Missing),
        };
        let tables = [&self.tables() as &dyn ChunkSource, arrivals];
        let target = Manifest::load(&plan.to, &tables)?;
        let changes: Vec<_> = before
            .manifest
            .changes(&target)
            .filter(is_safe_to_make)
            .collect();

        let wanted = wanted_chunks(&changes, plan);
        let donors = before
            .manifest
            .locate(&self.root, |chunk| wanted.contains(chunk));
        let at_risk = chunks_at_risk(&changes, &donors, &self.root);
        call.spool.copy_from(&donors, at_risk)?;

        // From here on the tree may be half written, so it has no lineage until the last step.
        let lineage_file = self.lineage_file();
        fs::remove_file(&lineage_file).ok();
        let written_file = self.written_file();
        fs::write(&written_file, "").at("write", &written_file)?;

        // If a donor has changed since the scan, its chunk is waited for but never sent. The wait
        // then ends with the frames, and the write fails as `Missing`.
        let source = [&donors as &dyn ChunkSource, arrivals];
        let mut planned_repositories = Vec::new();
        let mut staged_blobs = Vec::new();
        for update in &plan.repositories {
            let planned = PlannedRepository::load(&self.repositories, update, &tables)?;
            planned.add_objects(&source, &self.worker_program)?;
            staged_blobs.push(planned.staged_blobs(&target));
            planned_repositories.push(planned);
        }
        for repository in &self.repositories {
            if !target.is_folder(&repository.rules.prefix) {
                repository.unlink(&call.root);
            }
        }

        let times = FileTimes::new(&target, &plan.times, plan.lent_at)?;
        times.wait_until_newer_than_loan();
        let writer = TreeWriter {
            times: &times,
            root: &call.root,
            stat_cache: before,
            source: &[&donors as &dyn ChunkSource, &staged_blobs, arrivals],
            on_conflict: OnConflict::Overwrite,
            on_progress: IGNORE_PROGRESS,
        };
        let walk = TreeWalk {
            lent: Some(&self.lent),
            ..TreeWalk::new(&call.root, TransferSide::Box, &self.rules, &before.manifest)
        };
        let after = write_files(&writer, &changes, &target, walk, &mut self.leftovers)?;

        for planned in &planned_repositories {
            planned.finish(&after)?;
        }
        for repository in &self.repositories {
            repository.link(&call.root)?;
        }
        self.stat_cache = Some(after);
        fs::write(&lineage_file, &plan.lineage).at("write", &lineage_file)
    }
}

/// Makes the changes that lead to `target`, keeping track of leftovers. Returns the new stat cache.
fn write_files(
    writer: &TreeWriter<'_>,
    changes: &[PathChange<'_>],
    target: &Manifest,
    walk: TreeWalk<'_>,
    leftovers: &mut Leftovers,
) -> Result<StatCache> {
    let before = writer.stat_cache;
    let changes_ignore_files = Leftovers::can_result_from(changes, walk.rules);
    if changes_ignore_files {
        leftovers.before_write(walk)?;
    }

    let outcome = writer.write(changes)?.require_complete()?;
    writer.times.apply_to_folders_and_links(writer.root);
    let mut after = outcome.stat_cache(before, target.clone());

    if changes_ignore_files {
        leftovers.after_write(TreeWalk {
            baseline: target,
            ..walk
        })?;
        // Folders that were ignored until now are not watched.
        after.watch = None;
    }
    Ok(after)
}

/// A file over the size limits never reached the Gateway. The box has the only copy, so it stays.
fn is_safe_to_make(change: &PathChange<'_>) -> bool {
    change
        .from
        .is_none_or(|item| item.kind != FileKind::Oversized)
}

/// The chunks of all the working files and git files that are to be written.
fn wanted_chunks(changes: &[PathChange<'_>], plan: &Plan) -> HashSet<ChunkId> {
    let in_working_files = changes.iter().flat_map(|change| change.chunks().ids());
    let git_files = plan.repositories.iter().flat_map(|update| &update.files);
    let in_git_files = git_files.flat_map(|file| ChunkList(&file.content).ids());
    in_working_files.chain(in_git_files).collect()
}

/// The chunks that one file needs from another file which is itself about to change, as in a
/// rename. They must be copied first, or the donor could be gone by the time they are read.
fn chunks_at_risk(
    changes: &[PathChange<'_>],
    donors: &ChunksInFiles,
    root: &Path,
) -> impl Iterator<Item = ChunkId> {
    changes.iter().flat_map(move |change| {
        change.chunks().ids().filter(move |chunk| {
            let Some(donor) = donor_path(chunk, donors, root) else {
                return false;
            };
            donor != change.path
                && changes
                    .binary_search_by_key(&donor, |other| other.path)
                    .is_ok()
        })
    })
}

/// The workspace path of the file that a chunk would be read from.
fn donor_path<'a>(chunk: &ChunkId, donors: &'a ChunksInFiles, root: &Path) -> Option<&'a [u8]> {
    let relative = donors.path(chunk)?.strip_prefix(root).ok()?;
    Some(path::bytes(relative))
}
