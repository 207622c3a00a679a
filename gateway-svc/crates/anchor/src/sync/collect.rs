//! Collecting a box's work: stage it, take its commits, decide what becomes of it, and record that.

use gateway_store::workspaces::WorkspaceUpdate;
use gateway_support::failpoint;
use outrigger_protocol::workspace::{Known, RepositoryReport, ScanRequest, ScanResponse};
use outrigger_workspace::{
    git::{RepoState, lfs},
    path,
    server::MAX_SIDE_REFS,
};

use super::{
    decide::{Adoption, BoxHistory, BoxWorkFacts, CollectDecision, Uncollected, decide},
    link::{BoxSync, TransferAttempt, retry_while_files_change},
    quarantine::{Quarantine, RepoIntake},
    stage::{StagedWork, stage},
};
use crate::{
    CheckpointOutcome, CheckpointReason, CheckpointStamp, Result,
    checkpoint::{self, Adopter, Retention},
    error::brief,
    git::{ObjectId, Repo, side_refs},
    open::OpenAnchor,
    store::{Version, archive_refused},
    tree::ScanResult,
};

/// Takes one checkpoint of a box.
pub struct WorkCollector<'a> {
    sync: BoxSync<'a>,
    stamp: CheckpointStamp,
    /// The numbers of the repositories whose side refs are left out, since their pack was refused.
    head_only_repos: Vec<usize>,
}

/// A box's work, once all of it that can be taken is in the anchor's store and repositories.
struct ReceivedWork {
    version: Version,
    uncollected: Uncollected,
    dropped_side_refs: Vec<DroppedSideRef>,
}

/// A side ref that came from the box, and that the box has since merged or deleted.
struct DroppedSideRef {
    repo_number: usize,
    id: ObjectId,
}

impl<'a> WorkCollector<'a> {
    pub fn new(sync: BoxSync<'a>, stamp: CheckpointStamp) -> Self {
        Self {
            sync,
            stamp,
            head_only_repos: Vec::new(),
        }
    }

    pub fn collect(mut self) -> Result<CheckpointOutcome> {
        self.sync.anchor.tree.is_work_on_box = true;
        // Each further round leaves out the side refs of one more repository, so the loop ends.
        loop {
            let repo_states = self.sync.anchor.repos.read_states()?;
            let staged = self.stage(&repo_states)?;
            if let Some(received) = self.receive(&staged, &repo_states)? {
                return self.record(staged, &received, repo_states);
            }
        }
    }

    fn stage(&mut self, repo_states: &[RepoState]) -> Result<StagedWork> {
        let repos = self.sync.anchor.repos.iter().zip(repo_states);
        let request = ScanRequest {
            known: repos
                .map(|(repo, state)| self.known_objects(repo, state))
                .collect(),
            leaving: self.stamp.reason == CheckpointReason::Move,
            secrets: self.sync.remote.secrets.clone(),
            ..self.sync.scan_request()
        };
        let anchor = &mut **self.sync.anchor;
        Retention::new(&mut anchor.store, self.sync.job).make_room(&mut anchor.notices)?;

        let staged = retry_while_files_change(|attempt| {
            let request = ScanRequest {
                hold: attempt == TransferAttempt::Repeat,
                ..request.clone()
            };
            stage(&mut self.sync, request, repo_states)
        })?;
        failpoint!("workspace.staged");
        Ok(staged)
    }

    /// What the box need not send for a repository.
    fn known_objects(&self, repo: &Repo, state: &RepoState) -> Known {
        let store = &self.sync.anchor.store;
        let base = &store.base().repos[repo.number];
        let baseline = &store.baseline().repos[repo.number];
        let tips = state.refs.iter().map(|found| &found.id);
        let mut commits: Vec<String> = base
            .commits()
            .chain(baseline.commits())
            .chain(tips)
            .map(ObjectId::to_string)
            .collect();
        commits.sort();
        commits.dedup();

        Known {
            commits,
            index: baseline.index.table().chunk_list().clone(),
            lfs: lfs::objects(&repo.files.dir),
            only_head: self.head_only_repos.contains(&repo.number),
        }
    }

    /// Archives the refused files, and takes each repository's objects. Gives `None` if the box
    /// must be asked again, for a pack without side refs.
    fn receive(
        &mut self,
        staged: &StagedWork,
        repo_states: &[RepoState],
    ) -> Result<Option<ReceivedWork>> {
        let StagedWork {
            report, admitted, ..
        } = staged;
        let job = self.sync.job;
        let is_lineage_current = report.lineage == self.sync.lineage();
        let OpenAnchor {
            store,
            repos,
            notices,
            ..
        } = &mut **self.sync.anchor;

        let archived = archive_refused(store, &admitted.within_limits, &admitted.refused, job)?;
        notices.extend(archived.notice);
        let mut received = ReceivedWork {
            version: Version {
                manifest: admitted.manifest.clone(),
                repos: store.baseline().repos.clone(),
            },
            uncollected: Uncollected {
                oversized: list_oversized(staged),
                unreadable: staged.unreadable.clone(),
                with_secrets: staged.with_secrets.clone(),
                repo_problems: Vec::new(),
                has_unarchived: !archived.is_complete,
            },
            dropped_side_refs: Vec::new(),
        };

        for (repo, on_box) in repos.iter().zip(&report.repositories) {
            if !on_box.problem.is_empty() {
                received
                    .uncollected
                    .repo_problems
                    .push(brief(&on_box.problem));
                continue;
            }
            let state = &repo_states[repo.number];
            let has_side_refs = !self.head_only_repos.contains(&repo.number);

            let mut quarantine = Quarantine::new(store, repo, notices, job);
            if !quarantine.archive_bundles(&on_box.bundles)? {
                received.uncollected.has_unarchived = true;
            }
            let new_tips = side_refs::new_tips(repo, state, &on_box.tips)?;
            match quarantine.take(on_box, &new_tips)? {
                RepoIntake::Taken(taken) => received.version.repos[repo.number] = taken,
                RepoIntake::Unchanged => {}
                // The fault may be in a side ref, which came in the same pack as the head.
                RepoIntake::Refused if has_side_refs && !on_box.tips.is_empty() => {
                    self.head_only_repos.push(repo.number);
                    return Ok(None);
                }
                RepoIntake::Refused => continue,
            }
            if is_lineage_current && has_side_refs {
                received
                    .dropped_side_refs
                    .extend(dropped_side_refs(repo, state, on_box));
            }
        }
        Ok(Some(received))
    }

    /// Stores the box's version as a checkpoint, and adopts it if that is the decision.
    fn record(
        &mut self,
        staged: StagedWork,
        received: &ReceivedWork,
        repo_states: Vec<RepoState>,
    ) -> Result<CheckpointOutcome> {
        let job = self.sync.job;
        let report = staged.report;
        let record = self.sync.anchor.store.put_version(&received.version)?;
        let mut state = self.sync.anchor.store.state().clone();

        let decision = if record == state.baseline {
            decide(None, &received.uncollected)
        } else {
            let anchor = &mut **self.sync.anchor;
            let scan = match staged.anchor_scan {
                Some(scan) => scan,
                None => anchor
                    .tree
                    .scan_if_changed(&anchor.store, repo_states, job)?,
            };
            let scan = anchor.take_scan(scan);
            let decision = self.decide(&scan, received, &report)?;
            self.keep_commits(&decision.adoption, &scan.version, &received.version)?;
            if decision.adoption == Adoption::Adopt {
                state.checked_at = scan.started_at;
            }
            decision
        };

        let anchor = &mut **self.sync.anchor;
        let mut update = WorkspaceUpdate::default();
        state.add_checkpoint(record.clone(), self.stamp, &mut update);
        for id in decision.adoption.record(&mut state, record, &report.boot) {
            anchor.notices.push(format!(
                "A side of an earlier divergence, never resolved, is kept as checkpoint {id}"
            ));
        }
        // A caller that has gone may have fenced the box, whose work must then not be recorded.
        job.check_cancelled()?;
        anchor
            .store
            .commit("workspace.checkpoint", state, update, job)?;

        Adopter::new(anchor, job).adopt(&received.version)?;
        if anchor.store.state().divergence.is_none() {
            for dropped in &received.dropped_side_refs {
                side_refs::retire(&anchor.repos[dropped.repo_number], &dropped.id)?;
            }
        }
        Ok(CheckpointOutcome {
            uncollected_files: decision.hold,
            left_ignored: report.has_ignored,
            ..checkpoint::conclude(anchor, job)?
        })
    }

    /// Gathers the facts about a version that differs from the baseline, and decides on them.
    fn decide(
        &self,
        anchor_scan: &ScanResult,
        received: &ReceivedWork,
        report: &ScanResponse,
    ) -> Result<CollectDecision> {
        let store = &self.sync.anchor.store;
        let state = store.state();
        let stat_cache = self.sync.anchor.tree.stat_cache();
        let facts = BoxWorkFacts {
            baseline: &store.baseline().manifest,
            anchor: &anchor_scan.version.manifest,
            on_box: &received.version.manifest,
            predates_last_check: &|path| {
                let cached = stat_cache.get(path);
                cached.is_some_and(|(_, stamp)| stamp.is_older_than(state.checked_at))
            },
            has_anchor_git_changed: anchor_scan.version.record().repositories
                != state.baseline.repositories,
            is_lineage_current: report.lineage == self.sync.lineage(),
            has_box_restarted: !report.boot.is_empty() && !state.knows_box_boot(&report.boot),
            history: self.history_of(&received.version)?,
        };
        Ok(decide(Some(&facts), &received.uncollected))
    }

    fn history_of(&self, on_box: &Version) -> Result<BoxHistory> {
        let store = &self.sync.anchor.store;
        // Every history continues an unborn branch.
        let (Some(repo), Some(base)) = (self.sync.anchor.repos.top(), store.base().head()) else {
            return Ok(BoxHistory::Continues);
        };

        let head = on_box.head();
        if repo.is_ancestor(store.baseline().head().as_ref(), head.as_ref())?
            || repo.is_ancestor(Some(&base), head.as_ref())?
        {
            Ok(BoxHistory::Continues)
        } else {
            Ok(BoxHistory::Unrelated { base })
        }
    }

    /// Puts under refs the commits of whichever side the repositories will not stand at.
    fn keep_commits(&self, adoption: &Adoption, now: &Version, on_box: &Version) -> Result<()> {
        let repos = &self.sync.anchor.repos;
        let baseline = self.sync.anchor.store.baseline();
        match adoption {
            Adoption::Unchanged => Ok(()),
            Adoption::Adopt => repos.keep_replaced_tips(&baseline.repos, &now.repos, &on_box.repos),
            Adoption::Diverge(_) => repos.keep_unadopted_heads(&now.repos, &on_box.repos),
        }
    }
}

/// Names the paths that are over a limit: on their size, or on the number of files.
fn list_oversized(staged: &StagedWork) -> Option<String> {
    let mut paths: Vec<&[u8]> = staged
        .admitted
        .oversized
        .iter()
        .map(Vec::as_slice)
        .collect();
    if !staged.report.overflow.is_empty() {
        paths.push(&staged.report.overflow);
    }
    path::show_list(paths)
}

/// The side refs that the box no longer names. That means something only if the box was sent them
/// all and names all that it has, so neither list may have been cut short.
fn dropped_side_refs(
    repo: &Repo,
    state: &RepoState,
    on_box: &RepositoryReport,
) -> Vec<DroppedSideRef> {
    let sent = side_refs::from_boxes(state);
    if on_box.state.is_none() || sent.len() >= MAX_SIDE_REFS || on_box.tips.len() >= MAX_SIDE_REFS {
        return Vec::new();
    }
    sent.into_iter()
        .filter(|id| on_box.tips.iter().all(|tip| tip != id.as_str()))
        .map(|id| DroppedSideRef {
            repo_number: repo.number,
            id,
        })
        .collect()
}
