//! Keeping an anchor's use of disk bounded. SQLite drops old checkpoints as new ones are added;
//! this frees their content.

use std::{collections::HashSet, fs};

use gateway_store::workspaces::WorkspaceUpdate;
use outrigger_workspace::{ChunkId, ChunkList};

use crate::{Result, git::Repos, job::AnchorJob, notices::PendingNotices, store::AnchorStore};

/// Each adoption of commits adds a pack, and git slows down with many.
const MAX_PACKS: usize = 50;

/// Frees the content that nothing needs any more.
pub struct Retention<'a> {
    store: &'a mut AnchorStore,
    job: &'a AnchorJob,
}

impl<'a> Retention<'a> {
    pub fn new(store: &'a mut AnchorStore, job: &'a AnchorJob) -> Self {
        Self { store, job }
    }

    /// Gives up older checkpoints if the largest allowed workspace would not fit beside them.
    pub fn make_room(&mut self, notices: &mut PendingNotices) -> Result<()> {
        let quota = self.store.quota();
        if !quota.is_tight() || !quota.has_grown() {
            return Ok(());
        }
        self.compact()?;
        if !self.store.quota().is_tight() {
            return Ok(());
        }

        let keep_only_latest = WorkspaceUpdate {
            keep: Some(1),
            ..WorkspaceUpdate::default()
        };
        let state = self.store.state().clone();
        self.store
            .commit("workspace.prune", state, keep_only_latest, self.job)?;
        notices.push("Older checkpoints were given up to stay within sync.max_bytes");
        self.compact()
    }

    /// Compacts the content file and merges packs, when either is due. A failure is only logged:
    /// the checkpoint is stored, and the next one tries again.
    pub fn tidy(&mut self, repos: &Repos) {
        if let Err(error) = self.try_tidy(repos) {
            tracing::warn!(
                error = gateway_text::chain(&error),
                "cannot free a workspace's old content"
            );
        }
    }

    fn try_tidy(&mut self, repos: &Repos) -> Result<()> {
        if self.store.quota().is_compaction_due() {
            self.compact()?;
        }
        for repo in repos.iter() {
            // Each pack is two files: itself and its index.
            let pack_files = fs::read_dir(repo.files.dir.join("objects/pack"));
            if pack_files.is_ok_and(|files| files.count() > 2 * MAX_PACKS) {
                repo.files.merge_packs()?;
            }
        }
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        let live = self.live_chunks()?;
        self.store.compact(live, self.job)
    }

    /// The chunks that a checkpoint, the base, the baseline, an apply or set-up still names.
    fn live_chunks(&self) -> Result<HashSet<ChunkId>> {
        let state = self.store.state();
        let checkpoints = self.store.checkpoints(self.job)?;
        let versions = checkpoints
            .iter()
            .map(|checkpoint| &checkpoint.version)
            .chain([&self.store.spec.base, &state.baseline]);

        let mut live = HashSet::new();
        let mut manifests = state.apply_manifests();
        for version in versions {
            manifests.push(&version.manifest);
            for repository in &version.repositories {
                live.extend(ChunkList(&repository.index).ids());
            }
        }
        for manifest in manifests {
            live.extend(ChunkList(manifest).ids());
            live.extend(self.store.load_manifest(manifest)?.file_chunks());
        }
        for manifest in state.set_up_manifests() {
            live.extend(ChunkList(manifest).ids());
        }
        Ok(live)
    }
}
