//! The remote that a publish goes to: which it is, what it has, and pushing to it.

use std::collections::HashSet;

use bstr::ByteSlice;
use outrigger_workspace::git::is_id;

use super::{forge::without_credentials, network::Network};
use crate::{Error, Result, history, job::Job};

/// Branches whose new commits are fetched to learn what the remote has. Beyond that, a plan lists too much.
const MAX_FETCHED: usize = 1000;

pub struct Remote {
    pub network: Network,
    /// The name of one of the user's remotes, if it is one.
    name: Option<String>,
    /// A name or a URL, for reading and for pushing. A remote can have a different URL for each.
    read_from: String,
    push_to: String,
    /// Without credentials.
    pub url: String,
    pub notes: Vec<String>,
}

/// What a remote has, as far as the user's repository knows those commits too.
pub struct RemoteState {
    pub tips: Vec<String>,
    /// The tip of the session's branch there.
    pub branch_tip: Option<String>,
}

impl Remote {
    /// `wanted` is a name or a URL. Without it, `origin` or the only remote.
    pub fn find(network: Network, wanted: Option<&str>) -> Result<Self> {
        let refuse = |why: &str| Error::Unpublishable(why.into());
        let git = network.local();
        let names = git.command("remote").text()?;
        let names: Vec<&str> = names.lines().collect();
        let usual = names
            .iter()
            .find(|name| **name == "origin" || names.len() == 1)
            .copied();
        let wanted = wanted.or(usual).ok_or_else(|| {
            refuse(
                "the repository has no remote called origin; pass --remote, or set publish.remote",
            )
        })?;
        if wanted.starts_with('-') || wanted.contains(char::is_control) {
            return Err(refuse("that is not a remote's name or URL"));
        }
        let mut remote = Self {
            network,
            name: None,
            read_from: wanted.into(),
            push_to: wanted.into(),
            url: without_credentials(wanted),
            notes: Vec::new(),
        };
        if !names.contains(&wanted) {
            if wanted.contains(['/', ':']) {
                return Ok(remote);
            }
            return Err(refuse(&format!(
                "there is no remote called {wanted}; the repository has: {}",
                names.join(", ")
            )));
        }
        let push_urls = git
            .command("remote get-url --push --all")
            .arg(wanted)
            .text()?;
        let url = push_urls.lines().next().unwrap_or_default();
        if git.command("remote get-url").arg(wanted).text()? != url {
            remote.read_from = url.into();
        }
        // The plan is true of one repository only.
        if push_urls.lines().count() > 1 {
            remote.push_to = url.into();
            remote.notes.push(format!(
                "{wanted} has several push URLs, and only the first is used; --remote takes a URL"
            ));
        }
        remote.name = Some(wanted.into());
        remote.url = without_credentials(url);
        Ok(remote)
    }

    /// Asks the remote, since tracking refs may be out of date either way. Objects may be fetched; no ref changes.
    pub fn state(&self, branch: &str, job: &Job) -> Result<RemoteState> {
        let patterns = ["HEAD", "refs/heads/*", "refs/tags/*"];
        let listed = self.network.git(
            &[&["ls-remote", "--", &self.read_from][..], &patterns].concat(),
            job,
        )?;
        let listed = listed.to_str_lossy();
        let refs: Vec<(String, &str)> = listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .filter(|(id, _)| is_id(id))
            .map(|(id, name)| (id.to_owned(), name))
            .collect();
        let git = self.network.local();
        let ids = || refs.iter().map(|(id, _)| id);
        let mut present = history::sizes(&git, ids())?;

        let branch = format!("refs/heads/{branch}");
        let mut followed = self.tracked_branches()?;
        followed.extend(["HEAD".into(), branch.clone()]);
        let unknown = refs
            .iter()
            .filter(|(id, name)| followed.contains(*name) && !present.contains_key(id));
        let unknown: Vec<&str> = unknown
            .map(|(id, _)| id.as_str())
            .take(MAX_FETCHED)
            .collect();
        if !unknown.is_empty() {
            let fetch = "fetch --progress --no-tags --no-prune --no-write-fetch-head --no-auto-gc --no-recurse-submodules";
            let mut arguments: Vec<&str> = fetch.split(' ').collect();
            arguments.extend(["--", &self.read_from]);
            arguments.extend(unknown);
            self.network.git(&arguments, job)?;
            present = history::sizes(&git, ids())?;
        }
        let branch_tip = refs
            .iter()
            .find(|(_, name)| *name == branch)
            .map(|(id, _)| id.clone());
        Ok(RemoteState {
            tips: present.into_keys().collect(),
            branch_tip,
        })
    }

    pub fn push_lfs(&self, commit: &str, job: &Job) -> Result<()> {
        self.network
            .git(&["lfs", "push", &self.push_to, commit], job)
            .map(drop)
    }

    /// Moves the branch forwards or, if it still stands at `replacing`, anywhere.
    pub fn push(
        &self,
        commit: &str,
        branch: &str,
        replacing: Option<&str>,
        job: &Job,
    ) -> Result<()> {
        let lease = replacing.map(|tip| format!("--force-with-lease=refs/heads/{branch}:{tip}"));
        let refspec = format!("{commit}:refs/heads/{branch}");
        let mut arguments = vec![
            "push",
            "--progress",
            "--no-verify",
            "--no-follow-tags",
            "--recurse-submodules=no",
        ];
        arguments.extend(lease.as_deref());
        arguments.extend(["--", &self.push_to, &refspec]);
        self.network.git(&arguments, job).map(drop)
    }

    /// The remote's branches that the user fetches, under their names there.
    fn tracked_branches(&self) -> Result<HashSet<String>> {
        let Some(name) = &self.name else {
            return Ok(HashSet::new());
        };
        let prefix = format!("refs/remotes/{name}/");
        let listed = self
            .network
            .local()
            .command("for-each-ref --format=%(refname)")
            .arg(&prefix)
            .text()?;
        Ok(listed
            .lines()
            .filter_map(|line| Some(format!("refs/heads/{}", line.strip_prefix(&prefix)?)))
            .collect())
    }
}
