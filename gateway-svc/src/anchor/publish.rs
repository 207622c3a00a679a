//! Pushing the session branch, from the user's own repository and with their credentials. Nothing runs in the anchor
//! but plumbing that reads commits, and no hook runs anywhere. Every step can be repeated.

use std::path::PathBuf;

use bstr::ByteSlice;
use outrigger_protocol::control::{Commit, PublishRequest, PublishResponse};
use outrigger_workspace::{
    Change, Item, Kind,
    git::{Git, Repository, blob_id, lfs},
    path,
};
use tokio::sync::OwnedMutexGuard;

use super::{
    Anchor, Error, Result,
    diff::MAX_TEXT,
    error::brief,
    forge::{PullRequest, without_credentials},
    job::Job,
    record::{Ledger, Published},
    work::Work,
};
use crate::{config::workspace::Publish, failpoint, store::workspaces::Update, text};

/// What would be pushed, and where.
struct Target {
    git: Git,
    head: String,
    branch: String,
    /// A name or a URL, as git takes it.
    remote: String,
    /// Without credentials.
    url: String,
}

/// One publish, from the moment at which it stops needing the anchor.
struct Push {
    target: Target,
    /// What we last pushed to this remote, if anything.
    earlier: String,
    /// The record once the push is done.
    published: Published,
    has_lfs: bool,
    /// The user's checkout.
    folder: PathBuf,
    commits: Vec<Commit>,
    notes: Vec<String>,
    _turn: OwnedMutexGuard<()>,
}

impl Anchor {
    /// Refuses if the head is not `only_commit`. Checkpoints go on while it waits for the remote or the forge.
    pub async fn publish(&self, request: &PublishRequest, only_commit: Option<&str>) -> Result<PublishResponse> {
        let turn = self.publishing.clone().lock_owned().await;
        let (asked, only_commit) = (request.clone(), only_commit.map(String::from));
        let prepare = move |work: &mut Work, job: &Job| work.prepare_push(&asked, only_commit.as_deref(), turn, job);
        let record = async |push: &Push| {
            let published = push.published.clone();
            self.run(None, move |work, job| work.record_published(&published, job)).await
        };
        let push = self.run(None, prepare).await?;
        let mut push = Job::run(None, move |_| push.send().map(|()| push)).await?;
        record(&push).await?;
        if !request.no_pull_request && push.published.pull_request.is_empty() {
            let (place, request) = (self.place.clone(), request.clone());
            push = Job::run(None, move |_| push.open_pull_request(&place.publish, &request)).await?;
            record(&push).await?;
        }
        let Push { target, published, notes, .. } = push;
        let (commit, pull_request_url) = (published.commit, published.pull_request);
        Ok(PublishResponse { commit, remote: target.url, branch: target.branch, pull_request_url, notes })
    }
}

impl Push {
    fn send(&self) -> Result<()> {
        let (Target { git, branch, remote, url, .. }, earlier) = (&self.target, &self.earlier);
        let commit = &self.published.commit;
        let push = || {
            if self.has_lfs {
                git.command("lfs push").args([remote, commit]).output()?;
            }
            // A rewritten branch replaces only what we pushed ourselves.
            let is_ancestor = || git.command("merge-base --is-ancestor").args([earlier, commit]).answer();
            let lease = (!earlier.is_empty() && !is_ancestor().is_ok_and(|yes| yes.is_some()))
                .then(|| format!("--force-with-lease=refs/heads/{branch}:{earlier}"));
            let push = |lease: Option<&String>| {
                let options = "--quiet --no-verify --no-follow-tags --recurse-submodules=no";
                let push = git.command(&format!("-c protocol.ext.allow=never push {options}")).args(lease);
                push.args(["--", remote, &format!("{commit}:refs/heads/{branch}")]).output()
            };
            // A lease also refuses a branch that has been deleted, which a plain push makes again.
            match push(lease.as_ref()) {
                Err(refusal) if lease.is_some() => Ok(push(None).or(Err(refusal))?),
                pushed => Ok(pushed?),
            }
        };
        failpoint!("publish.push.before");
        push().map_err(failed(&format!("push to {url}")))?;
        failpoint!("publish.push.after");
        Ok(())
    }

    fn open_pull_request(mut self, settings: &Publish, request: &PublishRequest) -> Result<Self> {
        let Self { target: Target { url, branch, .. }, folder, commits, .. } = &self;
        let opened = PullRequest { settings, folder, url, branch, request, commits }.open();
        match opened.map_err(failed(&format!("open a pull request, although {branch} was pushed")))? {
            Ok(address) => self.published.pull_request = address,
            Err(why_not) => self.notes.extend(why_not),
        }
        Ok(self)
    }
}

impl Work {
    pub fn publish_summary(&self, request: &PublishRequest) -> Result<String> {
        let Target { head, branch, url, .. } = self.target(request)?;
        let commits = self.commits()?;
        let latest = commits.first().map(|commit| commit.subject.as_str()).unwrap_or_default();
        let also = if request.no_pull_request { "" } else { ", and open a pull request" };
        Ok(format!("Push {} commit(s) up to {head} ({latest}) to {branch} on {url}{also}", commits.len()))
    }

    /// Gives the user's repository the commits, and notes all that the rest of a publish needs from the anchor.
    fn prepare_push(
        &mut self,
        request: &PublishRequest,
        only_commit: Option<&str>,
        turn: OwnedMutexGuard<()>,
        job: &Job,
    ) -> Result<Push> {
        let target = self.target(request)?;
        let Target { head, branch, url, .. } = &target;
        if let Some(approved) = only_commit.filter(|approved| approved != head) {
            return Err(Error::Unpublishable(format!("{approved} was approved, but the branch has moved to {head}")));
        }
        self.give_commit(0, head).map_err(failed("copy the commits into your repository"))?;
        let commit = if self.place.publish.sign {
            self.sign(&target, job).map_err(failed("sign the commits"))?
        } else {
            head.clone()
        };

        let uncommitted = path::list(self.uncommitted()?.iter().map(|change| change.path));
        let is_all = uncommitted.is_none() && !self.work_done().any(|change| self.is_in_submodule(change.path));
        let manifest = is_all.then(|| self.ledger.baseline.manifest.clone());
        let mut notes = Vec::from_iter(uncommitted.map(|paths| format!("Uncommitted work was left out: {paths}")));
        let moved = (1..self.repositories.len())
            .filter(|&number| self.baseline.standings[number].head != self.base.standings[number].head);
        let moved = path::list(moved.map(|number| &self.repositories[number].rules.prefix));
        notes.extend(
            moved.map(|paths| format!("Commits in submodules were not pushed; they are on {branch} in {paths}")),
        );
        let before = Some(self.ledger.published.clone()).filter(|before| before.remote == *url).unwrap_or_default();
        let (signed, pull_request) = (self.ledger.published.signed.clone(), before.pull_request);
        Ok(Push {
            earlier: before.commit,
            published: Published { remote: url.clone(), commit, manifest, signed, pull_request },
            has_lfs: self.setup.origins[0].seed.lfs && !lfs::objects(&self.repositories[0].dir).is_empty(),
            folder: self.users_folder(0),
            commits: self.commits()?,
            notes,
            target,
            _turn: turn,
        })
    }

    /// The session's changes to files that its head commit does not have.
    pub fn uncommitted(&self) -> Result<Vec<Change<'_>>> {
        let (standing, base, seed) =
            (&self.baseline.standings[0], &self.base.standings[0].index, &self.setup.origins[0].seed);
        let is_staged = Repository::staged_paths(&self.repositories[0].git, standing)?;
        let mut uncommitted = Vec::new();
        for change in self.work_done().filter(|change| !self.is_in_submodule(change.path)) {
            let runs = |side: Option<Item<'_>>| side.is_some_and(|item| item.kind == Kind::Executable);
            let id = standing.index.table().find(change.path).and_then(|row| standing.index.file(row).1);
            let is_committed = match (change.to, id) {
                (None, None) if standing.head.is_empty() => true,
                _ if is_staged(change.path) => false,
                _ if runs(change.from) != runs(change.to)
                    && runs(change.to) != standing.index.is_executable(change.path) =>
                {
                    false
                }
                (Some(item), Some(id)) if item.content.size() <= MAX_TEXT => {
                    let data = item.content.load(self)?;
                    let is_id = |data: &[u8]| blob_id(data, seed.sha256) == id;
                    is_id(&data)
                        || is_id(&data.replace("\r\n", "\n"))
                        || seed.lfs && is_id(lfs::pointer_to(&data).as_bytes())
                }
                (Some(_), Some(_)) => base.table().get(change.path) != standing.index.table().get(change.path),
                (to, id) => to.is_none() && id.is_none(),
            };
            uncommitted.extend((!is_committed).then_some(change));
        }
        Ok(uncommitted)
    }

    pub fn is_in_submodule(&self, path: &[u8]) -> bool {
        self.repositories[1..].iter().any(|own| path::within(path, &own.rules.prefix))
    }

    fn record_published(&mut self, published: &Published, job: &Job) -> Result<()> {
        self.commit(
            "workspace.publish",
            Ledger { published: published.clone(), ..self.ledger.clone() },
            Update::default(),
            job,
        )
    }

    fn target(&self, request: &PublishRequest) -> Result<Target> {
        let refuse = |why: &str| Error::Unpublishable(why.into());
        let branch =
            self.setup.branch().ok_or_else(|| refuse("the folder is not a git repository; use `gateway-svc apply`"))?;
        let head = self.range().and(self.ledger.baseline.head());
        let head = head
            .ok_or_else(|| refuse("the session has no commits; ask the agent to commit, or use `gateway-svc apply`"))?;
        let git = self.users_git(0)?;
        let names = git.command("remote").text()?;
        let names: Vec<&str> = names.lines().collect();
        let usual = names.iter().find(|name| **name == "origin" || names.len() == 1).copied();
        let remote = Some(request.remote.as_str())
            .filter(|remote| !remote.is_empty())
            .or(self.place.publish.remote.as_deref())
            .or(usual);
        let remote = remote.ok_or_else(|| {
            refuse("the repository has no remote called origin; pass --remote, or set publish.remote")
        })?;
        let url = match remote {
            _ if remote.starts_with('-') || remote.contains(char::is_control) => {
                return Err(refuse("that is not a remote's name or URL"));
            }
            _ if names.contains(&remote) => git.command("remote get-url --push").arg(remote).text()?,
            _ if remote.contains(['/', ':']) => remote.into(),
            _ => {
                return Err(refuse(&format!(
                    "there is no remote called {remote}; the repository has: {}",
                    names.join(", ")
                )));
            }
        };
        Ok(Target {
            head: head.into(),
            branch: branch.into(),
            remote: remote.into(),
            url: without_credentials(&url),
            git,
        })
    }

    /// Makes signed copies of the commits under a ref of their own, and gives the last. Earlier copies are reused.
    fn sign(&mut self, target: &Target, job: &Job) -> Result<String> {
        let log = self.repositories[0]
            .git
            .command("log -z --reverse --topo-order --date=raw --format=%H%x00%T%x00%P%x00%an%x00%ae%x00%ad%x00%B");
        let log = log.args(self.range().unwrap_or_default()).arg("--").output()?;
        let fields: Vec<_> = log.split_str("\0").map(|field| field.to_str_lossy()).collect();
        let (git, earlier) = (&target.git, &self.ledger.published.signed);
        let mut published = Published { signed: Default::default(), ..self.ledger.published.clone() };
        for [id, tree, parents, name, email, date, message] in fields.as_chunks().0 {
            job.check()?;
            let copy = match earlier.get(&**id) {
                Some(copy) => copy.clone(),
                None => {
                    let parents = parents
                        .split_ascii_whitespace()
                        .map(|parent| published.signed.get(parent).map_or(parent, String::as_str));
                    let commit =
                        git.command("commit-tree -S").args(parents.flat_map(|parent| ["-p", parent])).arg(&**tree);
                    let commit = commit.env("GIT_AUTHOR_NAME", &**name).env("GIT_AUTHOR_EMAIL", &**email);
                    commit
                        .env("GIT_AUTHOR_DATE", format!("@{date}"))
                        .feed(message.as_bytes())?
                        .trim_ascii()
                        .to_str_lossy()
                        .into()
                }
            };
            published.signed.insert(id.to_string(), copy);
        }
        let tip =
            published.signed.get(&target.head).ok_or(outrigger_workspace::Error::Malformed("the history"))?.clone();
        let name = target.branch.strip_prefix("outrigger/").unwrap_or(&target.branch);
        git.command("update-ref").args([&format!("refs/outrigger/published/{name}"), &tip]).output()?;
        self.record_published(&published, job)?;
        Ok(tip)
    }
}

fn failed(step: &str) -> impl FnOnce(Error) -> Error + use<> {
    let step = step.to_owned();
    |error| Error::Publish { step, cause: brief(&without_credentials(&text::chain(&error))) }
}
