//! The files that a box's set-up command runs on, and what it changes.
//!
//! Set-up has network and rights that the agent must not get, so it sees only the user's own files:
//! the starting snapshot. The session's changes arrive after the seal, and are laid over set-up's
//! output.

use bytes::Bytes;
use outrigger_workspace::Manifest;

use super::{
    link::BoxSync,
    overlay::{SetUpChanges, overlay},
};
use crate::{
    Result,
    job::AnchorJob,
    store::{AnchorStore, Version},
};

/// Records the files that a box has been sent for its set-up.
pub fn record_input(store: &mut AnchorStore, input: &Manifest, job: &AnchorJob) -> Result<()> {
    let input = store.put_manifest(input)?;
    store.update("workspace.set_up_input", job, |state| {
        state.set_up_input = input
    })
}

/// Records what set-up has changed on the box, and tells whether that is anything.
pub fn record_output(mut sync: BoxSync<'_>) -> Result<bool> {
    let report = sync.scan(sync.scan_request())?;
    if report.manifest == sync.anchor.store.state().set_up_input {
        return Ok(false);
    }
    let on_box = sync.fetch_tables(&report.manifest, &[])?;

    let store = &mut sync.anchor.store;
    let before = store.load_manifest(&store.state().set_up_input)?;
    let after = on_box.filled_from(&before);
    let output: Manifest = before
        .changes(&after)
        .filter_map(|change| Some((change.path, change.to?)))
        .collect();
    let removed: Manifest = before
        .items()
        .filter(|(path, _)| after.get(path).is_none())
        .collect();
    record_changes(store, &output, &removed, sync.job)?;
    Ok(true)
}

/// Records the files that set-up wrote, and the paths that it removed.
pub fn record_changes(
    store: &mut AnchorStore,
    output: &Manifest,
    removed: &Manifest,
    job: &AnchorJob,
) -> Result<()> {
    let earlier = untouched_earlier_output(store)?;

    let output = store.put_manifest(output)?;
    let removed = store.put_manifest(removed)?;
    let earlier = store.put_manifest(&earlier)?;
    store.update("workspace.set_up", job, |state| {
        state.set_up_output = output;
        state.set_up_removed = removed;
        state.earlier_set_up_output = earlier;
    })
}

/// The version, with what set-up changed wherever the session has changed nothing. `on_box` is what
/// the box holds.
pub(super) fn with_output(
    store: &AnchorStore,
    version: &Version,
    on_box: &Manifest,
) -> Result<Version> {
    let state = store.state();
    let before = store.load_manifest(&state.set_up_input)?;
    let output = store.load_manifest(&state.set_up_output)?;
    let removed = store.load_manifest(&state.set_up_removed)?;
    let removals = removed.items().map(|(path, _)| (path, None));
    let writes = output.items().map(|(path, item)| (path, Some(item)));

    let set_up = SetUpChanges {
        before: &before,
        after: &before.with(removals.chain(writes)),
        earlier: &store.load_manifest(&state.earlier_set_up_output)?,
    };
    let merged = Version {
        manifest: overlay(&set_up, &version.manifest, on_box),
        repos: version.repos.clone(),
    };
    store.put_version(&merged)?;
    Ok(merged)
}

/// The files that set-up ran on and that the session does not have. A snapshot has no index, so a
/// box would take one that was tracked in spite of a `.gitignore` for set-up's own output.
pub(super) fn inputs_that_have_gone(store: &AnchorStore) -> Result<Vec<Bytes>> {
    if store.state().set_up_input.is_empty() {
        return Ok(Vec::new());
    }
    let input = store.load_manifest(&store.state().set_up_input)?;
    let changes = input.changes(&store.baseline().manifest);
    let gone = changes.filter(|change| change.to.is_none());
    Ok(gone
        .map(|change| Bytes::copy_from_slice(change.path))
        .collect())
}

/// The files of the baseline that are still as some earlier set-up wrote them.
fn untouched_earlier_output(store: &AnchorStore) -> Result<Manifest> {
    let latest = store.load_manifest(&store.state().set_up_output)?;
    let older = store.load_manifest(&store.state().earlier_set_up_output)?;
    let files = store.baseline().manifest.items();
    Ok(files
        .filter(|(path, item)| latest.get(path) == Some(*item) || older.get(path) == Some(*item))
        .collect())
}
