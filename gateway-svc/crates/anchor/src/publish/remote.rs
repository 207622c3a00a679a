//! The remote that a publish goes to: which it is, what it has, and pushing to it.

use std::collections::HashSet;

use bstr::ByteSlice;
use gateway_domain::advice::{Problem, Remedy};

use super::{network::NetworkRunner, url::without_credentials};
use crate::{
    Error, Result,
    git::{ObjectId, history},
    job::AnchorJob,
};

/// How many branches' new commits are fetched to learn what the remote has. Beyond that, a plan may
/// list commits that the remote has already.
const MAX_FETCHED: usize = 1000;

/// One of the user's git remotes, or a URL that they have given.
pub struct GitRemote {
    pub network: NetworkRunner,
    /// The name of the remote in the user's repository, if it has one.
    name: Option<String>,
    /// What git is given for reading, and for pushing: a name or a URL. Both must lead to the same
    /// repository, although a remote can have a different URL for each.
    read_from: String,
    push_to: String,
    /// The URL that is pushed to, without credentials.
    pub url: String,
    /// What the user is told about the choice.
    pub notes: Vec<String>,
}

/// What a remote has.
pub struct RemoteState {
    /// The tips of its branches and tags, as far as the user's repository has those commits too.
    pub tips: Vec<ObjectId>,
    /// The tip of the session's branch there.
    pub branch_tip: Option<ObjectId>,
}

struct RemoteRef {
    name: String,
    id: ObjectId,
}

impl GitRemote {
    /// `wanted` is a name or a URL. Without it, the remote is `origin`, or the only one.
    pub fn find(network: NetworkRunner, wanted: Option<&str>) -> Result<Self> {
        let listed = network.local_git().command("remote").text()?;
        let names: Vec<&str> = listed.lines().collect();
        let wanted = match (wanted, &names[..]) {
            (Some(wanted), _) => wanted,
            (None, [only]) => only,
            (None, _) if names.contains(&"origin") => "origin",
            (None, _) => {
                let why = "the repository has no remote called origin";
                return Err(Error::Unpublishable(Problem::new(why, Remedy::NameRemote)));
            }
        };
        if wanted.starts_with('-') || wanted.contains(char::is_control) {
            return Err(Error::Unpublishable(
                "that is not a remote's name or URL".into(),
            ));
        }

        let mut remote = Self {
            network,
            name: None,
            read_from: wanted.into(),
            push_to: wanted.into(),
            url: without_credentials(wanted),
            notes: Vec::new(),
        };
        if names.contains(&wanted) {
            remote.look_up(wanted)?;
        } else if !wanted.contains(['/', ':']) {
            return Err(Error::Unpublishable(
                format!(
                    "there is no remote called {wanted}; the repository has: {}",
                    names.join(", ")
                )
                .into(),
            ));
        }
        Ok(remote)
    }

    /// Asks the remote, since tracking refs may be out of date either way. Objects may be fetched,
    /// but no ref changes.
    pub fn state(&self, branch: &str, job: &AnchorJob) -> Result<RemoteState> {
        let refs = self.list_refs(job)?;
        let git = self.network.local_git();
        let ids: Vec<ObjectId> = refs.iter().map(|found| found.id.clone()).collect();
        let mut present = history::sizes(&git, &ids)?;

        let branch = format!("refs/heads/{branch}");
        let mut followed = self.tracked_branches()?;
        followed.extend(["HEAD".into(), branch.clone()]);
        let unknown: Vec<&str> = refs
            .iter()
            .filter(|found| followed.contains(&found.name) && !present.contains_key(&found.id))
            .map(|found| found.id.as_str())
            .take(MAX_FETCHED)
            .collect();
        if !unknown.is_empty() {
            self.fetch(&unknown, job)?;
            present = history::sizes(&git, &ids)?;
        }

        let session_branch = refs.into_iter().find(|found| found.name == branch);
        Ok(RemoteState {
            tips: present.into_keys().collect(),
            branch_tip: session_branch.map(|found| found.id),
        })
    }

    pub fn push_lfs_objects(&self, commit: &ObjectId, job: &AnchorJob) -> Result<()> {
        self.network
            .git(&["lfs", "push", &self.push_to, commit.as_str()], job)?;
        Ok(())
    }

    /// Moves the branch forwards or, if it still stands at `replacing`, anywhere.
    pub fn push(
        &self,
        commit: &ObjectId,
        branch: &str,
        replacing: Option<&ObjectId>,
        job: &AnchorJob,
    ) -> Result<()> {
        let force = replacing.map(|tip| format!("--force-with-lease=refs/heads/{branch}:{tip}"));
        let refspec = format!("{commit}:refs/heads/{branch}");
        let mut arguments = vec![
            "push",
            "--progress",
            "--no-verify",
            "--no-follow-tags",
            "--recurse-submodules=no",
        ];
        arguments.extend(force.as_deref());
        arguments.extend(["--", &self.push_to, &refspec]);
        self.network.git(&arguments, job)?;
        Ok(())
    }

    /// Fills in the URLs of the user's remote with this name.
    fn look_up(&mut self, name: &str) -> Result<()> {
        let git = self.network.local_git();
        let push_urls = git
            .command("remote get-url --push --all")
            .arg(name)
            .text()?;
        let push_url = push_urls.lines().next().unwrap_or_default();
        if git.command("remote get-url").arg(name).text()? != push_url {
            self.read_from = push_url.into();
        }

        // The plan is true of one repository only.
        if push_urls.lines().count() > 1 {
            self.push_to = push_url.into();
            self.notes.push(format!(
                "{name} has several push URLs, and only the first is used; a URL can be given as the remote"
            ));
        }
        self.name = Some(name.into());
        self.url = without_credentials(push_url);
        Ok(())
    }

    fn list_refs(&self, job: &AnchorJob) -> Result<Vec<RemoteRef>> {
        let arguments = [
            "ls-remote",
            "--",
            &self.read_from,
            "HEAD",
            "refs/heads/*",
            "refs/tags/*",
        ];
        let listed = self.network.git(&arguments, job)?;
        Ok(listed
            .to_str_lossy()
            .lines()
            .filter_map(RemoteRef::parse)
            .collect())
    }

    fn fetch(&self, commits: &[&str], job: &AnchorJob) -> Result<()> {
        let mut arguments = vec![
            "fetch",
            "--progress",
            "--no-tags",
            "--no-prune",
            "--no-write-fetch-head",
            "--no-auto-gc",
            "--no-recurse-submodules",
            "--",
            &self.read_from,
        ];
        arguments.extend(commits);
        self.network.git(&arguments, job)?;
        Ok(())
    }

    /// The remote's branches that the user fetches, under the names that they have on the remote.
    fn tracked_branches(&self) -> Result<HashSet<String>> {
        let Some(name) = &self.name else {
            return Ok(HashSet::new());
        };
        let prefix = format!("refs/remotes/{name}/");
        let list = self
            .network
            .local_git()
            .command("for-each-ref --format=%(refname)");
        let listed = list.arg(&prefix).text()?;
        let branches = listed.lines().filter_map(|line| line.strip_prefix(&prefix));
        Ok(branches
            .map(|branch| format!("refs/heads/{branch}"))
            .collect())
    }
}

impl RemoteRef {
    /// Reads a line of `git ls-remote`. Warnings and the like give `None`.
    fn parse(line: &str) -> Option<Self> {
        let (id, name) = line.split_once('\t')?;
        Some(Self {
            name: name.into(),
            id: ObjectId::parse(id)?,
        })
    }
}
