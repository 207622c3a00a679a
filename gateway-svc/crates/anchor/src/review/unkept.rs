//! What deleting a session would take the last copy of.

use outrigger_workspace::path;

use super::session_work::SessionWork;
use crate::{
    Result, files,
    git::{
        ObjectId, Repo, Repos,
        side_refs::{self, SideRef},
    },
    job::AnchorJob,
    open::OpenAnchor,
    project::ProjectFinder,
    store::{AnchorStore, Version, record::VersionRecord},
};

/// Gathers a phrase for each kind of work that is only in the anchor.
struct UnkeptSearch<'a> {
    store: &'a AnchorStore,
    repos: &'a Repos,
    found: Vec<String>,
}

/// Names every kind of work that is only in the anchor, if there is any.
pub fn unkept_work(anchor: &mut OpenAnchor, job: &AnchorJob) -> Result<Option<String>> {
    let scan = anchor.scan(job)?;
    let mut search = UnkeptSearch {
        store: &anchor.store,
        repos: &anchor.repos,
        found: Vec::new(),
    };
    search.check_baseline()?;
    search.check_edits(&scan.version);
    search.check_heads(&scan.version);
    search.check_left_behind(job)?;
    search.check_side_refs()?;
    search.check_folders();

    let mut found = search.found;
    if let Some(paths) = scan.left_out.and_then(|left_out| left_out.other_paths) {
        found.push(format!(
            "files that are only in its anchor, since they do not travel: {paths}"
        ));
    }
    if found.is_empty() {
        return Ok(None);
    }
    Ok(Some(found.join("; ")))
}

/// The side refs of every repository, each as its id and subject.
pub fn describe_side_refs(repos: &Repos) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (repo, state) in repos.iter().zip(repos.read_states()?) {
        lines.extend(side_refs::list(repo, &state)?.iter().map(SideRef::describe));
    }
    Ok(lines)
}

impl UnkeptSearch<'_> {
    fn check_baseline(&mut self) -> Result<()> {
        let state = self.store.state();
        let unkept = if state.divergence.is_some() {
            "a box's work that was never resolved with the anchor"
        } else if !state.unfinished_writes.is_empty() {
            "an apply or undo that was interrupted, and has to be finished or undone"
        } else if !self.are_files_kept(self.store.baseline())? {
            "changes that were never applied or published"
        } else {
            return Ok(());
        };
        self.found.push(unkept.into());
        Ok(())
    }

    fn check_edits(&mut self, now: &Version) {
        let edits = self.store.baseline().file_changes(now);
        if let Some(paths) = path::show_list(edits.map(|edit| edit.path)) {
            self.found
                .push(format!("edits that were made in its anchor: {paths}"));
        }
    }

    fn check_heads(&mut self, now: &Version) {
        for (repo, state) in self.repos.iter().zip(&now.repos) {
            let mut heads = vec![
                state.head.clone(),
                self.store.baseline().repos[repo.number].head.clone(),
            ];
            heads.dedup();
            let unkept = heads
                .into_iter()
                .flatten()
                .find(|head| !self.is_commit_kept(repo, head));
            if let Some(head) = unkept {
                self.found.push(format!(
                    "commits that no branch of your repository has, up to {head:.12}"
                ));
            }
        }
    }

    /// Looks for checkpoints that the workspace has turned away from, and whose work is nowhere
    /// else.
    fn check_left_behind(&mut self, job: &AnchorJob) -> Result<()> {
        let state = self.store.state();
        let mut ids = Vec::new();
        for checkpoint in self.store.checkpoints(job)?.iter().rev() {
            if state.left_behind.contains(&checkpoint.id)
                && self.has_own_work(&checkpoint.version)?
            {
                ids.push(checkpoint.id.to_string());
            }
        }

        if let Some(ids) = path::show_list(ids) {
            self.found.push(format!(
                "work that a restore or a divergence left behind, in checkpoint {ids}"
            ));
        }
        Ok(())
    }

    fn check_side_refs(&mut self) -> Result<()> {
        if !describe_side_refs(self.repos)?.is_empty() {
            let unkept = "a stash or another branch whose commits are only in its anchor (`git log \
                          --all` there shows them)";
            self.found.push(unkept.into());
        }
        Ok(())
    }

    fn check_folders(&mut self) {
        let home = &self.store.home;
        for (folder, what) in [
            (
                home.refused_folder(),
                "files or commits that its anchor refused",
            ),
            (
                home.displaced_folder(),
                "files that were in the way in its anchor",
            ),
            (
                home.worktrees_folder(),
                "a linked git worktree, whose files are in no checkpoint",
            ),
        ] {
            if files::entries_of(&folder).next().is_some() {
                self.found
                    .push(format!("{what} (see {})", folder.display()));
            }
        }
    }

    /// Whether an earlier version has files or commits that neither the baseline nor the user has.
    fn has_own_work(&self, record: &VersionRecord) -> Result<bool> {
        let version = self.store.load_version(record)?;
        let baseline = self.store.baseline();
        if version.manifest != baseline.manifest && !self.are_files_kept(&version)? {
            return Ok(true);
        }

        for (repo, state) in self.repos.iter().zip(&version.repos) {
            let Some(head) = state.head.clone() else {
                continue;
            };
            let present_head = baseline.repos[repo.number].head.clone();
            let is_in_baseline = repo.is_ancestor(Some(&head), present_head.as_ref());
            if !is_in_baseline.unwrap_or(false) && !self.is_commit_kept(repo, &head) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the user has been given a version's files, or has merged a commit that holds them
    /// all.
    fn are_files_kept(&self, version: &Version) -> Result<bool> {
        let files = version.manifest.chunk_list();
        let state = self.store.state();
        if *files == self.store.spec.base.manifest
            || Some(files) == state.published.manifest.as_ref()
        {
            return Ok(true);
        }

        let finder = ProjectFinder::new(self.store);
        let checkout = finder.in_place();
        let is_replaced = checkout
            .as_ref()
            .is_ok_and(|checkout| finder.is_replaced(checkout));
        if *files == state.applied_manifest && !is_replaced {
            return Ok(true);
        }

        let work = SessionWork::of_version(self.store, self.repos, version.clone());
        let (Some(top), Some(commits)) = (self.repos.top(), work.commits()) else {
            return Ok(false);
        };
        let is_merged = checkout.is_ok_and(|checkout| checkout.has_merged(top, &commits.head));
        Ok(is_merged && !work.has_submodule_changes() && work.uncommitted(top)?.is_empty())
    }

    /// Whether a commit is the base's, was published, or is reached by a ref of the user's.
    fn is_commit_kept(&self, repo: &Repo, commit: &ObjectId) -> bool {
        let is_base = self.store.base().repos[repo.number].head.as_ref() == Some(commit);
        if is_base || commit.as_str() == self.store.state().published.commit {
            return true;
        }
        let checkout = ProjectFinder::new(self.store).in_place();
        checkout.is_ok_and(|checkout| checkout.has_ref_reaching(repo, commit))
    }
}
