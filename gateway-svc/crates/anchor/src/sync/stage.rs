//! Staging a box's work: fetching all of its new content into the content file. Nothing that is
//! staged counts until a checkpoint names it.

use std::thread;

use outrigger_protocol::workspace::{RepositoryReport, ScanRequest, ScanResponse};
use outrigger_workspace::{
    ChunkId, ChunkList, FileKind, Manifest, chunk::FILE_CHUNKER, frame, git::RepoState,
    parallel::join, path,
};

use super::{
    admit::{Admitted, NameCase, admit},
    link::BoxSync,
};
use crate::{
    Error, Result,
    store::{AnchorStore, DISK_BLOCK, Quota},
    tree::TreeScan,
};

/// A box's workspace, with all of its content in the content file.
pub struct StagedWork {
    pub report: ScanResponse,
    pub admitted: Admitted,
    /// Names the paths that the box cannot read, if there are any.
    pub unreadable: Option<String>,
    /// Names the changed files that stay on the box because they hold a secret, if there are any.
    pub with_secrets: Option<String>,
    /// The anchor, scanned while the content arrived. `None` if the box has changed no file.
    pub anchor_scan: Option<TreeScan>,
}

/// A box's report, with the manifest that it names.
struct BoxListing {
    report: ScanResponse,
    manifest: Manifest,
}

/// Scans the box and fetches what is new. `repo_states` is where the anchor's repositories stand.
pub fn stage(
    sync: &mut BoxSync<'_>,
    request: ScanRequest,
    repo_states: &[RepoState],
) -> Result<StagedWork> {
    let BoxListing {
        mut report,
        manifest,
    } = list_box(sync, request)?;

    let store = &sync.anchor.store;
    let baseline = &store.baseline().manifest;
    let case = if store.home.folds_case() {
        NameCase::Folded
    } else {
        NameCase::Sensitive
    };
    // A file that the user's own folder had with the secret in it is no news.
    let mut with_secrets: Vec<&[u8]> = report.with_secrets.iter().map(|path| &path[..]).collect();
    with_secrets.retain(|path| manifest.get(path) != baseline.get(path));
    let without_secrets =
        manifest.with(with_secrets.iter().map(|path| (*path, baseline.get(path))));
    let with_secrets = path::show_list(with_secrets);

    let admitted = admit(&without_secrets, baseline, &store.spec.rules, case);
    report.repositories.truncate(repo_states.len());
    bound_attachments(&mut report.repositories, store.quota())?;

    let wanted = lacking_chunks(store, &admitted.within_limits, &report);
    let size = wanted.iter().map(|chunk| chunk.size() as u64).sum();
    store.quota().check_content_room(size)?;

    let has_changed_files = admitted.manifest != *baseline;
    let content = store.content().clone();
    let remote = sync.remote;
    let job = sync.job;
    job.start_progress(size);
    let anchor_scan = thread::scope(|scope| {
        let fetching = scope.spawn(|| remote.fetch(&content, &wanted, job));
        let anchor = &mut *sync.anchor;
        let mut scan = None;
        if has_changed_files {
            scan = Some(
                anchor
                    .tree
                    .scan_if_changed(&anchor.store, repo_states.to_vec(), job),
            );
        }
        anchor.while_unlocked(job, || join(fetching))?;
        scan.transpose()
    })?;

    Ok(StagedWork {
        unreadable: path::show_list(manifest.paths(FileKind::Unreadable)),
        with_secrets,
        report,
        admitted,
        anchor_scan,
    })
}

/// Lists the box's files, including every file of the baseline that it still has.
fn list_box(sync: &mut BoxSync<'_>, mut request: ScanRequest) -> Result<BoxListing> {
    let listing = scan_and_fetch_tables(sync, request.clone())?;
    let store = &sync.anchor.store;
    if listing.report.previous == store.state().baseline.manifest {
        return Ok(listing);
    }

    // The box did not know the baseline's paths, so it may have passed over some that are ignored
    // by now. They would look deleted.
    let changes = store.baseline().manifest.changes(&listing.manifest);
    let missing = changes.filter(|change| change.to.is_none());
    request.track = missing.map(|change| change.path.to_vec().into()).collect();
    if request.track.is_empty() {
        return Ok(listing);
    }
    scan_and_fetch_tables(sync, request)
}

fn scan_and_fetch_tables(sync: &mut BoxSync<'_>, request: ScanRequest) -> Result<BoxListing> {
    let report = sync.scan(request)?;
    let repositories = report.repositories.iter().take(sync.anchor.repos.len());
    let indexes: Vec<_> = repositories
        .filter_map(|repo| Some(&repo.state.as_ref()?.index))
        .collect();
    let manifest = sync.fetch_tables(&report.manifest, &indexes)?;
    Ok(BoxListing { report, manifest })
}

/// Replaces the report of each repository whose attachments do not fit with a report of that
/// problem.
fn bound_attachments(reports: &mut [RepositoryReport], quota: Quota) -> Result<()> {
    let mut arriving = 0;
    for report in reports {
        if !attachments(report).all(|content| content.is_cut_by(FILE_CHUNKER)) {
            return Err(Error::misbehaving("a malformed list of pieces"));
        }

        let file_bytes: u64 = attachments(report)
            .map(|content| content.size() + DISK_BLOCK)
            .sum();
        let bytes = file_bytes + DISK_BLOCK * report.tips.len() as u64;
        if bytes == 0 || quota.has_extra_room(arriving + bytes) {
            arriving += bytes;
        } else {
            *report = RepositoryReport {
                problem: "they are over sync.max_bytes".into(),
                ..RepositoryReport::default()
            };
        }
    }
    Ok(())
}

fn lacking_chunks(store: &AnchorStore, files: &Manifest, report: &ScanResponse) -> Vec<ChunkId> {
    let changed = store
        .baseline()
        .manifest
        .changes(files)
        .map(|change| change.chunks());
    let attached = report.repositories.iter().flat_map(attachments);
    let chunks = changed.chain(attached).flat_map(ChunkList::ids);
    frame::missing_chunks(chunks, |chunk| store.has_chunk(chunk))
}

/// The LFS objects, the bundles and the pack that a report offers.
fn attachments(report: &RepositoryReport) -> impl Iterator<Item = ChunkList<'_>> {
    let files = report.lfs.iter().chain(&report.bundles);
    let pack = Some(&report.pack).filter(|pack| !pack.is_empty());
    files
        .map(|file| &file.content)
        .chain(pack)
        .map(|chunks| ChunkList(chunks))
}
