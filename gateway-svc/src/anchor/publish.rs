//! Pushing the session branch, from the user's own repository and with their credentials. Nothing runs in the anchor
//! but plumbing that reads commits, and no hook runs anywhere. Every step can be repeated.

use outrigger_protocol::control::{PublishRequest, PublishResponse};
use outrigger_workspace::{
    Change, Item, Kind,
    git::{Git, Repository, blob_id, lfs},
    path,
};

use bstr::ByteSlice;

use super::{
    Error, Result,
    diff::MAX_TEXT,
    error::brief,
    forge::{PullRequest, without_credentials},
    job::Job,
    record::{Ledger, Published},
    work::Work,
};
use crate::{failpoint, store::workspaces::Update, text};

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

impl Work {
    pub fn publish_summary(&self, request: &PublishRequest) -> Result<String> {
        let Target { head, branch, url, .. } = self.target(request)?;
        let commits = self.commits()?;
        let latest = commits.first().map(|commit| commit.subject.as_str()).unwrap_or_default();
        let also = if request.no_pull_request { "" } else { ", and open a pull request" };
        Ok(format!("Push {} commit(s) up to {head} ({latest}) to {branch} on {url}{also}", commits.len()))
    }

    pub fn publish(
        &mut self,
        request: &PublishRequest,
        only_commit: Option<&str>,
        job: &Job,
    ) -> Result<PublishResponse> {
        let target = self.target(request)?;
        if let Some(approved) = only_commit.filter(|approved| *approved != target.head) {
            return Err(Error::Unpublishable(format!(
                "{approved} was approved, but the branch has moved to {}",
                target.head
            )));
        }
        let Target { git, head, branch, remote, url } = &target;
        self.give_commit(0, head).map_err(failed("copy the commits into your repository"))?;
        let commit = if self.place.publish.sign {
            self.sign(&target, job).map_err(failed("sign the commits"))?
        } else {
            head.clone()
        };

        let before = Some(self.ledger.published.clone()).filter(|before| before.remote == *url).unwrap_or_default();
        let push = || {
            if !lfs::objects(&self.repositories[0].dir).is_empty() && self.setup.origins[0].seed.lfs {
                git.command("lfs push").args([remote, &commit]).output()?;
            }
            // A rewritten branch replaces only what we pushed ourselves.
            let moves_on = || {
                git.command("merge-base --is-ancestor")
                    .args([&before.commit, &commit])
                    .answer()
                    .is_ok_and(|yes| yes.is_some())
            };
            let lease = (!before.commit.is_empty() && !moves_on())
                .then(|| format!("--force-with-lease=refs/heads/{branch}:{}", before.commit));
            let push = git.command(
                "-c protocol.ext.allow=never push --quiet --no-verify --no-follow-tags --recurse-submodules=no",
            );
            Ok(push.args(lease).args(["--", remote, &format!("{commit}:refs/heads/{branch}")]).output()?)
        };
        failpoint!("publish.push.before");
        push().map_err(failed(&format!("push to {url}")))?;
        failpoint!("publish.push.after");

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
        let signed = self.ledger.published.signed.clone();
        let mut published = Published { remote: url.clone(), commit: commit.clone(), manifest, signed, ..before };
        self.record_published(&published, job)?;
        if !request.no_pull_request && published.pull_request.is_empty() {
            let (folder, commits) = (self.users_folder(0), self.commits()?);
            let pull_request =
                PullRequest { settings: &self.place.publish, folder: &folder, url, branch, request, commits: &commits };
            match pull_request.open().map_err(failed(&format!("open a pull request, although {branch} was pushed")))? {
                Ok(address) => published.pull_request = address,
                Err(why_not) => notes.extend(why_not),
            }
            self.record_published(&published, job)?;
        }
        Ok(PublishResponse {
            commit,
            remote: target.url,
            branch: target.branch,
            pull_request_url: published.pull_request,
            notes,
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
