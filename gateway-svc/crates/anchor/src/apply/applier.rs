//! One apply or undo, from the request to the response.

use outrigger_protocol::control::{ApplyRequest, ApplyResponse};
use outrigger_workspace::TreeRoot;

use super::{
    flag::Flagger,
    goal::{MergeGoal, MergePurpose},
    lock::FolderLock,
    plan::{ApplyPlan, Planner},
    settle::Contested,
    write::PlanWriter,
};
use crate::{
    Result,
    git::Repos,
    job::AnchorJob,
    notices::PendingNotices,
    open::OpenAnchor,
    project::{self, ProjectFinder, UserCheckout},
    store::AnchorStore,
};

/// How many contested places are remembered. Others can be settled only with markers or
/// `keep_mine`.
const MAX_CONTESTED: usize = 2000;

/// Runs one request. It writes to the user's folder only if the request allows all of the plan.
pub struct Applier<'a> {
    store: &'a mut AnchorStore,
    repos: &'a Repos,
    notices: &'a mut PendingNotices,
    request: &'a ApplyRequest,
    job: &'a AnchorJob,
}

impl<'a> Applier<'a> {
    pub fn new(anchor: &'a mut OpenAnchor, request: &'a ApplyRequest, job: &'a AnchorJob) -> Self {
        Self {
            store: &mut anchor.store,
            repos: &anchor.repos,
            notices: &mut anchor.notices,
            request,
            job,
        }
    }

    pub fn run(mut self) -> Result<ApplyResponse> {
        let request = self.request;
        let checkout = ProjectFinder::new(self.store).find(&request.dir)?;
        let _lock = FolderLock::take(
            &checkout.root,
            self.store.home.workspaces_folder(),
            self.job,
        )?;
        let root = TreeRoot::open(&checkout.root)?;
        let scratch = self.store.home.scratch()?;

        // The plan must not count what went to another folder as applied here, even in a dry run.
        if checkout.is_back_at_original() {
            project::remember_move(&checkout, self.store, self.repos, self.notices, self.job)?;
        }

        if !request.undo {
            self.note_folder(&checkout)?;
        }

        let goal = if request.undo {
            MergeGoal::for_undo(self.store, request)?
        } else {
            MergeGoal::for_apply(
                self.store,
                self.repos,
                &checkout,
                request,
                scratch.path(),
                self.job,
            )?
        };
        // Lines that a switch of branch or a stash has changed are no answer to a conflict. Nor do
        // the conflicts of applies settle anything in an undo.
        let checked_out = self
            .repos
            .top()
            .and_then(|top| checkout.checked_out(top))
            .unwrap_or_default();
        let mut reported = Contested::new();
        if !request.undo && self.store.state().reported_on == checked_out {
            reported.clone_from(&self.store.state().reported_conflicts);
        }
        let planner = Planner {
            reported: &reported,
            store: self.store,
            repos: self.repos,
            root: &root,
            scratch: scratch.path(),
            job: self.job,
        };
        let plan = planner.plan(&goal, request)?;
        let mut response = self.describe(&goal, &plan, &checkout, &root)?;
        if !request.undo {
            self.remember_reported(&plan.contested, &reported, checked_out)?;
        }

        let has_other_token = !request.token.is_empty() && request.token != response.token;
        response.stale = has_other_token && plan.has_anything_to_show();
        if request.dry_run || response.stale {
            return Ok(response);
        }
        project::remember_move(&checkout, self.store, self.repos, self.notices, self.job)?;

        let is_blocked = !response.conflicts.is_empty() && !request.markers;
        let lacks_consent = !response.flagged.is_empty() && !request.allow_flagged;
        if !is_blocked && !lacks_consent {
            let writer = PlanWriter {
                store: self.store,
                root: &root,
                goal: &goal,
                plan: &plan,
                job: self.job,
            };
            writer.carry_out(&mut response)?;
        }
        Ok(response)
    }

    /// Records which folder is applied to. One that has replaced an earlier folder is merged from
    /// the session's start, which leaves alone whatever it has already.
    fn note_folder(&mut self, checkout: &UserCheckout) -> Result<()> {
        let finder = ProjectFinder::new(self.store);
        let id = finder.id_of(checkout);
        let is_replaced = finder.is_replaced(checkout);
        let base = self.store.spec.base.manifest.clone();
        self.store.update("workspace.folder", self.job, |state| {
            state.applied_to = id;
            if is_replaced {
                state.applied_manifest = base;
                state.merged_commit.clear();
            }
        })
    }

    fn describe(
        &self,
        goal: &MergeGoal,
        plan: &ApplyPlan,
        checkout: &UserCheckout,
        root: &TreeRoot,
    ) -> Result<ApplyResponse> {
        let state = self.store.state();
        let mut response = ApplyResponse {
            checkpoint: goal.checkpoint,
            dir: checkout.root.display().to_string(),
            resumed: !state.unfinished_writes.is_empty(),
            ..ApplyResponse::default()
        };
        // An undo brings back only the user's own files, so it flags nothing.
        match &goal.purpose {
            MergePurpose::Apply { .. } => {
                let flagger = Flagger {
                    root,
                    result: &goal.theirs,
                    source: self.store,
                };
                response.flagged = flagger.flag(&plan.writes(), checkout, self.repos)?;
            }
            MergePurpose::Undo(apply) => response.apply_id = apply.id,
            MergePurpose::RollBack => response.apply_id = state.apply_count + 1,
        }
        plan.describe(&mut response);
        Ok(response)
    }

    /// Remembers what the user had in each contested place when they were first told of it.
    fn remember_reported(
        &mut self,
        contested: &Contested,
        earlier: &Contested,
        checked_out: String,
    ) -> Result<()> {
        self.store.update("workspace.conflicts", self.job, |state| {
            state.reported_conflicts.clear();
            for (id, now) in contested.iter().take(MAX_CONTESTED) {
                let first_reported = earlier.get(id).unwrap_or(now);
                state.reported_conflicts.insert(*id, first_reported.clone());
            }
            if !contested.is_empty() {
                state.reported_on = checked_out;
            }
        })
    }
}
