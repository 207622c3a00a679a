//! All that a publish needs from the anchor. It is gathered first, so that checkpoints go on while
//! a remote is slow.

use std::collections::BTreeMap;

use bytes::Bytes;
use gateway_config::workspace::PublishConfig;
use gateway_domain::advice::{Problem, Remedy};
use outrigger_protocol::control::PublishRequest;
use outrigger_workspace::{
    git::{Git, lfs},
    path,
};

use super::{network::NetworkRunner, remote::GitRemote, step_failed, users_work::UsersWork};
use crate::{
    Error, Result,
    git::{
        ObjectId, Repos,
        history::{self, CommitRange},
    },
    job::AnchorJob,
    open::OpenAnchor,
    project::{self, ProjectFinder},
    review::{self, SessionWork},
    store::{Version, record::PublishRecord},
};

/// From each of the session's commits to its signed copy.
pub type SignedCopies = BTreeMap<ObjectId, ObjectId>;

/// What is published, and where to.
pub struct PublishSource {
    pub remote: GitRemote,
    /// The id of the checkpoint that is published.
    pub checkpoint: u64,
    pub branch: String,
    /// The session's commits.
    pub range: CommitRange,
    /// The tips of the user's own history: the commit that they had checked out, and any that they
    /// were merging.
    pub users_commits: Vec<ObjectId>,
    pub users_work: UsersWork,
    pub anchor_git: Git,
    /// The copies that earlier publishes have signed. `None` when commits are pushed as they are.
    pub signed_copies: Option<SignedCopies>,
    /// The last publish, if it went to the same remote. Otherwise its fields are empty.
    pub earlier: PublishRecord,
    /// The checkpoint's manifest, if all of it is committed.
    pub committed_manifest: Option<Bytes>,
    pub has_lfs_objects: bool,
    /// What the user is told about what is left out.
    pub notes: Vec<String>,
}

impl PublishSource {
    /// It also gives the user's repository the commits, under no name.
    pub fn gather(
        anchor: &mut OpenAnchor,
        request: &PublishRequest,
        settings: &PublishConfig,
        job: &AnchorJob,
    ) -> Result<Self> {
        let OpenAnchor {
            store,
            repos,
            notices,
            ..
        } = anchor;
        let Some(top) = repos.top() else {
            let why = "the folder is not a git repository";
            return Err(Error::Unpublishable(Problem::new(why, Remedy::Apply)));
        };
        let work = SessionWork::of_checkpoint(store, repos, request.checkpoint, job)?;
        let Some(range) = work.commits() else {
            let why = "the session has no commits; ask the agent to commit";
            return Err(Error::Unpublishable(Problem::new(why, Remedy::OrApply)));
        };
        let checkpoint = work.checkpoint;
        let version = work.version;

        let checkout = ProjectFinder::new(store).find(&request.dir)?;
        checkout.git(top)?;
        if !request.dry_run {
            project::remember_move(&checkout, store, repos, notices, job)?;
        }
        let network = NetworkRunner {
            folder: checkout.root.clone(),
            max_silence: settings.timeout,
        };
        let remote = GitRemote::find(network, wanted_remote(request, settings))?;
        checkout
            .fetch_commit(top, &range.head)
            .map_err(|error| step_failed("copy the commits into your repository", &error))?;

        let work = SessionWork::of_version(store, repos, version);
        let branch = top.seed.branch.clone();
        let mut notes = remote.notes.clone();
        let mut committed_manifest = None;
        match path::show_list(work.uncommitted(top)?.iter().map(|change| change.path)) {
            Some(paths) => notes.push(format!("Uncommitted work is left out: {paths}")),
            None if work.has_submodule_changes() => {}
            None => committed_manifest = Some(work.version.manifest.chunk_list().clone()),
        }
        notes.extend(submodule_note(repos, store.base(), &work.version, &branch));

        let published = &store.state().published;
        Ok(Self {
            checkpoint,
            range,
            users_commits: review::users_commits(store, top),
            users_work: UsersWork::gather(store, repos, top, &work.version, job)?,
            anchor_git: top.git().clone(),
            signed_copies: settings.sign.then(|| signed_copies(published)),
            earlier: if published.remote == remote.url {
                published.clone()
            } else {
                PublishRecord::default()
            },
            committed_manifest,
            has_lfs_objects: top.seed.lfs && !lfs::objects(&top.files.dir).is_empty(),
            remote,
            branch,
            notes,
        })
    }

    /// Git in the user's repository.
    pub fn users_git(&self) -> Git {
        self.remote.network.local_git()
    }

    /// The head, as a list of tips.
    pub fn tips(&self) -> &[ObjectId] {
        std::slice::from_ref(&self.range.head)
    }

    /// The session's own commits, children first.
    pub fn session_commits(&self) -> Result<Vec<ObjectId>> {
        history::between(&self.users_git(), self.tips(), self.range.base.as_slice())
    }
}

fn wanted_remote<'a>(request: &'a PublishRequest, settings: &'a PublishConfig) -> Option<&'a str> {
    if request.remote.is_empty() {
        settings.remote.as_deref()
    } else {
        Some(&request.remote)
    }
}

fn signed_copies(published: &PublishRecord) -> SignedCopies {
    let copies = published.signed_copies.iter();
    copies
        .map(|(commit, copy)| (ObjectId::trusted(commit), ObjectId::trusted(copy)))
        .collect()
}

fn submodule_note(
    repos: &Repos,
    base: &Version,
    version: &Version,
    branch: &str,
) -> Option<String> {
    let moved = repos
        .submodules()
        .filter(|repo| version.repos[repo.number].head != base.repos[repo.number].head);
    let paths = path::show_list(moved.map(|repo| repo.prefix()))?;
    Some(format!(
        "Commits in submodules are not pushed; they are on {branch} in {paths}"
    ))
}
