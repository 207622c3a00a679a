//! An anchor's stored state, and the content of its versions.
//!
//! A chunk is in the content file or, for a file that was unchanged at the start, in the starting
//! pack of its repository. A chunk that the content file has lost to damage is stored again from
//! the working files.

use std::{
    collections::HashSet,
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use gateway_store::workspaces::WorkspaceUpdate;
use outrigger_workspace::{
    ChunkId, ChunkSource, Error as EngineError, Manifest, frame,
    git::{GitIndex, IndexMatch, RepoState, StagedBlobs},
    path,
    store::flush_folder,
};
use prost::Message;

use super::{
    home::AnchorHome,
    quota::Quota,
    record::{AnchorSpec, AnchorState, CheckpointRecord, VersionRecord},
    version::Version,
};
use crate::{Result, job::AnchorJob};

/// The only writer of an anchor's rows and content file.
pub struct AnchorStore {
    pub home: Arc<AnchorHome>,
    pub spec: Arc<AnchorSpec>,
    /// Always equal to the stored row.
    state: AnchorState,
    /// Shared with a transfer while that waits for its box.
    content: Arc<outrigger_workspace::ChunkStore>,
    base: Version,
    baseline: Version,
    /// The manifest of the tree's stat cache. It is in memory anyway, so it is never loaded again.
    last_scanned: Manifest,
    /// For each repository, the chunks that its starting pack holds. They are listed on first use.
    packed_chunks: OnceLock<Vec<StagedBlobs>>,
}

/// The state.
impl AnchorStore {
    /// The base and the baseline are empty until the caller has set them.
    pub fn new(
        home: Arc<AnchorHome>,
        spec: Arc<AnchorSpec>,
        state: AnchorState,
        content: outrigger_workspace::ChunkStore,
    ) -> Self {
        Self {
            home,
            spec,
            state,
            content: Arc::new(content),
            base: Version::default(),
            baseline: Version::default(),
            last_scanned: Manifest::default(),
            packed_chunks: OnceLock::new(),
        }
    }

    pub fn state(&self) -> &AnchorState {
        &self.state
    }

    /// The version that the session started from.
    pub fn base(&self) -> &Version {
        &self.base
    }

    /// The last version on which the anchor and a box agreed.
    pub fn baseline(&self) -> &Version {
        &self.baseline
    }

    pub fn set_base(&mut self, base: Version) {
        self.base = base;
    }

    /// Replaces the baseline in memory. The stored state must name this version already.
    pub fn set_baseline(&mut self, baseline: Version) {
        self.baseline = baseline;
    }

    /// The checkpoints that are kept, newest first.
    pub fn checkpoints(&self, job: &AnchorJob) -> Result<Vec<CheckpointRecord>> {
        job.block_on(self.home.checkpoints())
    }

    pub fn quota(&self) -> Quota {
        Quota {
            max_bytes: self.spec.rules.max_bytes,
            content_bytes: self.content.size(),
            live_bytes: self.state.live_bytes,
            extra_bytes: self.state.extra_bytes,
        }
    }

    /// Stores the anchor's first row, from when on it exists.
    pub fn commit_creation(&mut self, state: AnchorState, job: &AnchorJob) -> Result<()> {
        let checkpoint = &state.latest_checkpoint;
        let update = WorkspaceUpdate {
            ledger: state.encode_to_vec(),
            add: vec![(checkpoint.id, checkpoint.encode_to_vec())],
            ..WorkspaceUpdate::default()
        };
        job.block_on(self.home.database.update_workspace(
            "workspace.create",
            self.home.session,
            Some(self.spec.encode_to_vec()),
            update,
        ))?;
        self.state = state;
        Ok(())
    }

    /// Stores a state and a change to the checkpoints in one transaction, once the content that
    /// they name is durable. `name` names the transaction for failpoints.
    pub fn commit(
        &mut self,
        name: &'static str,
        state: AnchorState,
        mut update: WorkspaceUpdate,
        job: &AnchorJob,
    ) -> Result<()> {
        if state == self.state && update.pin.is_empty() && update.keep.is_none() {
            return Ok(());
        }
        self.content.flush()?;

        update.ledger = state.encode_to_vec();
        if let Some(divergence) = &state.divergence {
            update.spare = divergence.box_checkpoint;
        }
        let AnchorHome {
            database, session, ..
        } = &*self.home;
        job.block_on(database.update_workspace(name, *session, None, update))?;
        self.state = state;
        Ok(())
    }

    /// Commits a change that touches no checkpoint.
    pub fn update(
        &mut self,
        name: &'static str,
        job: &AnchorJob,
        change: impl FnOnce(&mut AnchorState),
    ) -> Result<()> {
        let mut state = self.state.clone();
        change(&mut state);
        self.commit(name, state, WorkspaceUpdate::default(), job)
    }
}

/// The content.
impl AnchorStore {
    pub fn content(&self) -> &Arc<outrigger_workspace::ChunkStore> {
        &self.content
    }

    /// Whether the chunk is in the content file or in a starting pack.
    pub fn has_chunk(&self, chunk: &ChunkId) -> bool {
        self.content.has(chunk) || self.packed_chunks().iter().any(|pack| pack.has(chunk))
    }

    /// Like [`Self::has_chunk`], but reads the chunk. The content file forgets one that is damaged,
    /// so that it can be stored again.
    pub fn has_intact_chunk(&self, chunk: &ChunkId) -> bool {
        let stored = [&self.content as &dyn ChunkSource, self.packed_chunks()];
        stored.read(chunk).is_ok_and(|data| data.is_some())
    }

    /// Stores a version's tables, and gives its record. They are durable with the next commit.
    pub fn put_version(&self, version: &Version) -> Result<VersionRecord> {
        for table in version.tables() {
            self.content.put_table(table)?;
        }
        Ok(version.record())
    }

    /// Stores a manifest without its files' content, and gives its list of chunks.
    pub fn put_manifest(&self, manifest: &Manifest) -> Result<Bytes> {
        Ok(self.content.put_table(manifest.table())?)
    }

    pub fn load_version(&self, record: &VersionRecord) -> Result<Version> {
        let mut repos = Vec::new();
        for (number, repo) in record.repositories.iter().enumerate() {
            let index = self.load_index(number, &repo.index)?;
            repos.push(RepoState::from_proto(repo, index)?);
        }
        Ok(Version {
            manifest: self.load_manifest(&record.manifest)?,
            repos,
        })
    }

    pub fn load_manifest(&self, chunks: &[u8]) -> Result<Manifest> {
        for loaded in [
            &self.baseline.manifest,
            &self.base.manifest,
            &self.last_scanned,
        ] {
            if loaded.chunk_list() == chunks {
                return Ok(loaded.clone());
            }
        }

        // Most of a manifest is usually in the baseline's, which needs no unpacking.
        let source = [
            self.baseline.manifest.table() as &dyn ChunkSource,
            &self.content,
        ];
        Ok(Manifest::load(chunks, &source).map_err(|error| self.explain_missing(error))?)
    }

    /// Loads an index of the repository with this number.
    pub fn load_index(&self, number: usize, chunks: &[u8]) -> Result<GitIndex> {
        for version in [&self.baseline, &self.base] {
            if let Some(repo) = version.repos.get(number)
                && repo.index.table().chunk_list() == chunks
            {
                return Ok(repo.index.clone());
            }
        }

        let is_sha256 = self.spec.origins[number].seed.sha256;
        Ok(GitIndex::load(chunks, &self.content, is_sha256)
            .map_err(|error| self.explain_missing(error))?)
    }

    /// Offers the manifest of the tree's stat cache to [`Self::load_manifest`].
    pub fn set_last_scanned(&mut self, manifest: Manifest) {
        self.last_scanned = manifest;
    }

    /// For each row of a version's index, whether its working file is known to match it. That is
    /// known only where neither has changed since the start.
    pub fn index_matches(&self, number: usize, version: &Version) -> Vec<u8> {
        let index = &version.repos[number].index;
        let base_index = &self.base.repos[number].index;
        let at_start = self.base_index_matches(number);
        if index == base_index && version.manifest == self.base.manifest {
            return at_start;
        }

        let prefix = &self.spec.rules.repositories[number].prefix;
        let mut matches = vec![IndexMatch::Unknown as u8; index.table().len()];
        for (row, row_match) in matches.iter_mut().enumerate() {
            let (name, id) = index.staged_file(row);
            let Some(base_row) = base_index.table().find(name) else {
                continue;
            };
            let (_, base_id) = base_index.staged_file(base_row);
            let path = path::join(prefix, name);
            if id == base_id
                && let Some(known) = at_start.get(base_row)
                && version.manifest.get(&path) == self.base.manifest.get(&path)
            {
                *row_match = *known;
            }
        }
        matches
    }

    /// Rewrites the content file with only these chunks.
    pub fn compact(&mut self, live: HashSet<ChunkId>, job: &AnchorJob) -> Result<()> {
        self.content = Arc::new(self.content.compact(live)?);
        flush_folder(&self.home.folder)?;

        let size = self.content.size();
        self.update("workspace.compact", job, |state| state.live_bytes = size)
    }

    /// Lets go of the buffers and git processes that reading has needed.
    pub fn rest(&self) {
        self.content.drop_cache();
        if let Some(packs) = self.packed_chunks.get() {
            packs.iter().for_each(StagedBlobs::stop_idle_readers);
        }
    }

    fn packed_chunks(&self) -> &Vec<StagedBlobs> {
        self.packed_chunks.get_or_init(|| {
            let repositories = self.home.repositories(&self.spec.rules);
            let mut packs = Vec::new();
            for (number, repository) in repositories.into_iter().enumerate() {
                packs.push(StagedBlobs::new(
                    repository.git.clone(),
                    &repository.rules.prefix,
                    &self.base.repos[number].index,
                    &self.base_index_matches(number),
                    &self.base.manifest,
                ));
            }
            packs
        })
    }

    fn base_index_matches(&self, number: usize) -> Vec<u8> {
        let rows = self.base.repos[number].index.table().len();
        zstd::bulk::decompress(&self.spec.origins[number].index_matches, rows).unwrap_or_default()
    }

    /// Stores a lost chunk from the working files, with every other that the baseline lacks.
    fn store_again_from_tree(&self, lost: &ChunkId) -> outrigger_workspace::Result<()> {
        let manifest = &self.baseline.manifest;
        let files = manifest.locate(&self.home.tree, |chunk| {
            chunk == lost || !self.has_chunk(chunk)
        });
        let wanted =
            frame::missing_chunks(manifest.file_chunks(), |chunk| files.path(chunk).is_none());
        outrigger_workspace::store::ship(&wanted, &self.content, &files, &|frame| {
            self.content.append(frame)
        })?;
        Ok(())
    }

    /// Kept content cannot change while it is read. So if any is missing, the content file is
    /// damaged, and the error should say that.
    fn explain_missing(&self, error: EngineError) -> EngineError {
        if !matches!(error, EngineError::Missing) {
            return error;
        }
        let advice = format!(
            "it is damaged. The session's latest files are still in {}; copy them from there, or \
             restore the Gateway's home from a backup",
            self.home.tree.display()
        );
        EngineError::Io {
            action: "read",
            path: path::show(path::bytes(&self.home.content_file())),
            source: io::Error::other(advice),
        }
    }
}

/// Every chunk of every kept version. A chunk that cannot be found is an error.
impl ChunkSource for AnchorStore {
    fn read(&self, chunk: &ChunkId) -> outrigger_workspace::Result<Option<Bytes>> {
        if let Some(data) = self.content.read(chunk)? {
            return Ok(Some(data));
        }
        if let Some(data) = self.packed_chunks().read(chunk)? {
            return Ok(Some(data));
        }

        self.store_again_from_tree(chunk)?;
        match self.content.read(chunk)? {
            Some(data) => Ok(Some(data)),
            None => Err(self.explain_missing(EngineError::Missing)),
        }
    }
}
