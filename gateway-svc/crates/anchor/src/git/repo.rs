//! The anchor's own repositories: the top one, and one for each submodule.

use bstr::ByteSlice;
use outrigger_protocol::workspace::Seed;
use outrigger_workspace::{
    git::{Git, GitIndex, RepoState, Repository, blob_id, lfs},
    path,
};

use super::ObjectId;
use crate::Result;

/// Where commits that the session branch has left behind are kept, by id.
pub const KEPT_REFS: &str = "refs/outrigger/kept/";
/// Where child sessions' commits are. These refs go to a box along with the session branch.
pub const CHILD_REFS: &str = "refs/outrigger/children/";

/// One of the anchor's repositories.
pub struct Repo {
    /// Its position in every list of repositories: in the rules, in a version and in a box's
    /// report.
    pub number: usize,
    /// Its git directory.
    pub files: Repository,
    /// What it was made from. A box makes its copy from the same.
    pub seed: Seed,
}

/// All of an anchor's repositories, the top one first. A plain folder has none.
pub struct Repos(Vec<Repo>);

impl Repo {
    pub fn git(&self) -> &Git {
        &self.files.git
    }

    /// Its folder in the workspace. It is empty for the top repository.
    pub fn prefix(&self) -> &[u8] {
        &self.files.rules.prefix
    }

    /// The full name of the session branch.
    pub fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.seed.branch)
    }

    /// Where the session branch stands. That is not the head if someone has checked out another.
    pub fn branch_tip(&self, state: &RepoState) -> Option<ObjectId> {
        let name = self.branch_ref();
        let branch = state.refs.iter().find(|found| found.name == name)?;
        Some(branch.id.clone())
    }

    /// Whether `head` is `ancestor` or comes after it. Everything comes after an unborn branch.
    pub fn is_ancestor(
        &self,
        ancestor: Option<&ObjectId>,
        head: Option<&ObjectId>,
    ) -> Result<bool> {
        match (ancestor, head) {
            (None, _) => Ok(true),
            (Some(_), None) => Ok(false),
            (Some(ancestor), Some(head)) if ancestor == head => Ok(true),
            (Some(ancestor), Some(head)) => {
                let check = self.git().command("merge-base --is-ancestor");
                Ok(check.args([ancestor, head]).output_if_any()?.is_some())
            }
        }
    }

    pub fn has_commits(&self, commits: &[ObjectId]) -> Result<bool> {
        self.has_objects("commit", commits)
    }

    /// Whether the repository has the files that `index` stages differently from `known`.
    pub fn has_staged_files(&self, index: &GitIndex, known: &GitIndex) -> Result<bool> {
        let mut staged = Vec::new();
        for (name, stage) in index.stages() {
            if !stage.is_gitlink() && known.table().get(name) != index.table().get(name) {
                staged.push(ObjectId::from_digest(stage.id));
            }
        }
        self.has_objects("blob", &staged)
    }

    /// Puts a commit under a ref that is named after it, below `folder`. Gives the ref's name.
    pub fn keep_commit(&self, folder: &str, id: &ObjectId) -> Result<String> {
        let name = format!("{folder}{id}");
        self.files.put(&name, format!("{id}\n").as_bytes())?;
        Ok(name)
    }

    /// The ids under which git may store a working file: as it is, with other line endings, or
    /// through LFS.
    pub fn possible_blob_ids(&self, data: &[u8]) -> Vec<ObjectId> {
        let mut ids = vec![self.blob_id(data)];
        if data.contains_str("\r\n") {
            ids.push(self.blob_id(&data.replace("\r\n", "\n")));
        }
        if self.seed.lfs {
            ids.push(self.blob_id(lfs::pointer_to(data).as_bytes()));
        }
        ids
    }

    fn blob_id(&self, data: &[u8]) -> ObjectId {
        ObjectId::from_digest(blob_id(data, self.seed.sha256))
    }

    fn has_objects(&self, kind: &str, ids: &[ObjectId]) -> Result<bool> {
        let found = self.files.existing_objects(kind, ids)?;
        Ok(found == ids)
    }

    /// Puts `tip` under a ref of its own, unless `head` reaches it.
    fn keep_unless_reached(&self, tip: Option<&ObjectId>, head: Option<&ObjectId>) -> Result<()> {
        if let Some(tip) = tip
            && !self.is_ancestor(Some(tip), head)?
        {
            self.keep_commit(KEPT_REFS, tip)?;
        }
        Ok(())
    }
}

impl Repos {
    pub fn new(repositories: Vec<Repository>, seeds: impl Iterator<Item = Seed>) -> Self {
        let numbered = repositories.into_iter().zip(seeds).enumerate();
        let repos = numbered.map(|(number, (files, seed))| Repo {
            number,
            files,
            seed,
        });
        Self(repos.collect())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Repo> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The repository at the top of the workspace, or `None` for a plain folder.
    pub fn top(&self) -> Option<&Repo> {
        self.0.first()
    }

    pub fn submodules(&self) -> impl Iterator<Item = &Repo> {
        self.0.iter().skip(1)
    }

    pub fn is_in_submodule(&self, path: &[u8]) -> bool {
        self.submodules()
            .any(|repo| path::is_within(path, repo.prefix()))
    }

    /// Asks git for each repository's head, index and refs.
    pub fn read_states(&self) -> Result<Vec<RepoState>> {
        self.iter()
            .map(|repo| Ok(repo.files.read_state()?))
            .collect()
    }

    /// Puts under refs the commits that no branch would reach once the repositories have moved to
    /// `next`: their heads `now` and in the `baseline`, and the tips of the session branch.
    pub fn keep_replaced_tips(
        &self,
        baseline: &[RepoState],
        now: &[RepoState],
        next: &[RepoState],
    ) -> Result<()> {
        for ((repo, now), next) in self.iter().zip(now).zip(next) {
            let mut tips = vec![
                now.head.clone(),
                baseline[repo.number].head.clone(),
                repo.branch_tip(now),
            ];
            tips.dedup();
            for tip in tips {
                repo.keep_unless_reached(tip.as_ref(), next.head.as_ref())?;
            }
        }
        Ok(())
    }

    /// Puts under refs the heads of a version that is not adopted, so that they stay reachable
    /// while the repositories stay as they are `now`.
    pub fn keep_unadopted_heads(&self, now: &[RepoState], unadopted: &[RepoState]) -> Result<()> {
        for ((repo, now), unadopted) in self.iter().zip(now).zip(unadopted) {
            repo.keep_unless_reached(unadopted.head.as_ref(), now.head.as_ref())?;
        }
        Ok(())
    }
}

impl std::ops::Index<usize> for Repos {
    type Output = Repo;

    fn index(&self, number: usize) -> &Repo {
        &self.0[number]
    }
}
