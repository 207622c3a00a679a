//! What a publish would change on the remote, worked out from what the remote has now.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io::{self, Seek, Write},
    path::Path,
};

use bstr::ByteSlice;
use outrigger_protocol::control::{DiffRequest, FileChange, PublishPlan};
use outrigger_workspace::{
    At,
    git::{Git, Run},
    path,
    write::tag,
};

use super::{failed, remote::RemoteState, screen, source::Source};
use crate::{
    Error, Result,
    diff::{self, MAX_FILES, MAX_TEXT},
    history::{self, Touch},
    job::Job,
};

/// Commits whose files a plan lists. Only a first push of a long history has more.
const MAX_LISTED_COMMITS: usize = 10_000;

pub struct Outgoing {
    /// The commits that the remote lacks, children first. With signing, they stand for their copies.
    pub commits: Vec<String>,
    /// Those that the remote's branch would lose, children first, so the first is its tip.
    pub dropped: Vec<String>,
    /// Where the remote's branch stands.
    pub branch_tip: Option<String>,
}

impl Source {
    pub fn git(&self) -> Git {
        self.remote.network.local()
    }

    pub fn outgoing(&self, job: &Job) -> Result<Outgoing> {
        let reading = failed(&format!("ask {} what it has", self.remote.url));
        let RemoteState { tips, branch_tip } =
            self.remote.state(&self.branch, job).map_err(reading)?;
        let git = self.git();
        let (commits, kept) = match &self.signed {
            None => (
                history::between(&git, std::slice::from_ref(&self.head), &tips)?,
                vec![self.head.clone()],
            ),
            Some(copies) => self.signed_outgoing(copies, &tips)?,
        };
        let dropped = history::between(&git, branch_tip.as_slice(), &kept)?;
        Ok(Outgoing {
            commits,
            dropped,
            branch_tip,
        })
    }

    /// The session's own commits, children first.
    pub fn session_commits(&self) -> Result<Vec<String>> {
        history::between(
            &self.git(),
            std::slice::from_ref(&self.head),
            self.base.as_slice(),
        )
    }

    /// The outgoing commits when signed copies are pushed, and the existing commits that the branch will then reach.
    fn signed_outgoing(
        &self,
        copies: &BTreeMap<String, String>,
        tips: &[String],
    ) -> Result<(Vec<String>, Vec<String>)> {
        let git = self.git();
        let mut commits = self.session_commits()?;
        let existing =
            history::sizes(&git, commits.iter().filter_map(|commit| copies.get(commit)))?;
        let mut kept: Vec<String> = existing.into_keys().collect();
        let unpushed: HashSet<String> = history::between(&git, &kept, tips)?.into_iter().collect();
        let existing: HashSet<&String> = kept.iter().collect();
        commits.retain(|commit| {
            copies
                .get(commit)
                .is_none_or(|copy| !existing.contains(copy) || unpushed.contains(copy))
        });
        commits.extend(history::between(&git, self.base.as_slice(), tips)?);
        kept.extend(self.base.clone());
        Ok((commits, kept))
    }

    pub fn plan(&self, outgoing: &Outgoing) -> Result<PublishPlan> {
        let git = self.git();
        if let Some(tip) = outgoing.dropped.first()
            && !self.is_ours(tip)?
        {
            return Err(Error::PublishRefused(format!(
                "{} on {} has commits that someone else pushed; merge them in your repository, and push from there",
                self.branch, self.remote.url
            )));
        }
        // The user may have given up a merge since, and git may have pruned its commit.
        let own: Vec<String> = history::sizes(&git, &self.users_commits)?
            .into_keys()
            .collect();
        let by_agents = history::between(&git, std::slice::from_ref(&self.head), &own)?;
        let by_agents: HashSet<String> = by_agents.into_iter().collect();
        let screened: Vec<String> = outgoing
            .commits
            .iter()
            .filter(|id| by_agents.contains(*id))
            .cloned()
            .collect();
        let findings = screen::screen(&git, &screened, &self.mine)?;
        let mut files = list_files(
            &git,
            &outgoing.commits[..outgoing.commits.len().min(MAX_LISTED_COMMITS)],
        )?;
        let file_count = files.len() as u64;
        files.truncate(MAX_FILES);
        let shown = format!(
            "{:?}",
            (
                &self.remote.url,
                &self.branch,
                &self.head,
                &outgoing.commits,
                &outgoing.dropped
            )
        );
        Ok(PublishPlan {
            checkpoint: self.checkpoint,
            token: tag(shown.as_bytes()),
            commits: history::describe(&git, &outgoing.commits)?,
            commit_count: outgoing.commits.len() as u64,
            own_commit_count: (outgoing.commits.len() - screened.len()) as u64,
            files,
            file_count,
            my_changes: findings.my_changes(),
            secrets: findings.secrets(),
            dropped: history::describe(&git, &outgoing.dropped)?,
        })
    }

    /// Each outgoing commit with its message and its patch, oldest first, in a file with no name.
    pub fn patch(&self, outgoing: &Outgoing, request: &DiffRequest, folder: &Path) -> Result<File> {
        let git = self.git();
        let mut paths = Vec::new();
        if !request.paths.is_empty() {
            let touched = history::touches(&git, &outgoing.commits)?;
            let present = history::files_of(&git, &self.head)?;
            let known = touched
                .iter()
                .map(|touch| &touch.path)
                .chain(present.keys());
            diff::check_paths(&request.paths, known.map(Vec::as_slice))?;
            paths = request.paths.clone();
        }
        let mut show = plain_diff(&git, "-p -c -M --pretty=fuller")?;
        if paths.is_empty() {
            // An empty commit still has a message.
            show = show.arg("--always");
        }
        let show = show
            .args(request.binary.then_some("--binary"))
            .arg("--")
            .args(paths);
        let oldest_first = history::one_per_line(outgoing.commits.iter().rev());
        let mut patch = tempfile::tempfile_in(folder).at("write in", folder)?;
        let feed = |stdin: &mut dyn Write| stdin.write_all(&oldest_first).at("write to", "git");
        show.exchange(&|code| code == 0, feed, |mut output| {
            io::copy(&mut output, &mut patch).at("write", "the patch")
        })?;
        patch.rewind().at("read", "the patch")?;
        Ok(patch)
    }

    /// Whether a commit is the session's, or a copy of one. A push may have landed with no record of it.
    fn is_ours(&self, commit: &String) -> Result<bool> {
        let is_copy = self
            .signed
            .iter()
            .flat_map(BTreeMap::values)
            .any(|copy| copy == commit);
        Ok(*commit == self.earlier.commit
            || is_copy
            || history::sizes(&self.own_git, [commit])?.contains_key(commit))
    }
}

/// Compares each commit on its input with its parents. No setting or attributes file hides or rewrites anything.
fn plain_diff(git: &Git, options: &str) -> Result<Run> {
    let settings = format!("--literal-pathspecs -c core.bigFileThreshold={MAX_TEXT}");
    let plain = "--no-ext-diff --no-textconv --no-color --ignore-submodules=none";
    let diff = git.command(&format!(
        "{settings} diff-tree --stdin --root -r {plain} {options}"
    ));
    Ok(diff.env("GIT_ATTR_SOURCE", history::empty_tree(git)?))
}

/// Each path that the commits touch, with what becomes of it over all of them. The commits come children first.
fn list_files(git: &Git, commits: &[String]) -> Result<Vec<FileChange>> {
    let touches = history::touches(git, commits)?;
    // The newest and the oldest touch of each path.
    let mut spans: BTreeMap<&[u8], [&Touch; 2]> = BTreeMap::new();
    for touch in &touches {
        spans.entry(&touch.path).or_insert([touch, touch])[1] = touch;
    }
    let mut files: BTreeMap<&[u8], FileChange> = BTreeMap::new();
    for (path, [newest, oldest]) in spans {
        let status = match (&oldest.old, &newest.new) {
            _ if newest.is_submodule => "modified",
            (None, None) => "transient",
            (None, Some(_)) => "added",
            (Some(_), None) => "deleted",
            (Some(_), Some(_)) => "modified",
        };
        files.insert(
            path,
            FileChange {
                path: path::show(path),
                status: status.into(),
                ..FileChange::default()
            },
        );
    }
    let count = plain_diff(git, "-z --numstat --no-commit-id --no-renames")?;
    for line in count.feed(&history::one_per_line(commits))?.split_str("\0") {
        let [insertions, deletions, path] = line.splitn_str(3, "\t").collect::<Vec<_>>()[..] else {
            continue;
        };
        let Some(file) = files.get_mut(path) else {
            continue;
        };
        let number = |field: &[u8]| field.to_str().ok()?.parse::<u64>().ok();
        file.binary |= number(insertions).is_none();
        file.insertions += number(insertions).unwrap_or(0);
        file.deletions += number(deletions).unwrap_or(0);
    }
    Ok(files.into_values().collect())
}
