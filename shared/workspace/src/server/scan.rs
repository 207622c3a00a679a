//! The `Scan` call: describing the box's repositories and files as they are now.

use std::{collections::HashSet, fs, io, path::Path};

use outrigger_protocol::workspace::{Rules, ScanRequest, ScanResponse};
use rustix::io::Errno;

use super::{
    call::WorkspaceCall, report::RepositoryReporter, unlock::UnlockedPaths, workspace::BoxWorkspace,
};
use crate::{
    ChunkId, Error, IGNORE_PROGRESS, LentPaths, Result, StatCache,
    chunk::ChunksInFiles,
    error::is_shortage,
    git::{Git, Repository},
    scan::ContentSink,
    secret::SecretSearch,
    stat_cache::BOOT_ID,
    walk::{Listing, TransferSide, TreeWalk},
};

/// The most chunks from an interrupted write that a scan names. That is 25 GB of large files, in a
/// reply of 4 MB.
const MAX_SPARE_CHUNKS: usize = 100_000;

impl BoxWorkspace {
    pub fn scan(&mut self, call: &WorkspaceCall, mut request: ScanRequest) -> Result<ScanResponse> {
        let has_same_rules = request.rules.as_ref() == Some(&self.rules);
        self.take_rules_and_loan(&mut request)?;
        let secrets = SecretSearch::new(request.secrets);

        // Discard what the last scan offered.
        let packs_dir = self.state_dir.join("packs");
        fs::remove_dir_all(&packs_dir).ok();
        if !request.writing && !request.hold {
            call.spool.clear()?;
        }
        self.offered_git_files = ChunksInFiles::default();

        let reporter = RepositoryReporter {
            repositories: &self.repositories,
            previous_indexes: &self.indexes,
            packs_dir: &packs_dir,
            secrets: &secrets,
            offered: &mut self.offered_git_files,
        };
        let git = reporter.report_all(&request.known);

        let lineage = fs::read_to_string(self.lineage_file()).unwrap_or_default();
        let cache_file = self.stat_cache_file();
        let cache = self
            .stat_cache
            .get_or_insert_with(|| StatCache::load(&cache_file));
        let previous = cache.manifest.chunk_list().clone();

        let mut unlocked = UnlockedPaths::default();
        // Each pass may make more paths readable, which the next pass then looks into.
        let listing = loop {
            if request.writing && has_same_rules && cache.is_current(&call.root) {
                break Listing::default();
            }
            let watch = if request.leaving {
                cache.next_watch()
            } else {
                None
            };
            let walk = TreeWalk {
                extra_baseline_paths: &request.track,
                indexes: &git.indexes,
                leftovers: Some(&self.leftovers),
                lent: Some(&self.lent),
                name_cache: Some(&self.name_cache),
                watch: watch.as_ref(),
                ..TreeWalk::new(&call.root, TransferSide::Box, &self.rules, &cache.manifest)
            };
            let mut listing = walk.list()?;

            let scanned = if request.hold || !unlocked.is_empty() {
                scan_into_spool(call, &mut listing, cache, &unlocked)?
            } else {
                listing.scan(&call.root, cache, None, IGNORE_PROGRESS)?
            };
            if !unlocked.unlock_more(call.root.path(), &scanned.manifest) {
                let can_trust_watch = unlocked.is_empty() && listing.overflow.is_none();
                *cache = scanned;
                cache.watch = if can_trust_watch { watch } else { None };
                break listing;
            }
        };
        let mut with_secrets = Vec::new();
        if !request.writing {
            let found = self
                .secret_files
                .find(&call.root, &cache.manifest, &secrets);
            unlocked.restore(call.root.path());
            with_secrets = found?;
        }

        self.indexes = git.indexes;
        Ok(ScanResponse {
            manifest: cache.manifest.chunk_list().clone(),
            previous,
            lineage,
            boot: BOOT_ID.clone(),
            overflow: listing.overflow.unwrap_or_default().into(),
            has_ignored: listing.has_ignored,
            with_secrets,
            repositories: git.reports,
            spare: call.spool.list_chunks(MAX_SPARE_CHUNKS).into(),
        })
    }

    /// Takes what the request says of the paths that travel.
    fn take_rules_and_loan(&mut self, request: &mut ScanRequest) -> Result<()> {
        let rules = request.rules.take().unwrap_or_default();
        // If the box had no git at the last scan, a set-up command may have installed it since.
        let may_have_gained_git =
            request.writing && self.repositories.len() < rules.repositories.len();
        if rules != self.rules || may_have_gained_git {
            self.set_rules(rules)?;
        }

        let is_box_unused = request.writing && !self.written_file().exists();
        self.lent = LentPaths::new(std::mem::take(&mut request.lent), is_box_unused);
        if is_box_unused {
            request.track.append(&mut request.left_by_snapshot);
        }
        Ok(())
    }

    /// Takes on new rules, with their repositories if the box has git.
    fn set_rules(&mut self, rules: Rules) -> Result<()> {
        let had_git = !self.repositories.is_empty();
        let uses_git = !rules.repositories.is_empty() && (had_git || has_git(&self.root)?);
        self.repositories.clear();
        if uses_git {
            for repository_rules in &rules.repositories {
                let repository =
                    Repository::new(&self.root, ".git", repository_rules, TransferSide::Box);
                self.repositories.push(repository);
            }
        }
        self.rules = rules;
        Ok(())
    }
}

/// Scans, and copies what it reads into the spool. A later `Fetch` then finds those chunks even in
/// a file that keeps changing, or that has been made unreadable again.
fn scan_into_spool(
    call: &WorkspaceCall,
    listing: &mut Listing,
    cache: &StatCache,
    unlocked: &UnlockedPaths,
) -> Result<StatCache> {
    for listed in &mut listing.paths {
        if unlocked.covers(&listed.path) {
            // Spoil the stamp, so that the cache cannot vouch for the file and it is copied.
            listed.stamp.changed = 0;
        }
    }

    // A file that the cache vouches for is not changing, so `Fetch` can read it where it is.
    let steady_items = cache.vouch(&listing.paths).flatten();
    let steady_chunks: HashSet<ChunkId> = steady_items.flat_map(|item| item.chunks.ids()).collect();
    let sink = ContentSink {
        is_chunk_elsewhere: &|chunk| steady_chunks.contains(chunk),
        ..ContentSink::new(&call.spool)
    };
    listing.scan(&call.root, cache, Some(&sink), IGNORE_PROGRESS)
}

/// Whether the box has a git that works. A shortage of file descriptors or of processes says
/// nothing about that, and is an error.
fn has_git(folder: &Path) -> Result<bool> {
    match Git::Ours(folder.into()).command("version").output() {
        Ok(_) => Ok(true),
        Err(Error::Spawn { program, source }) if is_transient(&source) => {
            Err(Error::Spawn { program, source })
        }
        Err(_) => Ok(false),
    }
}

fn is_transient(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| is_shortage(errno) || errno == Errno::AGAIN)
}
