//! What the server remembers from one call to the next, and the `Fetch` call, which reads from
//! that.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use outrigger_protocol::workspace::Rules;

use super::{call::WorkspaceCall, secrets::SecretFiles};
use crate::{
    ChunkId, ChunkList, ChunkSource, Leftovers, LentPaths, NameCache, Result, StatCache,
    chunk::ChunksInFiles,
    frame::EmitFrame,
    git::{GitIndex, Repository},
    store,
    table::Table,
};

/// The workspace on a box, as its server knows it.
pub(super) struct BoxWorkspace {
    pub root: PathBuf,
    /// The folder of the server's own files, outside the workspace.
    pub state_dir: PathBuf,
    /// The program that git runs as the LFS filter.
    pub worker_program: PathBuf,
    /// The rules of the last scan.
    pub rules: Rules,
    /// One for each repository of the rules, or none if the box has no git.
    pub repositories: Vec<Repository>,
    /// `None` until the first scan loads it.
    pub stat_cache: Option<StatCache>,
    pub name_cache: NameCache,
    pub leftovers: Leftovers,
    /// What the last scan was told of the box's loan.
    pub lent: LentPaths,
    pub secret_files: SecretFiles,
    /// The index of each repository at the last scan.
    pub indexes: Vec<GitIndex>,
    /// The chunks of the packs, bundles and LFS objects that the last scan offered.
    pub offered_git_files: ChunksInFiles,
}

impl BoxWorkspace {
    pub fn new(root: &Path, state_dir: PathBuf, worker_program: &Path) -> Self {
        Self {
            root: root.into(),
            leftovers: Leftovers::load(state_dir.join("leftovers")),
            state_dir,
            worker_program: worker_program.into(),
            rules: Rules::default(),
            repositories: Vec::new(),
            stat_cache: None,
            name_cache: NameCache::default(),
            lent: LentPaths::default(),
            secret_files: SecretFiles::default(),
            indexes: Vec::new(),
            offered_git_files: ChunksInFiles::default(),
        }
    }

    pub fn begin_call(&self) -> Result<WorkspaceCall> {
        if !self.root.exists() {
            // The call makes a new, empty root. With the old lineage, the Gateway would take that
            // for work that deleted every file.
            fs::remove_file(self.lineage_file()).ok();
        }
        WorkspaceCall::begin(&self.root, &self.state_dir)
    }

    /// Emits the chunks of the list, leaving out any that have changed since the last scan.
    pub fn fetch(
        &self,
        call: &WorkspaceCall,
        chunk_list: &[u8],
        emit: EmitFrame<'_>,
    ) -> Result<()> {
        let wanted: Vec<ChunkId> = ChunkList(chunk_list).ids().collect();
        let wanted_set: HashSet<&ChunkId> = wanted.iter().collect();
        let working_files = match &self.stat_cache {
            Some(cache) => cache
                .manifest
                .locate(&self.root, |chunk| wanted_set.contains(chunk)),
            None => ChunksInFiles::default(),
        };
        let source = [
            &working_files as &dyn ChunkSource,
            &self.offered_git_files,
            &self.tables(),
        ];
        store::ship(&wanted, &call.spool, &source, emit)?;
        Ok(())
    }

    /// The indexes and the manifest of the last scan.
    pub fn tables(&self) -> Vec<Table> {
        let indexes = self.indexes.iter().map(GitIndex::table);
        let manifest = self.stat_cache.as_ref().map(|cache| cache.manifest.table());
        indexes.chain(manifest).cloned().collect()
    }

    /// Ignores failure: the cache only saves time, and a full disk must not keep work from leaving
    /// the box.
    pub fn save_stat_cache(&mut self) {
        let file = self.stat_cache_file();
        if let Some(cache) = &mut self.stat_cache {
            cache.save(&file).ok();
        }
    }

    pub fn stat_cache_file(&self) -> PathBuf {
        self.state_dir.join("seen")
    }

    /// Exists once a write has begun. Until then, the workspace holds only what was lent.
    pub fn written_file(&self) -> PathBuf {
        self.state_dir.join("written")
    }

    /// Holds the lineage of the last plan, which names the version that the box's work builds on.
    /// The file is absent while a write is unfinished.
    pub fn lineage_file(&self) -> PathBuf {
        self.state_dir.join("lineage")
    }
}
