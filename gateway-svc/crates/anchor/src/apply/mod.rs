//! Bringing the session's work into the user's folder, and taking it out again. The index and HEAD are left alone.
//!
//! Both are a three-way merge of working files, and one transaction on the folder: lock it, plan, keep what will be
//! lost, record the step, write, and record that it is done.

mod ancestor;
mod case;
mod flag;
mod journal;
mod kept;
mod lock;
mod merge;
mod plan;
mod renames;
mod settle;

use std::{
    fs,
    path::{Path, PathBuf},
};

use outrigger_protocol::control::{ApplyRequest, ApplyResponse, PathProblem};
use outrigger_workspace::{
    Change, Manifest, Root, Source,
    path::{self, native},
    piece::Located,
    write::{Surprise, Writer, temporary_name},
};

use self::{
    kept::Copies,
    lock::FolderLock,
    plan::{Plan, problem},
    settle::Contested,
};
use super::{
    Error, Result,
    job::Job,
    project::Project,
    record::{Applied, Ledger},
    work::Work,
};
use gateway_store::workspaces::Update;
use gateway_support::failpoint;

/// How many applies can be undone, one after another.
const MAX_UNDO: usize = 10;
/// Interrupted runs in a row that are remembered.
const MAX_UNFINISHED: usize = 16;
/// Contested places that are remembered. Others can be settled only with markers or `keep_mine`.
const MAX_CONTESTED: usize = 2000;

/// What is merged into the user's folder.
struct Goal {
    base: Manifest,
    theirs: Manifest,
    /// Content of `base` that only git has.
    blobs: Located,
    /// Names `theirs` in conflict markers.
    label: String,
    checkpoint: u64,
    purpose: Purpose,
}

enum Purpose {
    /// `merged` is the newest of the session's commits that the user has merged, if any.
    Apply {
        merged: String,
    },
    Undo(Applied),
    /// Takes back only what an interrupted run has written.
    RollBack,
}

impl Work {
    pub fn apply(&mut self, request: &ApplyRequest, job: &Job) -> Result<ApplyResponse> {
        let project = self.project(&request.dir)?;
        let _lock = FolderLock::take(&project.root, self.workspaces_folder(), job)?;
        let root = Root::open(&project.root)?;
        let scratch = self.place.scratch()?;
        let goal = if request.undo {
            self.undo_goal(request)?
        } else {
            self.apply_goal(request, &project, scratch.path(), job)?
        };
        let plan = self.plan(&goal, request, &root, scratch.path(), job)?;
        let mut response = self.describe_plan(&goal, &plan, &project, &root)?;
        if !request.undo {
            self.note_conflicts(&plan.contested, job)?;
        }

        let has_effect =
            !plan.writes().is_empty() || !plan.conflicts.is_empty() || !plan.settled.is_empty();
        response.stale = has_effect && !request.token.is_empty() && request.token != response.token;
        let is_blocked = !response.conflicts.is_empty() && !request.markers;
        let lacks_consent = !response.flagged.is_empty() && !request.allow_flagged;
        if request.dry_run || response.stale {
            return Ok(response);
        }
        self.remember_project(&project, job)?;
        if !is_blocked && !lacks_consent {
            self.carry_out(&goal, &plan, &root, &mut response, job)?;
        }
        Ok(response)
    }

    fn apply_goal(
        &self,
        request: &ApplyRequest,
        project: &Project,
        scratch: &Path,
        job: &Job,
    ) -> Result<Goal> {
        let reviewed = self.reviewed(request.checkpoint, job)?;
        let merged = self
            .merged_by_user(project, &reviewed.version)
            .unwrap_or_default();
        let mut blobs = Located::default();
        Ok(Goal {
            base: self.ancestor(
                &reviewed.version,
                request.from_start,
                &merged,
                scratch,
                &mut blobs,
            )?,
            theirs: reviewed.version.manifest,
            blobs,
            label: format!("session {}", self.setup.name),
            checkpoint: reviewed.checkpoint,
            purpose: Purpose::Apply { merged },
        })
    }

    fn undo_goal(&self, request: &ApplyRequest) -> Result<Goal> {
        if request.from_start || request.checkpoint != 0 {
            return Err(Error::CannotUndo(
                "an undo takes no checkpoint, and does not merge from the start".into(),
            ));
        }
        let mut goal = Goal {
            base: Manifest::default(),
            theirs: Manifest::default(),
            blobs: Located::default(),
            label: "before the apply".into(),
            checkpoint: 0,
            purpose: Purpose::RollBack,
        };
        let ledger = &self.ledger;
        let latest = ledger.applies.last();
        let is_repeat = request.apply_id > latest.map_or(0, |applied| applied.id);
        if is_repeat || ledger.has_unfinished_apply() {
            return Ok(goal);
        }
        let latest = latest.ok_or_else(|| {
            Error::CannotUndo(format!(
                "no apply of this session is left to undo; only the last {MAX_UNDO} are kept"
            ))
        })?;
        if ![0, latest.id].contains(&request.apply_id) {
            return Err(Error::CannotUndo(
                "the session has been applied again since; ask again".into(),
            ));
        }
        let step = self.load_step(&latest.step)?;
        goal.base = step.after;
        goal.theirs = step.before;
        goal.checkpoint = latest.checkpoint;
        goal.purpose = Purpose::Undo(latest.clone());
        Ok(goal)
    }

    fn describe_plan(
        &self,
        goal: &Goal,
        plan: &Plan,
        project: &Project,
        root: &Root,
    ) -> Result<ApplyResponse> {
        let mut response = ApplyResponse {
            checkpoint: goal.checkpoint,
            dir: project.root.display().to_string(),
            resumed: !self.ledger.unfinished.is_empty(),
            ..ApplyResponse::default()
        };
        match &goal.purpose {
            Purpose::Apply { .. } => {
                response.flagged = self.flag(project, root, &plan.writes(), &goal.theirs)?
            }
            // An undo brings back only the user's own files.
            Purpose::Undo(applied) => response.apply_id = applied.id,
            Purpose::RollBack => response.apply_id = self.ledger.apply_count + 1,
        }
        plan.describe(&mut response);
        Ok(response)
    }

    /// Remembers what the user had in each contested place when they were first told of it.
    fn note_conflicts(&mut self, contested: &Contested, job: &Job) -> Result<()> {
        let first_reported = |(theirs, mine): (&u64, &u64)| {
            (*theirs, *self.ledger.contested.get(theirs).unwrap_or(mine))
        };
        let contested = contested
            .iter()
            .take(MAX_CONTESTED)
            .map(first_reported)
            .collect();
        self.commit(
            "workspace.conflicts",
            Ledger {
                contested,
                ..self.ledger.clone()
            },
            Update::default(),
            job,
        )
    }

    fn carry_out(
        &mut self,
        goal: &Goal,
        plan: &Plan,
        root: &Root,
        response: &mut ApplyResponse,
        job: &Job,
    ) -> Result<()> {
        let writes = plan.writes();
        let effect = plan.effect();
        let source = [&goal.blobs as &dyn Source, &plan.files, &*self];
        let step = self.store_step(&writes, &source)?;
        let whole_step = self.store_step(&effect, &source)?;
        let reached = match goal.purpose {
            Purpose::Apply { .. } if !plan.conflicts.is_empty() => {
                self.store_manifest(&plan.reached, &source)?
            }
            _ => plan.reached.content().clone(),
        };
        let copies = Copies {
            replaced: effect
                .iter()
                .filter_map(|change| Some((change.path, change.of_files()?.from?)))
                .collect(),
            declined: plan.declined.items().collect(),
        };
        let kept = copies.keep(&self.kept_folder(), &self.setup.name, root.path(), &source)?;
        response.kept = kept
            .map(|folder| folder.display().to_string())
            .unwrap_or_default();

        self.remove_partial_files(root)?;
        if !writes.is_empty() {
            let mut ledger = self.ledger.clone();
            if ledger.unfinished.is_empty() || !matches!(goal.purpose, Purpose::RollBack) {
                ledger.was_undoing = matches!(goal.purpose, Purpose::Undo(_));
            }
            if ledger.unfinished.last() != Some(&step) {
                push_bounded(&mut ledger.unfinished, step, MAX_UNFINISHED);
            }
            self.commit("workspace.apply.begin", ledger, Update::default(), job)?;
            response.failed = self.write_to_project(root, plan, &writes)?;
            if let Purpose::Undo(applied) = &goal.purpose {
                let recreated = writes
                    .iter()
                    .filter(|change| change.from.is_none())
                    .map(|change| change.path);
                kept::copy_permissions(
                    &Path::new(&applied.kept).join(kept::REPLACED),
                    root.path(),
                    recreated,
                );
            }
            if !response.failed.is_empty() {
                return Ok(());
            }
        }

        let mut ledger = Ledger {
            unfinished: Vec::new(),
            was_undoing: false,
            ..self.ledger.clone()
        };
        match &goal.purpose {
            Purpose::Apply { merged } => {
                if !effect.is_empty() || !plan.settled.is_empty() {
                    ledger.apply_count += 1;
                    response.apply_id = ledger.apply_count;
                    let applied = Applied {
                        id: ledger.apply_count,
                        checkpoint: goal.checkpoint,
                        step: whole_step,
                        applied_before: ledger.applied.clone(),
                        merged_before: ledger.merged.clone(),
                        kept: response.kept.clone(),
                    };
                    push_bounded(&mut ledger.applies, applied, MAX_UNDO);
                }
                ledger.applied = reached;
                ledger.merged.clone_from(merged);
                ledger.contested.clear();
            }
            Purpose::Undo(applied) => {
                ledger.applies.pop();
                ledger.applied = applied.applied_before.clone();
                ledger.merged.clone_from(&applied.merged_before);
            }
            Purpose::RollBack => {}
        }
        self.commit("workspace.apply", ledger, Update::default(), job)?;
        response.applied = true;
        Ok(())
    }

    /// Gives the paths that could not be written.
    fn write_to_project(
        &self,
        root: &Root,
        plan: &Plan,
        writes: &[Change<'_>],
    ) -> Result<Vec<PathProblem>> {
        let halfway = |_| {
            failpoint!("apply.writing");
            Ok(())
        };
        let writer = Writer {
            root,
            seen: &plan.actual,
            source: self,
            surprise: Surprise::Refuse,
            tick: &halfway,
        };
        let written = writer.write(writes)?;
        failpoint!("apply.written");
        Ok(written
            .failed
            .iter()
            .map(|(path, why)| problem(path, why))
            .collect())
    }

    /// Removes the half-written files that a crash has left.
    fn remove_partial_files(&self, root: &Root) -> Result<()> {
        for step in &self.ledger.unfinished {
            for (path, _) in self.manifest(&step.after)?.items() {
                let (folder, name) = path::split(path);
                if root.has_folder(folder) {
                    fs::remove_file(
                        root.path()
                            .join(native(&path::join(folder, &temporary_name(name)))),
                    )
                    .ok();
                }
            }
        }
        Ok(())
    }

    fn workspaces_folder(&self) -> &Path {
        self.place.folder.parent().unwrap_or(&self.place.folder)
    }

    fn kept_folder(&self) -> PathBuf {
        self.workspaces_folder().with_file_name("kept")
    }
}

/// Adds an item, and drops the oldest beyond the limit.
fn push_bounded<T>(items: &mut Vec<T>, item: T, limit: usize) {
    items.push(item);
    items.drain(..items.len().saturating_sub(limit));
}
