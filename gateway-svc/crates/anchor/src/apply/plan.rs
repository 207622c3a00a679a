//! What an apply or an undo would do to the user's folder, and how that is shown.

use std::{collections::BTreeSet, path::Path};

use gateway_domain::advice::Advice;
use outrigger_protocol::control::{ApplyRequest, ApplyResponse, FileChange, PathProblem};
use outrigger_workspace::{
    ChunkSource, Manifest, PathChange, StatCache, TreeRoot, chunk::ChunksInFiles, path,
    walk::Listing, write::short_hash,
};
use prost::Message;

use super::{
    case::MergeCase,
    goal::{MergeGoal, MergePurpose},
    journal::{self, FolderWrite},
    merge::{ConflictPolicy, MergeDecision, MergeOutcome, Merger, carried_out},
    problem,
    renames::RenameFinder,
    settle::Contested,
};
use crate::{Result, files::CHILD_PATCHES, git::Repos, job::AnchorJob, store::AnchorStore};

/// Merges a goal with the user's folder, which it only reads.
pub struct Planner<'a> {
    pub store: &'a AnchorStore,
    pub repos: &'a Repos,
    /// The user's folder.
    pub root: &'a TreeRoot,
    /// The conflicts that the user has been told of, and may have settled by hand.
    pub reported: &'a Contested,
    /// Holds merged files until the plan has been carried out.
    pub scratch: &'a Path,
    pub job: &'a AnchorJob,
}

/// The result of a merge. The manifests of the user's folder hold only the paths that it looked at.
pub struct ApplyPlan {
    /// The user's folder as it is.
    pub actual: StatCache,
    /// The same, without what an interrupted run has written.
    pub mine: Manifest,
    /// What an interrupted run wrote to files that the user has since edited so closely that it
    /// cannot be taken out. It is still in `mine`, and an undo must know of it.
    pub entangled: Vec<FolderWrite>,
    /// What the folder should hold.
    pub wanted: Manifest,
    /// The goal's `theirs`, less the changes whose conflicts are open. It is the ancestor of the
    /// next apply.
    pub reached: Manifest,
    pub conflicts: ConflictReport,
    pub contested: Contested,
    /// Has the content of merged files, and of the user's.
    pub files: Vec<ChunksInFiles>,
}

/// What has become of the changes that both sides made.
#[derive(Default)]
pub struct ConflictReport {
    /// The conflicts that are still open.
    pub open: Vec<PathProblem>,
    /// Their paths, under both names where there is a rename.
    pub open_paths: Vec<Vec<u8>>,
    /// The paths that get conflict markers.
    pub marked: Vec<String>,
    /// The paths whose conflicts are settled for the user's side.
    pub settled: Vec<String>,
    /// Their versions of the settled files.
    pub declined: Manifest,
}

impl Planner<'_> {
    pub fn plan(&self, goal: &MergeGoal, request: &ApplyRequest) -> Result<ApplyPlan> {
        let unfinished = FolderWrite::load_unfinished(self.store)?;
        let mut changes: Vec<_> = goal.ancestor.changes(&goal.theirs).collect();
        changes.retain(|change| !path::is_within(change.path, CHILD_PATCHES));

        let mut paths: Vec<&[u8]> = changes.iter().map(|change| change.path).collect();
        paths.extend(
            unfinished
                .iter()
                .flat_map(FolderWrite::changes)
                .map(|change| change.path),
        );
        let mut actual = self.scan(&paths, &StatCache::default())?;

        let rename_finder = RenameFinder {
            store: self.store,
            repos: self.repos,
            changes: &changes,
            job: self.job,
        };
        // An undo's ancestor lacks the files that the apply left alone, so it cannot tell which of
        // the user's files are new.
        let candidates = if request.undo {
            Vec::new()
        } else {
            let mine = journal::without(&unfinished, &actual.manifest);
            rename_finder.candidates(self.root, &goal.ancestor, &mine)?
        };
        if !candidates.is_empty() {
            paths.extend(candidates.iter().map(Vec::as_slice));
            actual = self.scan(&paths, &actual)?;
        }

        let users_files = actual.manifest.locate(self.root.path(), |_| true);
        let source = [
            &goal.ancestor_blobs as &dyn ChunkSource,
            &users_files,
            self.store,
        ];
        let mut merger = Merger::new(self.policy(goal, request), &source, self.scratch);
        let mut conflicts = ConflictReport::default();

        let mut mine = actual.manifest.clone();
        let mut entangled = Vec::new();
        for write in unfinished.iter().rev() {
            let taken = take_back(write, &mine, goal, &mut merger, &mut conflicts)?;
            mine = taken.folder;
            if !taken.entangled_paths.is_empty() {
                entangled.push(write.limited_to(&taken.entangled_paths));
            }
        }
        // Only the conflicts of the goal's own merge are remembered as reported.
        merger.contested.clear();

        let with_merged = [&merger.merged_files as &dyn ChunkSource, &source];
        let renames = rename_finder.find(&mine, &candidates, &with_merged)?;
        let mut decisions = Vec::new();
        for case in MergeCase::all(&changes, &mine, &renames) {
            self.job.check_cancelled()?;
            decisions.push(merger.decide(case)?);
        }
        let wanted = merger.fit_together(&mut decisions, &mine, &actual.manifest, self.root.path());
        conflicts.add(&decisions, &goal.purpose);

        let unapplied = conflicts
            .open_paths
            .iter()
            .map(|path| (&path[..], goal.ancestor.get(path)));
        Ok(ApplyPlan {
            reached: goal.theirs.with(unapplied),
            conflicts,
            contested: merger.contested,
            files: vec![merger.merged_files, users_files],
            actual,
            mine,
            entangled,
            wanted,
        })
    }

    fn policy<'p>(&'p self, goal: &'p MergeGoal, request: &'p ApplyRequest) -> ConflictPolicy<'p> {
        ConflictPolicy {
            writes_markers: request.markers,
            keep_mine: &request.keep_mine,
            reported: self.reported,
            label: &goal.label,
        }
    }

    /// Reads the paths in the user's folder, and the folders above them.
    fn scan(&self, paths: &[&[u8]], cache: &StatCache) -> Result<StatCache> {
        let paths: BTreeSet<&[u8]> = paths
            .iter()
            .flat_map(|&path| path::ancestors(path).chain([path]))
            .collect();
        let mut listing = Listing::of(self.root, paths.into_iter())?;
        Ok(listing.scan(self.root, cache, None, &|_| self.job.check_cancelled())?)
    }
}

/// The result of taking an unfinished write out of the user's folder.
struct TakenBack {
    folder: Manifest,
    /// The files that still hold it, because of a conflict.
    entangled_paths: Vec<Vec<u8>>,
}

fn take_back(
    write: &FolderWrite,
    folder: &Manifest,
    goal: &MergeGoal,
    merger: &mut Merger<'_>,
    conflicts: &mut ConflictReport,
) -> Result<TakenBack> {
    let mut decisions = Vec::new();
    for case in write.edited_files(folder) {
        decisions.push(merger.decide(case)?);
    }

    let mut entangled_paths = Vec::new();
    if matches!(goal.purpose, MergePurpose::RollBack) {
        conflicts.add(&decisions, &goal.purpose);
    } else {
        // A file that conflicts stays as it is, and the goal's own merge then meets that conflict.
        let conflicting = decisions.extract_if(.., |decision| {
            !matches!(decision.outcome, MergeOutcome::Write(_))
        });
        entangled_paths.extend(conflicting.map(|decision| decision.case.path.to_vec()));
    }
    Ok(TakenBack {
        folder: carried_out(&decisions, &write.revert_unedited(folder)),
        entangled_paths,
    })
}

impl ConflictReport {
    fn add(&mut self, decisions: &[MergeDecision<'_>], purpose: &MergePurpose) {
        let mut declined = Vec::new();
        for MergeDecision { case, outcome } in decisions {
            match outcome {
                MergeOutcome::Leave | MergeOutcome::Write(_) => {}
                MergeOutcome::Marked(_) => self.marked.push(path::show(case.path)),
                MergeOutcome::Settled(_) => {
                    self.settled.push(path::show(case.path));
                    if case.theirs.is_some_and(|item| item.kind.has_content()) {
                        declined.push((case.path, case.theirs));
                    }
                }
                MergeOutcome::Conflict(reason) => {
                    let reason = match purpose {
                        MergePurpose::Apply { .. } => reason.clone(),
                        MergePurpose::Undo(_) | MergePurpose::RollBack => {
                            "it has changed since the apply".into()
                        }
                    };
                    let mut conflict = problem(case.my_path(), &reason.cause);
                    conflict.advice = reason.advice.as_ref().map(Advice::to_proto);
                    self.open.push(conflict);
                    self.open_paths.extend(case.old_path.map(Vec::from));
                    self.open_paths.push(case.path.to_vec());
                }
            }
        }
        self.declined = self.declined.with(declined);
    }
}

impl ApplyPlan {
    /// What is still to be written, by path.
    pub fn writes(&self) -> Vec<PathChange<'_>> {
        self.actual.manifest.changes(&self.wanted).collect()
    }

    /// The whole effect, with what an interrupted run has written already.
    pub fn effect(&self) -> Vec<PathChange<'_>> {
        self.mine.changes(&self.wanted).collect()
    }

    /// Whether the plan does or reports anything that the user might not have seen.
    pub fn has_anything_to_show(&self) -> bool {
        !self.writes().is_empty()
            || !self.conflicts.open.is_empty()
            || !self.conflicts.settled.is_empty()
    }

    /// Fills in what would be written, and the token for all that the response then says.
    pub fn describe(&self, response: &mut ApplyResponse) {
        for change in self
            .writes()
            .into_iter()
            .filter_map(PathChange::without_folders)
        {
            let status = match (change.from, change.to) {
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "modified",
            };
            let path = path::show(change.path);
            response.changed.push(path.clone());
            response.files.push(FileChange {
                path,
                status: status.into(),
                ..FileChange::default()
            });
        }
        response.conflicts.clone_from(&self.conflicts.open);
        response.marked.clone_from(&self.conflicts.marked);
        response.settled.clone_from(&self.conflicts.settled);

        // A conflict is worded differently once it has been reported, which must not change the
        // token.
        let mut plan = response.clone();
        for conflict in &mut plan.conflicts {
            conflict.reason.clear();
            conflict.advice = None;
        }
        let mut shown = plan.encode_to_vec();
        shown.extend(self.actual.manifest.chunk_list());
        shown.extend(self.wanted.chunk_list());
        response.token = short_hash(&shown);
    }
}
