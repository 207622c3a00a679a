//! The locked anchor and one box, for the length of a transfer.

use bytes::Bytes;
use outrigger_protocol::workspace::{ScanRequest, ScanResponse};
use outrigger_workspace::{ChunkList, Error::Malformed, Manifest, chunk::TABLE_CHUNKER, frame};

use super::client::WorkspaceClient;
use crate::{Error, Result, job::AnchorJob, lock::AnchorGuard};

/// What a manifest or an index may take for each file of the limit. It is several times the usual.
const TABLE_BYTES_PER_FILE: u64 = 512;
/// What a manifest or an index may take however low the limit is.
const MIN_TABLE_BYTES: u64 = 16 << 20;
/// A box lists files and folders up to the limit each, and may still have as many from before.
const ROWS_PER_FILE: u64 = 4;
/// From the second attempt on, a box copies changing files aside. So more attempts are needed only
/// if other files keep changing.
const MAX_ATTEMPTS: usize = 6;

/// What sending and collecting share. Every wait for the box lets go of the anchor's lock.
pub struct BoxSync<'a> {
    pub(super) anchor: &'a mut AnchorGuard,
    pub(super) remote: &'a WorkspaceClient,
    pub(super) job: &'a AnchorJob,
}

/// Whether a transfer has failed before because files changed under it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TransferAttempt {
    First,
    Repeat,
}

impl<'a> BoxSync<'a> {
    pub fn new(
        anchor: &'a mut AnchorGuard,
        remote: &'a WorkspaceClient,
        job: &'a AnchorJob,
    ) -> Self {
        Self {
            anchor,
            remote,
            job,
        }
    }

    /// Names the session and the revision of its baseline. A box stores the lineage that it is
    /// sent, and reports it back with its work.
    pub(super) fn lineage(&self) -> String {
        let store = &self.anchor.store;
        format!("{}.{}", store.home.session, store.state().baseline_revision)
    }

    pub(super) fn scan_request(&self) -> ScanRequest {
        let loan = self.remote.loan.as_ref();
        ScanRequest {
            rules: Some(self.anchor.store.spec.rules.clone()),
            lent: loan.map(|loan| loan.entries.clone()).unwrap_or_default(),
            ..ScanRequest::default()
        }
    }

    /// Asks the box to describe its workspace.
    pub(super) fn scan(&mut self, request: ScanRequest) -> Result<ScanResponse> {
        self.anchor.while_unlocked(self.job, || {
            self.remote.start_scan(request, self.job).wait(self.job)
        })
    }

    /// Fetches what is new of a box's manifest and of these indexes. Gives the manifest, whose
    /// paths are unchecked as yet.
    pub(super) fn fetch_tables(
        &mut self,
        manifest: &Bytes,
        indexes: &[&Bytes],
    ) -> Result<Manifest> {
        let max_files = self.anchor.store.spec.rules.max_files;
        let max_bytes = (max_files * TABLE_BYTES_PER_FILE).max(MIN_TABLE_BYTES);
        let mut tables: Vec<ChunkList<'_>> = indexes.iter().map(|index| ChunkList(index)).collect();
        let index_bytes: u64 = tables.iter().map(|index| index.size()).sum();
        let manifest_bytes = ChunkList(manifest).size();
        tables.push(ChunkList(manifest));

        if manifest_bytes > max_bytes || index_bytes > max_bytes {
            return Err(too_many_files());
        }
        if !tables.iter().all(|table| table.is_cut_by(TABLE_CHUNKER)) {
            return Err(malformed_list());
        }
        self.anchor
            .store
            .quota()
            .check_content_room(manifest_bytes + index_bytes)?;

        let content = self.anchor.store.content().clone();
        let chunks = tables.iter().flat_map(|table| table.ids());
        let wanted = frame::missing_chunks(chunks, |chunk| content.has(chunk));
        if !wanted.is_empty() {
            self.anchor
                .while_unlocked(self.job, || self.remote.fetch(&content, &wanted, self.job))?;
        }

        match self.anchor.store.load_manifest(manifest) {
            Err(Error::Engine(Malformed(_))) => Err(malformed_list()),
            Ok(loaded) if loaded.table().len() as u64 > max_files * ROWS_PER_FILE => {
                Err(too_many_files())
            }
            other => other,
        }
    }
}

/// Repeats a transfer for as long as files change between its scan and their use.
pub(super) fn retry_while_files_change<T>(
    mut transfer: impl FnMut(TransferAttempt) -> Result<T>,
) -> Result<T> {
    let mut attempt = TransferAttempt::First;
    for _ in 0..MAX_ATTEMPTS {
        match transfer(attempt) {
            Err(error) if error.is_stale() => attempt = TransferAttempt::Repeat,
            result => return result,
        }
    }
    Err(Error::Busy)
}

fn too_many_files() -> Error {
    Error::misbehaving("a list of files that is far over sync.max_files")
}

fn malformed_list() -> Error {
    Error::misbehaving("a malformed list of files")
}
