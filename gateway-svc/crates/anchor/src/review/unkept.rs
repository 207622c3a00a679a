//! What deleting a session would take the last copy of.

use std::{fs, path::Path};

use outrigger_workspace::{Change, path};

use super::{Result, job::Job, work::Work};

impl Work {
    /// Names every kind of work that is only in the anchor, if there is any.
    pub fn unkept_work(&mut self, job: &Job) -> Result<Option<String>> {
        let look = self.look_now(job)?;
        let mut found = Vec::from_iter(self.ledger.unkept_work(&self.setup).map(String::from));
        let edits = self
            .baseline
            .manifest
            .changes(&look.version.manifest)
            .filter_map(Change::of_files);
        if let Some(paths) = path::list(edits.map(|edit| edit.path)) {
            found.push(format!("edits that were made in its anchor: {paths}"));
        }
        for (number, standing) in look.version.standings.iter().enumerate() {
            let mut heads = vec![&standing.head, &self.baseline.standings[number].head];
            heads.dedup();
            if let Some(head) = heads
                .into_iter()
                .find(|head| !self.is_commit_kept(number, head))
            {
                found.push(format!(
                    "commits that no branch of your repository has, up to {head:.12}"
                ));
            }
        }
        if let Some(ids) = self.abandoned_checkpoints(job)? {
            found.push(format!(
                "work that a restore or a divergence left behind, in checkpoint {ids}"
            ));
        }
        if !self.describe_aside()?.is_empty() {
            let stash = "a stash or another branch whose commits are only in its anchor (`git log --all` there shows them)";
            found.push(stash.into());
        }
        for (name, what) in [
            ("refused", "files or commits that its anchor refused"),
            ("set-aside", "files that were in the way in its anchor"),
            (
                "git/worktrees",
                "a linked git worktree, whose files are in no checkpoint",
            ),
        ] {
            let folder = self.place.folder.join(name);
            if has_entries(&folder) {
                found.push(format!("{what} (see {})", folder.display()));
            }
        }
        if let Some(paths) = look.left_out {
            found.push(format!(
                "files that are only in its anchor, since they do not travel: {paths}"
            ));
        }
        Ok((!found.is_empty()).then(|| found.join("; ")))
    }

    /// Whether a commit is the session's start, was published, or is reached by a ref in the user's repository.
    fn is_commit_kept(&self, number: usize, commit: &str) -> bool {
        if commit.is_empty()
            || commit == self.base.standings[number].head
            || commit == self.ledger.published.commit
        {
            return true;
        }
        let Ok(git) = self.users_git(number) else {
            return false;
        };
        let unreached = git
            .command("rev-list -1")
            .args([commit, "--not", "--all", "--"])
            .output();
        unreached.is_ok_and(|commits| commits.is_empty())
    }

    /// Lists the checkpoints that the workspace has turned away from, and whose files are nowhere else.
    fn abandoned_checkpoints(&self, job: &Job) -> Result<Option<String>> {
        let mut checkpoints = job.finish(self.place.checkpoints())?;
        checkpoints.retain(|checkpoint| self.ledger.left_behind.contains(&checkpoint.id));
        checkpoints.retain(|checkpoint| checkpoint.state.manifest != self.ledger.baseline.manifest);
        checkpoints
            .retain(|checkpoint| !self.ledger.is_kept(&checkpoint.state.manifest, &self.setup));
        Ok(path::list(
            checkpoints
                .iter()
                .rev()
                .map(|checkpoint| checkpoint.id.to_string()),
        ))
    }
}

fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}
