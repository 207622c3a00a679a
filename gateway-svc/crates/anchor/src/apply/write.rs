//! Carrying out a plan: keep what will be lost, record the write, write, and record that it is
//! done.

use std::{fs, path::Path};

use bytes::Bytes;
use gateway_support::failpoint;
use outrigger_protocol::control::{ApplyResponse, PathProblem};
use outrigger_workspace::{
    ChunkSource, PathChange, TreeRoot,
    path::{self, native},
    write::{FileTimes, OnConflict, TreeWriter, temporary_name},
};

use super::{
    goal::{MergeGoal, MergePurpose},
    journal::{self, FolderWrite, MAX_UNDO, MAX_UNFINISHED},
    kept::{self, KeptCopies},
    plan::ApplyPlan,
    problem,
};
use crate::{
    Result,
    git::ObjectId,
    job::AnchorJob,
    store::{
        AnchorStore,
        record::{ApplyRecord, WriteRecord},
    },
};

/// The only writer of the user's working files.
pub struct PlanWriter<'a> {
    pub store: &'a mut AnchorStore,
    /// The user's folder.
    pub root: &'a TreeRoot,
    pub goal: &'a MergeGoal,
    pub plan: &'a ApplyPlan,
    pub job: &'a AnchorJob,
}

/// What is stored before the first file is touched.
struct SavedPlan {
    /// What this run writes.
    remaining: WriteRecord,
    /// The same, with what an interrupted run has written already.
    whole: WriteRecord,
    /// The manifest that the user's folder will have taken in.
    reached: Bytes,
    /// The folder with plain copies. It is empty if there are none.
    kept_folder: String,
}

impl PlanWriter<'_> {
    /// Fills in the rest of the response. If a file cannot be written, the write stays unfinished.
    pub fn carry_out(mut self, response: &mut ApplyResponse) -> Result<()> {
        let writes = self.plan.writes();
        let saved = self.save(&writes)?;
        response.kept.clone_from(&saved.kept_folder);

        self.remove_partial_files()?;
        if !writes.is_empty() {
            self.record_start(&saved)?;
            response.failed = self.write_files(&writes)?;
            if !response.failed.is_empty() {
                return Ok(());
            }
        }

        if let Some(id) = self.record_end(saved)? {
            response.apply_id = id;
        }
        response.applied = true;
        Ok(())
    }

    fn save(&self, writes: &[PathChange<'_>]) -> Result<SavedPlan> {
        let store: &AnchorStore = self.store;
        let conflicts = &self.plan.conflicts;
        let effect = self.plan.effect();
        let source = [
            &self.goal.ancestor_blobs as &dyn ChunkSource,
            &self.plan.files,
            store,
        ];

        let remaining = FolderWrite::of(writes).put(store, &source)?;
        let mut whole = FolderWrite::of(&effect);
        for earlier in &self.plan.entangled {
            whole = whole.overlaid_with(earlier);
        }
        let whole = whole.put(store, &source)?;
        // Without open conflicts, what is reached is a checkpoint, which is stored already.
        let reached = match self.goal.purpose {
            MergePurpose::Apply { .. } if !conflicts.open.is_empty() => {
                journal::put_with_content(store, &self.plan.reached, &source)?
            }
            _ => self.plan.reached.chunk_list().clone(),
        };

        let copies = KeptCopies {
            replaced: effect
                .iter()
                .filter_map(|change| Some((change.path, change.without_folders()?.from?)))
                .collect(),
            declined: conflicts.declined.items().collect(),
        };
        let kept = copies.write(
            &store.home.kept_copies_folder(),
            &store.spec.name,
            self.root.path(),
            &source,
        )?;
        Ok(SavedPlan {
            remaining,
            whole,
            reached,
            kept_folder: kept
                .map(|folder| folder.display().to_string())
                .unwrap_or_default(),
        })
    }

    /// Removes the half-written files that a crash has left.
    fn remove_partial_files(&self) -> Result<()> {
        for write in &self.store.state().unfinished_writes {
            for (path, _) in self.store.load_manifest(&write.after)?.items() {
                let (folder, name) = path::split(path);
                if self.root.has_folder(folder) {
                    let partial = path::join(folder, &temporary_name(name));
                    fs::remove_file(self.root.path().join(native(&partial))).ok();
                }
            }
        }
        Ok(())
    }

    fn record_start(&mut self, saved: &SavedPlan) -> Result<()> {
        self.store
            .update("workspace.apply.begin", self.job, |state| {
                match self.goal.purpose {
                    MergePurpose::Undo(_) => state.was_undoing = true,
                    // Rolling back does not change what the interrupted run was.
                    MergePurpose::RollBack if !state.unfinished_writes.is_empty() => {}
                    MergePurpose::Apply { .. } | MergePurpose::RollBack => {
                        state.was_undoing = false
                    }
                }
                if state.unfinished_writes.last() != Some(&saved.remaining) {
                    push_bounded(
                        &mut state.unfinished_writes,
                        saved.remaining.clone(),
                        MAX_UNFINISHED,
                    );
                }
            })
    }

    /// Gives the paths that could not be written.
    fn write_files(&self, writes: &[PathChange<'_>]) -> Result<Vec<PathProblem>> {
        let writer = TreeWriter {
            times: &FileTimes::default(),
            root: self.root,
            stat_cache: &self.plan.actual,
            source: self.store,
            on_conflict: OnConflict::Refuse,
            on_progress: &|_| {
                failpoint!("apply.writing");
                Ok(())
            },
        };
        let written = writer.write(writes)?;
        failpoint!("apply.written");

        if let MergePurpose::Undo(apply) = &self.goal.purpose {
            let recreated = writes.iter().filter(|change| change.from.is_none());
            let paths = recreated.map(|change| change.path);
            kept::restore_permissions(Path::new(&apply.kept_folder), self.root.path(), paths);
        }
        Ok(written
            .failed
            .iter()
            .map(|(path, why)| problem(path, why))
            .collect())
    }

    /// Strikes off the unfinished writes, apart from what a conflict has kept from being rolled
    /// back. Gives the id of the new apply, if there is one to undo.
    fn record_end(&mut self, saved: SavedPlan) -> Result<Option<u64>> {
        let has_effect = !self.plan.effect().is_empty()
            || !self.plan.conflicts.settled.is_empty()
            || !self.plan.entangled.is_empty();
        let mut apply_id = None;
        let mut left_to_undo = None;
        let mut still_unfinished = Vec::new();
        match &self.goal.purpose {
            MergePurpose::Apply { .. } => {}
            MergePurpose::Undo(apply) => left_to_undo = self.part_in_conflict(&apply.write)?,
            MergePurpose::RollBack => {
                for write in &self.store.state().unfinished_writes {
                    still_unfinished.extend(self.part_in_conflict(write)?);
                }
            }
        }

        self.store.update("workspace.apply", self.job, |state| {
            state.unfinished_writes = still_unfinished;
            if state.unfinished_writes.is_empty() {
                state.was_undoing = false;
            }
            match &self.goal.purpose {
                MergePurpose::Apply { merged_commit } => {
                    if has_effect {
                        state.apply_count += 1;
                        apply_id = Some(state.apply_count);
                        let apply = ApplyRecord {
                            id: state.apply_count,
                            checkpoint: self.goal.checkpoint,
                            write: saved.whole,
                            applied_manifest_before: state.applied_manifest.clone(),
                            merged_commit_before: state.merged_commit.clone(),
                            kept_folder: saved.kept_folder,
                        };
                        push_bounded(&mut state.applies, apply, MAX_UNDO);
                    }
                    state.applied_manifest = saved.reached;
                    state.merged_commit = ObjectId::text_or_empty(merged_commit.as_ref()).into();
                    state.reported_conflicts.clear();
                }
                MergePurpose::Undo(apply) => {
                    state.applies.pop();
                    if let Some(write) = left_to_undo {
                        state.applies.push(ApplyRecord {
                            write,
                            ..apply.clone()
                        });
                    }
                    state.applied_manifest = apply.applied_manifest_before.clone();
                    state.merged_commit.clone_from(&apply.merged_commit_before);
                }
                MergePurpose::RollBack => {}
            }
        })?;
        Ok(apply_id)
    }

    /// Stores the part of an earlier write that an open conflict has kept from being taken back, if
    /// there is any.
    fn part_in_conflict(&self, record: &WriteRecord) -> Result<Option<WriteRecord>> {
        let write = FolderWrite::load(self.store, record)?;
        let part = write.limited_to(&self.plan.conflicts.open_paths);
        if part.changes().next().is_none() {
            return Ok(None);
        }
        Ok(Some(part.put(self.store, self.store)?))
    }
}

/// Adds an item, and drops the oldest beyond the limit.
fn push_bounded<T>(items: &mut Vec<T>, item: T, limit: usize) {
    items.push(item);
    items.drain(..items.len().saturating_sub(limit));
}
