//! Bringing the tree and its repositories to a recorded state.
//!
//! The order is: stage the content, record the target, write, mark done. Writing again is harmless, so whoever next
//! finds a recorded target finishes it. The tree's files are not flushed: after a restart of the machine, whatever
//! the disk lost of them is written again from the content file.

use std::{fs, os::unix::fs::MetadataExt};

use outrigger_workspace::{
    Change, Leftovers, Manifest, UNWATCHED,
    path::{self, native},
    snapshot,
    walk::{Side, Walk},
    write::{Surprise, Writer},
};

use super::{
    Result,
    job::Job,
    record::BOOT,
    work::{Version, Work},
};
use gateway_store::workspaces::Update;
use gateway_support::failpoint;

/// Commits that the session branch has left behind.
pub(super) const KEPT: &str = "refs/outrigger/kept/";

impl Work {
    pub fn finish_adoption(&mut self, job: &Job) -> Result<()> {
        if self.ledger.boot != *BOOT {
            self.mend(job)?;
        }
        let Some(state) = &self.ledger.adopting else {
            return Ok(());
        };
        self.adopt(&self.version(state)?, job)?;
        self.export(job)
    }

    /// Changes the tree from the baseline to the target, if the ledger says that it is being adopted.
    pub fn adopt(&mut self, target: &Version, job: &Job) -> Result<()> {
        if self.ledger.adopting.is_none() {
            return Ok(());
        }
        for repository in self
            .repositories
            .iter()
            .filter(|own| !target.manifest.is_folder(&own.rules.prefix))
        {
            repository.unlink(&self.root);
        }
        let from = self.baseline.manifest.clone();
        if self.seen.manifest != from {
            // The cache is about to forget what it saw beside the baseline, and no event would tell of that again.
            self.seen.watch = None;
        }
        let changes: Vec<_> = from.changes(&target.manifest).collect();
        let exposes_files = Leftovers::can_result_from(&changes, &self.setup.rules);
        if exposes_files {
            self.leftovers.before_write(Walk::new(
                &self.root,
                Side::Gateway,
                &self.setup.rules,
                &from,
            ))?;
        }
        let manifest = self.write(&changes, &target.manifest, job)?;
        if exposes_files {
            self.leftovers.after_write(Walk::new(
                &self.root,
                Side::Gateway,
                &self.setup.rules,
                &manifest,
            ))?;
            // Folders that were ignored are not watched.
            self.seen.watch = None;
        }
        failpoint!("workspace.files_written");
        let reached = Version {
            manifest,
            standings: target.standings.clone(),
        };
        self.set_repositories(&reached)?;
        failpoint!("workspace.refs_written");
        let mut ledger = self.ledger.clone();
        ledger.baseline = self.keep(&reached)?;
        ledger.adopting = None;
        ledger.written_at = snapshot::now();
        self.commit("workspace.adopted", ledger, Update::default(), job)?;
        self.baseline = reached;
        Ok(())
    }

    /// Writes changes that lead to `target`, and gives as much of it as this disk could take.
    fn write(&mut self, changes: &[Change<'_>], target: &Manifest, job: &Job) -> Result<Manifest> {
        let aside = self.place.folder.join("set-aside");
        let halfway = |_| {
            failpoint!("workspace.writing");
            Ok(())
        };
        let tick = if changes.len() > 1 {
            &halfway
        } else {
            UNWATCHED
        };
        let writer = Writer {
            root: &self.root,
            seen: &self.seen,
            source: self,
            surprise: Surprise::SetAside(&aside),
            tick,
        };
        let written = writer.write(changes)?;
        let mut failed: Vec<_> = written
            .failed
            .iter()
            .map(|(path, why)| (path.to_vec(), why.clone()))
            .collect();
        failed.sort();
        let is_failed = |path: &[u8]| {
            failed
                .binary_search_by(|(own, _)| own[..].cmp(path))
                .is_ok()
        };
        let lost = target.items().filter(|(path, _)| {
            !failed.is_empty() && (is_failed(path) || path::ancestors(path).any(is_failed))
        });
        // A path that could not be changed is not deleted.
        let reached = target.with(lost.map(|(path, _)| (path, self.baseline.manifest.get(path))));
        self.seen = written.snapshot(&self.seen, reached.clone());
        let notice = |paths| {
            format!(
                "Files that were in the way in the anchor are now in {}: {paths}",
                aside.display()
            )
        };
        self.notices
            .extend(path::list(&written.set_aside).map(notice));
        self.archive(target, &failed, job)?;
        Ok(reached)
    }

    /// Moves each repository to the version, unless it is there already.
    pub fn set_repositories(&self, version: &Version) -> Result<()> {
        for (number, (repository, standing)) in
            self.repositories.iter().zip(&version.standings).enumerate()
        {
            if self.ledger.baseline.repositories.get(number) != Some(&standing.state()) {
                repository.set(
                    &self.setup.origins[number].seed,
                    standing,
                    &self.likeness(number, version),
                    &self.seen,
                )?;
            }
            repository.link(&self.root)?;
        }
        Ok(())
    }

    /// Puts under refs the commits that no branch would reach once `next` is recorded.
    pub fn keep_tips(&self, now: &Version, next: &Version, is_diverged: bool) -> Result<()> {
        for (number, (now, next)) in now.standings.iter().zip(&next.standings).enumerate() {
            let branch = format!("refs/heads/{}", self.setup.origins[number].seed.branch);
            let branch = now
                .refs
                .iter()
                .find(|own| own.name == branch)
                .map(|own| &own.id);
            let mut old = Vec::from_iter(
                [&now.head, &self.baseline.standings[number].head]
                    .into_iter()
                    .chain(branch),
            );
            old.dedup();
            for (tip, from) in if is_diverged {
                vec![(&next.head, &now.head)]
            } else {
                old.into_iter().map(|old| (old, &next.head)).collect()
            } {
                if !self.descends(number, tip, from)? {
                    self.keep_commit(number, KEPT, tip)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the ref's name.
    pub fn keep_commit(&self, number: usize, under: &str, id: &str) -> Result<String> {
        let name = format!("{under}{id}");
        self.repositories[number].put(&name, format!("{id}\n").as_bytes())?;
        Ok(name)
    }

    /// Whether `head` is `ancestor` or comes after it. Everything comes after an unborn branch.
    pub fn descends(&self, number: usize, ancestor: &str, head: &str) -> Result<bool> {
        if ancestor.is_empty() || head.is_empty() || ancestor == head {
            return Ok(ancestor.is_empty() || ancestor == head);
        }
        Ok(self.repositories[number]
            .git
            .command("merge-base --is-ancestor")
            .args([ancestor, head])
            .answer()?
            .is_some())
    }

    /// Writes again what differs from the baseline although nobody has touched it since we wrote it.
    fn mend(&mut self, job: &Job) -> Result<()> {
        for repository in &self.repositories {
            if fs::metadata(
                self.root
                    .path()
                    .join(native(&repository.rules.prefix))
                    .join(".git"),
            )
            .is_ok_and(|file| file.len() == 0)
            {
                repository.unlink(&self.root);
                repository.link(&self.root)?;
            }
        }
        let found = self.look_now(job)?.version.manifest;
        let baseline = self.baseline.manifest.clone();
        let is_untouched = |path: &[u8]| {
            let mut upwards = std::iter::once(path)
                .chain(path::ancestors(path))
                .chain([&b""[..]]);
            let nearest = upwards
                .find_map(|path| fs::symlink_metadata(self.root.path().join(native(path))).ok());
            nearest.is_some_and(|nearest| {
                nearest.ctime() * 1_000_000_000 + nearest.ctime_nsec() < self.ledger.written_at
            })
        };
        let lost = found
            .changes(&baseline)
            .filter(|change| change.to.is_some() && is_untouched(change.path));
        // With no `from`, whatever is there is set aside and not overwritten.
        let lost: Vec<_> = lost
            .map(|change| Change {
                from: None,
                ..change
            })
            .collect();
        self.write(
            &lost,
            &found.with(lost.iter().map(|change| (change.path, change.to))),
            job,
        )?;
        let mut ledger = self.ledger.clone();
        ledger.boot = BOOT.clone();
        if !lost.is_empty() {
            ledger.written_at = snapshot::now();
        }
        self.commit("workspace.mended", ledger, Update::default(), job)
    }
}
