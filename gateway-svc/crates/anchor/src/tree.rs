//! The anchor's working files, and scanning them.

use outrigger_workspace::{
    ChunkId, FileKind, Leftovers, NameCache, StatCache, TreeRoot, TreeWatch,
    git::{GitIndex, RepoState},
    path,
    scan::ContentSink,
    stat_cache,
    walk::{self, Listing, SkipReason, TreeWalk},
};

use crate::{
    Result,
    job::AnchorJob,
    store::{AnchorHome, AnchorStore, Version},
};

/// The working files, with the caches that make scanning them cheap.
pub struct WorkingTree {
    pub root: TreeRoot,
    /// Files that were ignored until an adoption changed the ignore rules. Scans pass over them.
    pub leftovers: Leftovers,
    /// Whether a box was the last to get or give the work. Nobody should then be editing the tree,
    /// which makes it worth watching for changes in place of scanning it.
    pub is_work_on_box: bool,
    stat_cache: StatCache,
    names: NameCache,
}

/// A finished scan. It changes nothing in the anchor until it is passed to `OpenAnchor::absorb`.
pub struct TreeScan {
    pub result: ScanResult,
    pub stat_cache: StatCache,
    pub notices: Vec<String>,
}

/// The anchor as a scan found it.
pub struct ScanResult {
    pub version: Version,
    /// The time just before the scan, in nanoseconds.
    pub started_at: i64,
    /// `None` when the result came from the watcher, which does not see what is left out.
    pub left_out: Option<LeftOut>,
}

/// What is in the tree and does not travel.
pub struct LeftOut {
    pub has_ignored: bool,
    /// Names the paths that stay for another reason than being ignored, if there are any.
    pub other_paths: Option<String>,
}

impl WorkingTree {
    pub fn open(home: &AnchorHome) -> Result<Self> {
        Ok(Self {
            root: home.open_tree()?,
            leftovers: Leftovers::load(home.leftovers_file()),
            is_work_on_box: false,
            stat_cache: StatCache::default(),
            names: NameCache::default(),
        })
    }

    /// The files as they were last scanned or written, with their sizes and times.
    pub fn stat_cache(&self) -> &StatCache {
        &self.stat_cache
    }

    /// Replaces the stat cache, and shares its manifest with the store.
    pub fn set_stat_cache(&mut self, stat_cache: StatCache, store: &mut AnchorStore) {
        store.set_last_scanned(stat_cache.manifest.clone());
        self.stat_cache = stat_cache;
    }

    pub fn load_stat_cache(&mut self, store: &mut AnchorStore) {
        self.set_stat_cache(StatCache::load(&store.home.stat_cache_file()), store);
    }

    /// A failure is ignored, since the cache only saves time.
    pub fn save_stat_cache(&mut self, home: &AnchorHome) {
        self.stat_cache.save(&home.stat_cache_file()).ok();
    }

    /// Makes the next [`Self::scan_if_changed`] a full scan.
    pub fn stop_watching(&mut self) {
        self.stat_cache.watch = None;
    }

    /// Lists the paths that travel, without reading any file.
    pub fn list(
        &self,
        store: &AnchorStore,
        repo_states: &[RepoState],
        watch: Option<&TreeWatch>,
    ) -> Result<Listing> {
        let indexes: Vec<GitIndex> = repo_states.iter().map(|repo| repo.index.clone()).collect();
        let baseline = &store.baseline().manifest;
        let walk = TreeWalk {
            indexes: &indexes,
            leftovers: Some(&self.leftovers),
            name_cache: Some(&self.names),
            watch,
            ..TreeWalk::new(
                &self.root,
                walk::TransferSide::Gateway,
                &store.spec.rules,
                baseline,
            )
        };
        Ok(walk.list()?)
    }

    /// Scans the files, and stores the content that is new.
    pub fn scan(
        &self,
        store: &AnchorStore,
        repo_states: Vec<RepoState>,
        job: &AnchorJob,
    ) -> Result<TreeScan> {
        let started_at = stat_cache::now();
        let watch = if self.is_work_on_box {
            self.stat_cache.next_watch()
        } else {
            None
        };
        let mut listing = self.list(store, &repo_states, watch.as_ref())?;

        let baseline = &store.baseline().manifest;
        let keeper = ContentSink {
            is_chunk_elsewhere: &|chunk: &ChunkId| store.has_chunk(chunk),
            has_all_cached: self.stat_cache.manifest == *baseline,
            ..ContentSink::new(store.content())
        };
        let mut stat_cache = listing.scan(&self.root, &self.stat_cache, Some(&keeper), &|_| {
            job.check_cancelled()
        })?;
        stat_cache.watch = watch;

        // Sockets and pipes hold no work, so the user is not told of those in the anchor.
        listing
            .skipped
            .retain(|(why, _)| *why != SkipReason::Special);
        let scanned = &stat_cache.manifest;
        let unread = unread_paths(scanned.items().map(|(path, item)| (path, item.kind)));
        let unlisted = listing.skipped.iter().map(|(_, path)| &path[..]);
        let left_out = LeftOut {
            has_ignored: listing.has_ignored,
            other_paths: path::show_list(unlisted.chain(unread.iter().map(|unread| unread.path))),
        };

        Ok(TreeScan {
            notices: left_out_notices(&listing, &unread),
            result: ScanResult {
                version: Version {
                    manifest: scanned.filled_from(baseline),
                    repos: repo_states,
                },
                started_at,
                left_out: Some(left_out),
            },
            stat_cache,
        })
    }

    /// Like [`Self::scan`], but answers from the stat cache if the watcher has seen no change.
    pub fn scan_if_changed(
        &self,
        store: &AnchorStore,
        repo_states: Vec<RepoState>,
        job: &AnchorJob,
    ) -> Result<TreeScan> {
        let started_at = stat_cache::now();
        if !self.stat_cache.is_current(&self.root) {
            return self.scan(store, repo_states, job);
        }

        let version = Version {
            manifest: self
                .stat_cache
                .manifest
                .filled_from(&store.baseline().manifest),
            repos: repo_states,
        };
        Ok(TreeScan {
            result: ScanResult {
                version,
                started_at,
                left_out: None,
            },
            stat_cache: self.stat_cache.clone(),
            notices: Vec::new(),
        })
    }
}

/// A path whose content does not travel, because it is too large or cannot be read.
pub struct UnreadPath<'a> {
    path: &'a [u8],
    kind: FileKind,
}

pub fn unread_paths<'a>(kinds: impl Iterator<Item = (&'a [u8], FileKind)>) -> Vec<UnreadPath<'a>> {
    kinds
        .filter(|(_, kind)| kind.is_unread())
        .map(|(path, kind)| UnreadPath { path, kind })
        .collect()
}

/// Tells the user which paths of a folder do not travel, with one notice for each reason.
pub fn left_out_notices(listing: &Listing, unread: &[UnreadPath<'_>]) -> Vec<String> {
    let notices = [
        notice(
            "Left out because they look like secrets (name them in .worktreeinclude to send them)",
            left_because(listing, SkipReason::Secret),
        ),
        notice(
            "The metadata of nested repositories is left out, though their files travel",
            left_because(listing, SkipReason::Repository),
        ),
        notice(
            "Left out because they are sockets, pipes or devices",
            left_because(listing, SkipReason::Special),
        ),
        notice(
            "Left out because they are over sync.max_file_bytes or sync.max_bytes",
            unread_because(unread, FileKind::Oversized),
        ),
        notice(
            "Left out because they cannot be read",
            unread_because(unread, FileKind::Unreadable),
        ),
        notice(
            "There are more files than sync.max_files; among those left out",
            Vec::from_iter(listing.overflow.as_deref()),
        ),
    ];
    notices.into_iter().flatten().collect()
}

fn notice(why: &str, paths: Vec<&[u8]>) -> Option<String> {
    Some(format!("{why}: {}", path::show_list(paths)?))
}

fn left_because(listing: &Listing, reason: SkipReason) -> Vec<&[u8]> {
    let left = listing.skipped.iter().filter(|(why, _)| *why == reason);
    let mut paths: Vec<&[u8]> = left.map(|(_, path)| &path[..]).collect();
    paths.sort();
    paths
}

fn unread_because<'a>(unread: &[UnreadPath<'a>], kind: FileKind) -> Vec<&'a [u8]> {
    let of_kind = unread.iter().filter(|unread| unread.kind == kind);
    of_kind.map(|unread| unread.path).collect()
}
