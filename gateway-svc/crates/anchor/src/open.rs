//! The parts of an anchor that are in memory while it is in use.

use std::sync::Arc;

use outrigger_protocol::control;

use crate::{
    Error, Result, files,
    git::Repos,
    job::AnchorJob,
    notices::PendingNotices,
    store::{
        AnchorHome, AnchorStore, Version,
        record::{AnchorSpec, VersionRecord},
    },
    tree::{ScanResult, TreeScan, WorkingTree},
};

/// An anchor in memory. It only holds the parts; each operation borrows those that it needs.
pub struct OpenAnchor {
    pub store: AnchorStore,
    pub repos: Repos,
    pub tree: WorkingTree,
    pub notices: PendingNotices,
    pub last_summary: Option<CachedSummary>,
}

/// A summary of the session's changes, which holds for as long as the version is the same.
pub struct CachedSummary {
    pub version: VersionRecord,
    pub changes: control::Changes,
}

impl OpenAnchor {
    /// Opens the tree and the repositories that belong to a store.
    pub fn new(store: AnchorStore) -> Result<Self> {
        let seeds = store.spec.origins.iter().map(|origin| origin.seed.clone());
        Ok(Self {
            tree: WorkingTree::open(&store.home)?,
            repos: Repos::new(store.home.repositories(&store.spec.rules), seeds),
            notices: PendingNotices::default(),
            last_summary: None,
            store,
        })
    }

    /// Loads an anchor that exists.
    pub fn load(home: Arc<AnchorHome>, spec: Arc<AnchorSpec>, job: &AnchorJob) -> Result<Self> {
        let row = job.block_on(home.read_row())?.ok_or(Error::Deleted)?;
        files::remove_folder(&home.scratch_folder())?;
        let content = outrigger_workspace::ChunkStore::open(&home.content_file())?;

        let mut anchor = Self::new(AnchorStore::new(home, spec, row.state, content))?;
        anchor.tree.load_stat_cache(&mut anchor.store);
        let base = anchor.store.load_version(&anchor.store.spec.base)?;
        anchor.store.set_base(base);
        for repo in anchor.repos.iter() {
            repo.files.protect_objects()?;
        }
        let baseline = anchor.load_baseline(job)?;
        anchor.store.set_baseline(baseline);
        Ok(anchor)
    }

    /// Prepares for an operation. The tree is opened afresh, since a person may have removed or
    /// replaced it.
    pub fn wake(&mut self) -> Result<()> {
        self.tree.root = self.store.home.open_tree()?;
        for repo in self.repos.iter() {
            repo.files.link(&self.tree.root)?;
        }
        Ok(())
    }

    /// Lets go of what only an operation needs.
    pub fn rest(&mut self) {
        self.store.rest();
        self.tree.save_stat_cache(&self.store.home);
    }

    /// Scans the working files and the repositories as they stand.
    pub fn scan(&mut self, job: &AnchorJob) -> Result<ScanResult> {
        let scan = self
            .tree
            .scan(&self.store, self.repos.read_states()?, job)?;
        Ok(self.take_scan(scan))
    }

    /// Takes over a scan's stat cache and notices, and gives what it found.
    pub fn take_scan(&mut self, scan: TreeScan) -> ScanResult {
        self.tree.set_stat_cache(scan.stat_cache, &mut self.store);
        self.notices.extend(scan.notices);
        scan.result
    }

    /// If the baseline's tables are damaged, a scan stores them again. It gives the same tables,
    /// unless the anchor was edited.
    fn load_baseline(&self, job: &AnchorJob) -> Result<Version> {
        let record = &self.store.state().baseline;
        if let Ok(baseline) = self.store.load_version(record) {
            return Ok(baseline);
        }

        let scan = self
            .tree
            .scan(&self.store, self.repos.read_states()?, job)?;
        self.store.put_version(&scan.result.version)?;
        self.store.load_version(record)
    }
}
