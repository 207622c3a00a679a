//! The user's checkout, and giving it commits. Its working tree, index and HEAD are never touched.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use outrigger_workspace::{
    IoContext,
    git::{Git, lfs},
    path::native,
};

use crate::{
    Error, Result,
    git::{ObjectId, Repo, checkout::share_lfs_objects},
    store::record::{AnchorSpec, ProjectLocation},
};

/// The user's checkout or plain folder, checked to be the one that the session started from.
pub struct UserCheckout {
    /// The top folder, with no link in its path.
    pub root: PathBuf,
    pub(super) whereabouts: Whereabouts,
}

/// How a project's place compares with what is stored.
pub(super) enum Whereabouts {
    /// It is the very folder that the session started from, at the same path. So the paths that the
    /// spec has noted still hold.
    Original(Arc<AnchorSpec>),
    /// It is at the stored path, but has moved there or been copied there since the start.
    Known,
    /// The user has just named this new place for it, which is not stored yet.
    JustMoved(ProjectLocation),
    /// The user has just named the original folder again, after naming another by mistake.
    BackAtOriginal(ProjectLocation),
}

impl UserCheckout {
    /// The folder of the user's counterpart of one of the anchor's repositories.
    pub fn folder(&self, repo: &Repo) -> PathBuf {
        repo_folder(&self.root, repo)
    }

    /// Git in that folder. It fails if the repository is gone, since git would otherwise find
    /// whichever lies above the folder.
    pub fn git(&self, repo: &Repo) -> Result<Git> {
        let folder = self.folder(repo);
        fs::metadata(folder.join(".git")).at("find the repository in", &folder)?;
        Ok(Git::Users(folder))
    }

    /// Where the user's repository has its hooks, worktrees and LFS objects.
    pub fn common_dir(&self, repo: &Repo) -> Result<PathBuf> {
        if let Whereabouts::Original(spec) = &self.whereabouts {
            return Ok(native(&spec.origins[repo.number].common_dir).into());
        }
        let printed = self
            .git(repo)?
            .command("rev-parse --git-common-dir")
            .output()?;
        let path = printed.strip_suffix(b"\n").unwrap_or(&printed);
        Ok(self.folder(repo).join(native(path)))
    }

    /// Gives the user's repository a commit with its history and LFS objects, under no name.
    pub fn fetch_commit(&self, repo: &Repo, commit: &ObjectId) -> Result<()> {
        let git = self.git(repo)?;
        let anchor_dir = &repo.files.dir;
        share_lfs_objects(
            anchor_dir,
            &self.common_dir(repo)?,
            &lfs::objects(anchor_dir),
        )?;

        let fetch = git.command(
            "-c protocol.file.allow=always -c protocol.version=2 -c fetch.writeCommitGraph=false \
             fetch --quiet --no-tags --no-prune --no-write-fetch-head --no-auto-gc \
             --no-recurse-submodules --",
        );
        fetch.arg(anchor_dir).arg(commit).output()?;

        // The anchor's history is cut short, and a fetch that cannot join it to the user's only
        // warns.
        let walk = git
            .command("rev-list --quiet")
            .arg(commit)
            .args(["--not", "--all"]);
        walk.output().map_err(|_| Error::HistoryGone)?;
        Ok(())
    }

    /// Whether the applies since the project was said to have moved went to another folder.
    pub fn is_back_at_original(&self) -> bool {
        matches!(self.whereabouts, Whereabouts::BackAtOriginal(_))
    }

    /// The branch that the user has checked out or, if HEAD is detached, the commit; and their
    /// newest stash entry. When this changes, git has replaced lines in their files.
    pub fn checked_out(&self, repo: &Repo) -> Option<String> {
        let git = self.git(repo).ok()?;
        let branch = git.command("symbolic-ref --quiet HEAD").text();
        let head = branch
            .or_else(|_| git.command("rev-parse HEAD").text())
            .ok()?;
        let stash = git.command("rev-parse --quiet --verify refs/stash").text();
        Some(format!("{head} {}", stash.unwrap_or_default()))
    }

    /// Whether the user's HEAD reaches the commit. A failure counts as no.
    pub fn has_merged(&self, repo: &Repo, commit: &ObjectId) -> bool {
        let Ok(git) = self.git(repo) else {
            return false;
        };
        git.command("merge-base --is-ancestor")
            .arg(commit)
            .arg("HEAD")
            .output()
            .is_ok()
    }

    /// Whether any ref of the user's repository reaches the commit. A failure counts as no.
    pub fn has_ref_reaching(&self, repo: &Repo, commit: &ObjectId) -> bool {
        let Ok(git) = self.git(repo) else {
            return false;
        };
        let unreached = git
            .command("rev-list -1")
            .arg(commit)
            .args(["--not", "--all", "--"]);
        unreached.output().is_ok_and(|commits| commits.is_empty())
    }
}

/// A repository's folder in a project at `root`, without a slash at its end.
pub(super) fn repo_folder(root: &Path, repo: &Repo) -> PathBuf {
    root.join(native(repo.prefix())).components().collect()
}
