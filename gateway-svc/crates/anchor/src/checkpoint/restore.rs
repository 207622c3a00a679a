//! Going back to a checkpoint, and ending a divergence.
//!
//! A restore during a divergence changes neither side: both stay in their checkpoints until the
//! user resolves it.

use gateway_domain::advice::Remedy;
use gateway_store::workspaces::WorkspaceUpdate;
use outrigger_protocol::control;
use outrigger_workspace::{ChunkSource, git::RepoState, stat_cache};

use super::{adopt::Adopter, local::checkpoint_tree};
use crate::{
    CheckpointReason, CheckpointStamp, DivergenceSide, Error, Result,
    git::Repo,
    job::AnchorJob,
    open::OpenAnchor,
    store::{
        Version,
        record::{AnchorState, VersionRecord},
    },
};

/// Replaces the tree with a checkpoint, after taking a checkpoint of what it holds.
pub struct Restorer<'a> {
    anchor: &'a mut OpenAnchor,
    job: &'a AnchorJob,
}

impl<'a> Restorer<'a> {
    pub fn new(anchor: &'a mut OpenAnchor, job: &'a AnchorJob) -> Self {
        Self { anchor, job }
    }

    /// Restores the checkpoint with this id, and gives the checkpoint that records the result.
    pub fn restore(&mut self, id: u64, stamp: CheckpointStamp) -> Result<control::Checkpoint> {
        let wanted = self.version_of(id)?;
        let before_restore = CheckpointStamp {
            reason: CheckpointReason::BeforeRestore,
            keep: usize::MAX,
            ..stamp
        };
        let now = checkpoint_tree(self.anchor, before_restore, self.job)?;

        let mut state = self.anchor.store.state().clone();
        let mut update = WorkspaceUpdate::default();
        let present = state.latest_checkpoint.id;
        state.leave_behind(present);
        if now.record() != wanted && self.may_be_only_copy(&now) {
            update.pin.push(present);
        }
        if let Some(divergence) = &mut state.divergence {
            let anchor_side = divergence.anchor_checkpoint.unwrap_or(present);
            let returns_to_anchor_side = self.version_of(anchor_side)? == wanted;
            divergence.anchor_checkpoint = if returns_to_anchor_side {
                None
            } else {
                Some(anchor_side)
            };
            divergence.is_overtaken = true;
            update.pin.extend([divergence.box_checkpoint, anchor_side]);
        }

        // However few checkpoints are kept, the one from just before the restore stays.
        let stamp = CheckpointStamp {
            reason: CheckpointReason::Restore,
            keep: stamp.keep.max(2),
            ..stamp
        };
        let target = self.prepare(&wanted, &now)?;
        self.record_and_adopt(&target, stamp, state, update)?;
        Ok(self.anchor.store.state().latest_checkpoint.view())
    }

    /// Takes one side of the divergence, and pins the other.
    pub fn resolve(
        &mut self,
        take: DivergenceSide,
        stamp: CheckpointStamp,
    ) -> Result<control::ResolveResponse> {
        let divergence = self.anchor.store.state().divergence.clone();
        let divergence = divergence.ok_or(Error::NotDiverged)?;
        let reason = match divergence.anchor_checkpoint {
            Some(_) => CheckpointReason::BeforeEdit,
            None => CheckpointReason::AnchorSide,
        };
        let now = checkpoint_tree(self.anchor, CheckpointStamp { reason, ..stamp }, self.job)?;

        let present = self.anchor.store.state().latest_checkpoint.id;
        let anchor_side = divergence.anchor_checkpoint.unwrap_or(present);
        let (taken, declined) = match take {
            DivergenceSide::Box => (divergence.box_checkpoint, anchor_side),
            DivergenceSide::Anchor => (anchor_side, divergence.box_checkpoint),
        };
        let wanted = self.version_of(taken)?;

        let mut kept = Self::describe_declined(take, declined);
        let mut update = WorkspaceUpdate::default();
        update.pin.push(declined);
        let is_on_a_side = now.record() == wanted || now.record() == self.version_of(declined)?;
        if !is_on_a_side {
            kept += &format!(
                " (and what the workspace has held since the restore as checkpoint {present})"
            );
            update.pin.push(present);
        }

        let mut state = self.anchor.store.state().clone();
        state.divergence = None;
        for id in &update.pin {
            state.leave_behind(*id);
        }
        let stamp = CheckpointStamp {
            reason: CheckpointReason::Resolve,
            ..stamp
        };
        let target = self.prepare(&wanted, &now)?;
        self.record_and_adopt(&target, stamp, state, update)?;

        let way_back = Remedy::Restore
            .on(&self.anchor.store.spec.name)
            .with_argument(declined);
        Ok(control::ResolveResponse {
            kept,
            advice: Some(way_back.to_proto()),
        })
    }

    /// Whether a version has any file or commit of the session's. Having been applied is not enough,
    /// since the apply may be undone later.
    fn may_be_only_copy(&self, version: &Version) -> bool {
        let store = &self.anchor.store;
        let mut repos = version.repos.iter().zip(&store.base().repos);
        *version.manifest.chunk_list() != store.spec.base.manifest
            || repos.any(|(now, base)| now.head != base.head)
    }

    fn describe_declined(taken: DivergenceSide, declined: u64) -> String {
        let whose = match taken {
            DivergenceSide::Box => "anchor",
            DivergenceSide::Anchor => "box",
        };
        format!("The {whose}'s side is kept as checkpoint {declined}")
    }

    /// Loads the wanted version, and makes sure that the tree can go there from `now` without
    /// losing a commit.
    ///
    /// Someone may have removed objects from a repository. Git could not send such a version to a
    /// box, so then only the files go back.
    fn prepare(&mut self, wanted: &VersionRecord, now: &Version) -> Result<Version> {
        let store = &self.anchor.store;
        let mut target = store.load_version(wanted)?;

        // Once a version is recorded its adoption must finish, so damage has to be found before.
        for change in now.manifest.changes(&target.manifest) {
            for chunk in change.chunks().ids() {
                store.read(&chunk)?;
            }
        }

        for (repo, wanted) in self.anchor.repos.iter().zip(&mut target.repos) {
            let present = &now.repos[repo.number];
            if wanted.to_proto() != present.to_proto() && !self.has_objects(repo, wanted)? {
                *wanted = present.clone();
                self.anchor.notices.push(
                    "Only the checkpoint's files were restored, because git objects of its commit \
                     or its index were removed from the anchor",
                );
            }
        }

        let baseline = &store.baseline().repos;
        self.anchor
            .repos
            .keep_replaced_tips(baseline, &now.repos, &target.repos)?;
        Ok(target)
    }

    fn has_objects(&self, repo: &Repo, wanted: &RepoState) -> Result<bool> {
        let known = &self.anchor.store.baseline().repos[repo.number].index;
        Ok(repo.has_commits(&wanted.commit_ids())?
            && repo.has_staged_files(&wanted.index, known)?)
    }

    /// Records the target, in one transaction with the caller's changes, and adopts it.
    fn record_and_adopt(
        &mut self,
        target: &Version,
        stamp: CheckpointStamp,
        mut state: AnchorState,
        mut update: WorkspaceUpdate,
    ) -> Result<()> {
        state.add_checkpoint(target.record(), stamp, &mut update);
        state.adopting = Some(target.record());
        state.checked_at = stat_cache::now();
        state.baseline_revision += 1;
        self.anchor
            .store
            .commit("workspace.checkpoint", state, update, self.job)?;

        Adopter::new(self.anchor, self.job).adopt_and_export(target)
    }

    fn version_of(&self, id: u64) -> Result<VersionRecord> {
        let checkpoints = self.anchor.store.checkpoints(self.job)?;
        let checkpoint = checkpoints
            .into_iter()
            .find(|checkpoint| checkpoint.id == id);
        Ok(checkpoint.ok_or(Error::NoCheckpoint(id))?.version)
    }
}
