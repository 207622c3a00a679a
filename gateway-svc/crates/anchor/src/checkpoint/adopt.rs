//! Adoption: bringing the tree and its repositories to a recorded version.
//!
//! The order is: store the content, record the target, write, record that it is done. Writing again
//! is harmless, so whoever next finds a recorded target finishes it. The tree's files are not
//! flushed: after a restart of the machine, whatever the disk lost of them is written again from
//! the content file.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use gateway_support::failpoint;
use outrigger_workspace::{
    IGNORE_PROGRESS, Leftovers, Manifest, OnProgress, PathChange,
    path::{self, native},
    stat_cache::{self, BOOT_ID},
    walk::{self, TreeWalk},
    write::{FileTimes, OnConflict, TreeWriter},
};

use crate::{
    Result, files,
    job::AnchorJob,
    open::OpenAnchor,
    project,
    store::{RefusedPath, Version, archive_refused},
};

/// The only writer of an anchor's working files, once the anchor exists.
pub struct Adopter<'a> {
    anchor: &'a mut OpenAnchor,
    job: &'a AnchorJob,
}

impl<'a> Adopter<'a> {
    pub fn new(anchor: &'a mut OpenAnchor, job: &'a AnchorJob) -> Self {
        Self { anchor, job }
    }

    /// Repairs what a reboot has lost, and finishes an adoption that a crash has interrupted.
    pub fn recover(&mut self) -> Result<()> {
        if self.anchor.store.state().has_rebooted() {
            self.repair_after_reboot()?;
        }
        let Some(record) = &self.anchor.store.state().adopting else {
            return Ok(());
        };
        let target = self.anchor.store.load_version(record)?;
        self.adopt_and_export(&target)
    }

    /// Adopts the target, and gives its commits to the user's repository.
    pub fn adopt_and_export(&mut self, target: &Version) -> Result<()> {
        self.adopt(target)?;
        let anchor = &mut *self.anchor;
        project::export_branches(
            &mut anchor.store,
            &anchor.repos,
            &mut anchor.notices,
            self.job,
        )
    }

    /// Changes the tree from the baseline to the target, which becomes the baseline. It does
    /// nothing unless the stored state says that a version is being adopted.
    pub fn adopt(&mut self, target: &Version) -> Result<()> {
        if self.anchor.store.state().adopting.is_none() {
            return Ok(());
        }

        // A submodule's folder can be removed only once its `.git` file is gone.
        for repo in self.anchor.repos.iter() {
            if !target.manifest.is_folder(repo.prefix()) {
                repo.files.unlink(&self.anchor.tree.root);
            }
        }
        let reached = Version {
            manifest: self.move_files(&target.manifest)?,
            repos: target.repos.clone(),
        };
        failpoint!("workspace.files_written");
        self.move_repositories(&reached)?;
        failpoint!("workspace.refs_written");

        let store = &mut self.anchor.store;
        let record = store.put_version(&reached)?;
        store.update("workspace.adopted", self.job, |state| {
            state.baseline = record;
            state.adopting = None;
            state.written_at = stat_cache::now();
        })?;
        store.set_baseline(reached);
        Ok(())
    }

    /// Moves each repository's head and index to the version's, unless the stored baseline has the
    /// same.
    pub fn move_repositories(&self, version: &Version) -> Result<()> {
        let OpenAnchor {
            store, repos, tree, ..
        } = &*self.anchor;
        let recorded = &store.state().baseline.repositories;

        for (repo, target) in repos.iter().zip(&version.repos) {
            if recorded.get(repo.number) != Some(&target.to_proto()) {
                let index_matches = store.index_matches(repo.number, version);
                repo.files
                    .set_state(&repo.seed, target, &index_matches, tree.stat_cache())?;
            }
            repo.files.link(&tree.root)?;
        }
        Ok(())
    }

    /// Changes the working files from the baseline's to the target's, and gives what was reached.
    fn move_files(&mut self, target: &Manifest) -> Result<Manifest> {
        let spec = self.anchor.store.spec.clone();
        let baseline = self.anchor.store.baseline().manifest.clone();
        let tree = &mut self.anchor.tree;
        if tree.stat_cache().manifest != baseline {
            // The write makes the cache forget how the tree differed from the baseline, and the
            // watcher would not report those differences a second time.
            tree.stop_watching();
        }

        // A change to the ignore rules may expose files that were ignored. They are nobody's edits.
        let changes: Vec<_> = baseline.changes(target).collect();
        let may_expose_files = Leftovers::can_result_from(&changes, &spec.rules);
        if may_expose_files {
            let before = TreeWalk::new(
                &tree.root,
                walk::TransferSide::Gateway,
                &spec.rules,
                &baseline,
            );
            tree.leftovers.before_write(before)?;
        }

        let reached = self.write(&changes, target)?;

        if may_expose_files {
            let tree = &mut self.anchor.tree;
            let after = TreeWalk::new(
                &tree.root,
                walk::TransferSide::Gateway,
                &spec.rules,
                &reached,
            );
            tree.leftovers.after_write(after)?;
            // Folders that were ignored are not watched.
            tree.stop_watching();
        }
        Ok(reached)
    }

    /// Writes changes that lead to `target`, and gives as much of it as this disk could take. The
    /// rest is archived.
    fn write(&mut self, changes: &[PathChange<'_>], target: &Manifest) -> Result<Manifest> {
        let OpenAnchor {
            store,
            tree,
            notices,
            ..
        } = &mut *self.anchor;
        let displaced_folder = store.home.displaced_folder();
        let tick: OnProgress<'_> = if changes.len() > 1 {
            &failpoint_while_writing
        } else {
            IGNORE_PROGRESS
        };
        let writer = TreeWriter {
            times: &FileTimes::default(),
            root: &tree.root,
            stat_cache: tree.stat_cache(),
            source: store,
            on_conflict: OnConflict::Displace(&displaced_folder),
            on_progress: tick,
        };
        let written = writer.write(changes)?;

        let mut failed: Vec<RefusedPath> = written
            .failed
            .iter()
            .map(|(path, reason)| RefusedPath {
                path: path.to_vec(),
                reason: reason.clone(),
            })
            .collect();
        failed.sort();
        let reached = without_failed(target, &store.baseline().manifest, &failed);
        let stat_cache = written.stat_cache(tree.stat_cache(), reached.clone());
        tree.set_stat_cache(stat_cache, store);

        if let Some(paths) = path::show_list(&written.displaced) {
            notices.push(format!(
                "Files that were in the way in the anchor are now in {}: {paths}",
                displaced_folder.display()
            ));
        }
        notices.extend(archive_refused(store, target, &failed, self.job)?.notice);
        Ok(reached)
    }

    /// Writes again what differs from the baseline although nobody has touched it since it was
    /// written.
    fn repair_after_reboot(&mut self) -> Result<()> {
        self.repair_git_links()?;

        let found = self.anchor.scan(self.job)?.version.manifest;
        let baseline = self.anchor.store.baseline().manifest.clone();
        let written_at = self.anchor.store.state().written_at;
        let root = self.anchor.tree.root.path();
        let lost: Vec<_> = found
            .changes(&baseline)
            .filter(|change| {
                change.to.is_some() && is_untouched_since(root, change.path, written_at)
            })
            // With no `from`, whatever is there is displaced and not overwritten.
            .map(|change| PathChange {
                from: None,
                ..change
            })
            .collect();
        let repaired = found.with(lost.iter().map(|change| (change.path, change.to)));
        self.write(&lost, &repaired)?;

        self.anchor
            .store
            .update("workspace.mended", self.job, |state| {
                state.written_in_boot = BOOT_ID.clone();
                if !lost.is_empty() {
                    state.written_at = stat_cache::now();
                }
            })
    }

    /// Writes again each `.git` file that the reboot has left empty.
    fn repair_git_links(&self) -> Result<()> {
        let root = &self.anchor.tree.root;
        for repo in self.anchor.repos.iter() {
            let link = root.path().join(native(repo.prefix())).join(".git");
            if fs::metadata(link).is_ok_and(|file| file.len() == 0) {
                repo.files.unlink(root);
                repo.files.link(root)?;
            }
        }
        Ok(())
    }
}

fn failpoint_while_writing(_bytes: u64) -> outrigger_workspace::Result<()> {
    failpoint!("workspace.writing");
    Ok(())
}

/// The target, with the baseline's version of each path that failed or lies in a folder that did.
/// So a path that could not be changed does not count as deleted.
fn without_failed(target: &Manifest, baseline: &Manifest, failed: &[RefusedPath]) -> Manifest {
    let mut unchanged = Vec::new();
    if !failed.is_empty() {
        for (path, _) in target.items() {
            let mut upwards = std::iter::once(path).chain(path::ancestors(path));
            if upwards.any(|path| RefusedPath::is_among(failed, path)) {
                unchanged.push((path, baseline.get(path)));
            }
        }
    }
    target.with(unchanged)
}

/// Whether a path last changed before `time`. For a missing path, the nearest folder above it
/// tells.
fn is_untouched_since(root: &Path, path: &[u8], time: i64) -> bool {
    let mut upwards = std::iter::once(path)
        .chain(path::ancestors(path))
        .chain([&b""[..]]);
    let nearest = upwards.find_map(|path| fs::symlink_metadata(root.join(native(path))).ok());
    nearest.is_some_and(|nearest| files::nanoseconds(nearest.ctime(), nearest.ctime_nsec()) < time)
}
