//! Taking the tree as it stands for the baseline, and finishing any checkpoint.

use gateway_domain::{Epoch, entry::EntryId};
use gateway_store::workspaces::WorkspaceUpdate;

use super::retention::Retention;
use crate::{
    CheckpointOutcome, CheckpointReason, CheckpointStamp, Result,
    git::Repos,
    job::AnchorJob,
    open::OpenAnchor,
    project,
    store::{AnchorStore, Version, record::AnchorState},
};

/// Scans the tree, and stores it as the baseline and as a checkpoint. Gives the version.
pub fn checkpoint_tree(
    anchor: &mut OpenAnchor,
    stamp: CheckpointStamp,
    job: &AnchorJob,
) -> Result<Version> {
    let version = anchor.scan(job)?.version;
    accept(
        &mut anchor.store,
        &anchor.repos,
        &version,
        job,
        |state, update| {
            state.add_checkpoint(state.baseline.clone(), stamp, update);
        },
    )?;
    Ok(version)
}

/// Makes a scanned version the baseline, because a box is about to get it.
pub fn accept_for_sending(
    anchor: &mut OpenAnchor,
    version: &Version,
    job: &AnchorJob,
) -> Result<()> {
    accept(
        &mut anchor.store,
        &anchor.repos,
        version,
        job,
        overtake_divergence,
    )
}

/// Does what follows every stored checkpoint: exports the branch, frees old content, and gathers
/// the result.
pub fn conclude(anchor: &mut OpenAnchor, job: &AnchorJob) -> Result<CheckpointOutcome> {
    let OpenAnchor {
        store,
        repos,
        notices,
        ..
    } = anchor;
    project::export_branches(store, repos, notices, job)?;
    Retention::new(store, job).tidy(repos);

    let divergence = store.state().divergence.as_ref();
    Ok(CheckpointOutcome {
        diverged: divergence.map(|divergence| divergence.describe(&store.spec.name)),
        checkpoint: store.state().latest_checkpoint.view(),
        bytes: job.wire_bytes(),
        notices: notices.take_new(store, job)?,
        uncollected_files: None,
        left_ignored: false,
    })
}

/// Makes a scanned version the baseline, in one transaction with whatever `also` changes.
fn accept(
    store: &mut AnchorStore,
    repos: &Repos,
    version: &Version,
    job: &AnchorJob,
    also: impl FnOnce(&mut AnchorState, &mut WorkspaceUpdate),
) -> Result<()> {
    let mut state = store.state().clone();
    let mut update = WorkspaceUpdate::default();
    let record = store.put_version(version)?;

    let baseline = store.baseline();
    let has_edits = baseline.file_changes(version).next().is_some();
    if has_edits || record.repositories != state.baseline.repositories {
        repos.keep_replaced_tips(&baseline.repos, &baseline.repos, &version.repos)?;
        state.baseline_revision += 1;
    }
    state.baseline = record;
    also(&mut state, &mut update);

    store.commit("workspace.accept", state, update, job)?;
    store.set_baseline(version.clone());
    Ok(())
}

/// The session is going on from the anchor's side of any divergence. Later checkpoints will stand
/// for neither side, so both are pinned.
fn overtake_divergence(state: &mut AnchorState, update: &mut WorkspaceUpdate) {
    let Some(divergence) = &mut state.divergence else {
        return;
    };
    if divergence.is_overtaken {
        return;
    }
    divergence.is_overtaken = true;
    update.pin.push(divergence.box_checkpoint);

    let stamp = CheckpointStamp {
        epoch: Epoch::new(state.latest_checkpoint.epoch),
        leaf: EntryId::new(state.latest_checkpoint.leaf),
        reason: CheckpointReason::AnchorSide,
        keep: usize::MAX,
    };
    let anchor_side = state.add_checkpoint(state.baseline.clone(), stamp, update);
    update.pin.push(anchor_side);
    state.baseline_revision += 1;
}
