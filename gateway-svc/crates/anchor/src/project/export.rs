//! Giving the session branch to the user's repository. Their working tree, index and HEAD are never touched.

use std::{
    fs,
    path::{Path, PathBuf},
};

use outrigger_workspace::{
    At,
    git::{Git, lfs},
    path::native,
};

use super::{Error, Result, error::brief, job::Job, project::Project, work::Work};
use gateway_store::workspaces::Update;
use gateway_support::failpoint;

/// A branch for the session that the user's repository does not have yet.
pub(super) fn free_branch(origin: &Path, name: &str) -> String {
    let plain = |c: char| {
        if c.is_alphanumeric() || c == '_' {
            c
        } else {
            '-'
        }
    };
    let is_sound = !name.contains("..")
        && !name.starts_with('.')
        && !name.ends_with('.')
        && !name.ends_with(".lock");
    let name: String = name
        .chars()
        .map(|c| if c == '.' && is_sound { c } else { plain(c) })
        .collect();
    let listed = Git::Users(origin.into())
        .command("for-each-ref --format=%(refname:lstrip=2) refs/heads/outrigger")
        .text();
    let taken = listed.unwrap_or_default();
    // A branch called just `outrigger` leaves no room for any below it.
    let first = format!(
        "outrigger{}{name}",
        if taken == "outrigger" { '-' } else { '/' }
    );
    let mut candidates =
        std::iter::once(first.clone()).chain((2..).map(|number: u32| format!("{first}-{number}")));
    candidates
        .find(|branch| taken.lines().all(|line| line != branch))
        .unwrap_or_default()
}

/// Gives one git directory the LFS objects of another. They never change, so a hard link is as good as a copy.
pub(super) fn share_lfs(from: &Path, to: &Path, ids: Vec<String>) -> Result<()> {
    for name in ids.iter().map(|id| lfs::object_path(id)) {
        let from = from.join(&name);
        let to = to.join(&name);
        if from.exists() && !to.exists() {
            let partial = to.with_extension("partial");
            let copy = |_| fs::copy(&from, &partial).and_then(|_| fs::rename(&partial, &to));
            to.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::hard_link(&from, &to).or_else(copy))
                .at("write", &to)?;
        }
    }
    Ok(())
}

/// HEAD is detached during a rebase, so git does not list the branch as checked out.
fn is_being_rebased(common_dir: &Path, branch: &str) -> bool {
    let linked = fs::read_dir(common_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let files =
        |dir: PathBuf| ["rebase-merge", "rebase-apply"].map(|way| dir.join(way).join("head-name"));
    let names = |file| fs::read_to_string(file).is_ok_and(|name| name.trim_end() == branch);
    linked.chain([common_dir.into()]).flat_map(files).any(names)
}

impl Work {
    /// Exports each head that has moved. What cannot be exported is told, and tried again at the next checkpoint.
    pub fn export(&mut self, job: &Job) -> Result<()> {
        let mut ledger = self.ledger.clone();
        for (number, exported) in ledger.exported.iter_mut().enumerate() {
            let head = &self.baseline.standings[number].head;
            if head == exported || head.is_empty() {
                continue;
            }
            failpoint!("workspace.exporting");
            match self
                .export_branch(number, head)
                .unwrap_or_else(|error| Some(brief(&gateway_text::chain(&error))))
            {
                None => head.clone_into(exported),
                Some(why) => {
                    let branch = &self.setup.origins[number].seed.branch;
                    let folder = self.users_folder(number);
                    self.notices.push(format!(
                        "{branch} was not updated in {}: {why}",
                        folder.display()
                    ));
                }
            }
        }
        self.commit("workspace.export", ledger, Update::default(), job)
    }

    /// Where one of the user's repositories was last known to be.
    pub fn users_folder(&self, number: usize) -> PathBuf {
        native(&self.location().root)
            .join(native(&self.repositories[number].rules.prefix))
            .components()
            .collect()
    }

    /// Git in one of the user's repositories, if the project is still where it was.
    pub fn users_git(&self, number: usize) -> Result<Git> {
        self.project("")?
            .git(&self.repositories[number].rules.prefix)
    }

    /// Gives the user's repository a commit with its history and LFS objects, under no name.
    pub fn give_commit(&self, project: &Project, number: usize, commit: &str) -> Result<()> {
        let dir = &self.repositories[number].dir;
        let git = project.git(&self.repositories[number].rules.prefix)?;
        share_lfs(
            dir,
            &self.users_common_dir(project, number)?,
            lfs::objects(dir),
        )?;
        let settings =
            "-c protocol.file.allow=always -c protocol.version=2 -c fetch.writeCommitGraph=false";
        let options = "--quiet --no-tags --no-prune --no-write-fetch-head --no-auto-gc --no-recurse-submodules";
        git.command(&format!("{settings} fetch {options} --"))
            .arg(dir)
            .arg(commit)
            .output()?;
        // The anchor's history is cut short, and a fetch that cannot join it to the user's only warns.
        git.command("rev-list --quiet")
            .args([commit, "--not", "--all"])
            .output()
            .or(Err(Error::HistoryGone))?;
        Ok(())
    }

    /// Gives the reason if the branch is the user's to keep as it is.
    fn export_branch(&self, number: usize, head: &str) -> Result<Option<String>> {
        let project = self.project("")?;
        let git = project.git(&self.repositories[number].rules.prefix)?;
        let branch = format!("refs/heads/{}", self.setup.origins[number].seed.branch);
        let listed = git
            .command("for-each-ref --format=%(objectname)%09%(worktreepath)")
            .arg(&branch)
            .text()?;
        let (tip, worktree) = listed.split_once('\t').unwrap_or((&listed, ""));
        if tip == head {
            return Ok(None);
        }
        if !worktree.is_empty()
            || is_being_rebased(&self.users_common_dir(&project, number)?, &branch)
        {
            return Ok(Some("it is checked out there".into()));
        }
        // A commit that the anchor has is the session's, and stays there under a ref.
        if !tip.is_empty()
            && self.repositories[number]
                .having("commit", [tip])?
                .is_empty()
        {
            return Ok(Some("it holds commits of your own".into()));
        }
        self.give_commit(&project, number, head)?;
        git.command("update-ref -m outrigger")
            .args([&branch, head, tip])
            .output()?;
        Ok(None)
    }
}
