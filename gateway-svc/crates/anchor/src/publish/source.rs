//! All that a publish needs from the anchor. It is gathered first, so that checkpoints go on while a remote is slow.

use std::collections::BTreeMap;

use bytes::Bytes;
use outrigger_protocol::control::PublishRequest;
use outrigger_workspace::{
    git::{Git, lfs},
    path,
};

use super::{failed, mine::MyChanges, network::Network, remote::Remote};
use crate::{
    Error, Result,
    job::Job,
    record::Published,
    work::{Version, Work},
};

pub struct Source {
    pub remote: Remote,
    pub checkpoint: u64,
    pub branch: String,
    pub head: String,
    /// The commit that the session started from.
    pub base: Option<String>,
    /// The tips of the user's own history: the commit that they had checked out, and any that they were merging.
    pub users_commits: Vec<String>,
    /// The anchor's repository.
    pub own_git: Git,
    /// From a commit to its signed copy. `None` when commits are pushed as they are.
    pub signed: Option<BTreeMap<String, String>>,
    /// The last publish, if it went to the same remote.
    pub earlier: Published,
    /// The checkpoint's manifest, if all of it is committed.
    pub manifest: Option<Bytes>,
    pub has_lfs: bool,
    pub mine: MyChanges,
    pub notes: Vec<String>,
}

impl Work {
    /// Also gives the user's repository the commits, under no name.
    pub(super) fn publish_source(&mut self, request: &PublishRequest, job: &Job) -> Result<Source> {
        let refuse = |why: &str| Error::Unpublishable(why.into());
        let branch = self.setup.branch().map(String::from);
        let branch = branch
            .ok_or_else(|| refuse("the folder is not a git repository; use `gateway-svc apply`"))?;
        let reviewed = self.reviewed(request.checkpoint, job)?;
        let version = &reviewed.version;
        let head = self.range_of(version).and(version.head_commit());
        let head = head.ok_or_else(|| {
            refuse(
                "the session has no commits; ask the agent to commit, or use `gateway-svc apply`",
            )
        })?;
        let project = self.project(&request.dir)?;
        project.git(b"")?;
        if !request.dry_run {
            self.remember_project(&project, job)?;
        }
        let settings = &self.place.publish;
        let network = Network {
            folder: project.root.clone(),
            patience: settings.timeout,
        };
        let wanted = if request.remote.is_empty() {
            settings.remote.as_deref()
        } else {
            Some(request.remote.as_str())
        };
        let remote = Remote::find(network, wanted)?;
        self.give_commit(&project, 0, head)
            .map_err(failed("copy the commits into your repository"))?;

        let uncommitted = path::list(
            self.uncommitted_in(version)?
                .iter()
                .map(|change| change.path),
        );
        let is_all = uncommitted.is_none()
            && !self
                .work_done_in(version)
                .any(|change| self.is_in_submodule(change.path));
        let mut notes = remote.notes.clone();
        notes.extend(uncommitted.map(|paths| format!("Uncommitted work is left out: {paths}")));
        notes.extend(self.submodule_note(version, &branch));
        let published = &self.ledger.published;
        Ok(Source {
            checkpoint: reviewed.checkpoint,
            head: head.into(),
            base: self.setup.base.head().map(String::from),
            users_commits: self.users_commits(),
            own_git: self.repositories[0].git.clone(),
            signed: settings.sign.then(|| published.signed.clone()),
            earlier: if published.remote == remote.url {
                published.clone()
            } else {
                Published::default()
            },
            manifest: is_all.then(|| version.manifest.content().clone()),
            has_lfs: self.setup.origins[0].seed.lfs
                && !lfs::objects(&self.repositories[0].dir).is_empty(),
            mine: self.my_changes(version, job)?,
            remote,
            branch,
            notes,
        })
    }

    fn submodule_note(&self, version: &Version, branch: &str) -> Option<String> {
        let has_moved =
            |number: &usize| version.standings[*number].head != self.base.standings[*number].head;
        let moved = (1..self.repositories.len()).filter(has_moved);
        let paths = path::list(moved.map(|number| &self.repositories[number].rules.prefix))?;
        Some(format!(
            "Commits in submodules are not pushed; they are on {branch} in {paths}"
        ))
    }
}
