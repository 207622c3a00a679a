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
    IoContext,
    git::{Git, Subprocess},
    path,
    write::short_hash,
};

use super::{
    screen,
    source::{PublishSource, SignedCopies},
    step_failed,
};
use crate::{
    Error, Result,
    files::{MAX_LISTED_FILES, MAX_TEXT},
    git::{
        ObjectId,
        history::{self, CommittedChange},
        is_success,
    },
    job::AnchorJob,
    review::paths,
};

/// How many commits' files a plan lists. Only a first push of a long history has more.
const MAX_LISTED_COMMITS: usize = 10_000;

/// The difference between the session branch and the remote.
pub struct Outgoing {
    /// The commits that the remote lacks, children first. With signing, they stand for their
    /// copies.
    commits: Vec<ObjectId>,
    /// The commits that the remote's branch would lose, children first.
    dropped: Vec<ObjectId>,
    /// Where the remote's branch stands, if it has one.
    pub branch_tip: Option<ObjectId>,
}

/// The first and the last of the outgoing commits' changes to one path.
struct PathSpan<'a> {
    oldest: &'a CommittedChange,
    newest: &'a CommittedChange,
}

impl Outgoing {
    /// Asks the remote what it has.
    pub fn find(source: &PublishSource, job: &AnchorJob) -> Result<Self> {
        let remote = source.remote.state(&source.branch, job).map_err(|error| {
            step_failed(&format!("ask {} what it has", source.remote.url), &error)
        })?;
        let git = source.users_git();

        // `reached` has the tips of the existing commits that the branch will reach after the push.
        let commits;
        let mut reached;
        if let Some(copies) = &source.signed_copies {
            let session_commits = source.session_commits()?;
            let earlier_copies = session_commits
                .iter()
                .filter_map(|commit| copies.get(commit));
            reached = Vec::from_iter(history::sizes(&git, earlier_copies)?.into_keys());
            commits =
                unpushed_when_signed(source, session_commits, copies, &reached, &remote.tips)?;
            reached.extend(source.range.base.clone());
        } else {
            commits = history::between(&git, source.tips(), &remote.tips)?;
            reached = source.tips().to_vec();
        }

        Ok(Self {
            commits,
            dropped: history::between(&git, remote.branch_tip.as_slice(), &reached)?,
            branch_tip: remote.branch_tip,
        })
    }

    /// The tip of the remote's branch, if the push would not descend from it.
    pub fn replaced_tip(&self) -> Option<&ObjectId> {
        self.dropped.first()
    }

    /// What the user is shown. It fails if the push would drop someone else's commits.
    pub fn plan(&self, source: &PublishSource) -> Result<PublishPlan> {
        if let Some(tip) = self.replaced_tip()
            && !is_from_session(source, tip)?
        {
            return Err(Error::PublishRefused(format!(
                "{} on {} has commits that someone else pushed; merge them in your repository, and \
                 push from there",
                source.branch, source.remote.url
            ).into()));
        }

        let git = source.users_git();
        let by_agents = self.commits_by_agents(source)?;
        let findings = screen::screen(&git, &by_agents, &source.users_work)?;
        let listed_commits = &self.commits[..self.commits.len().min(MAX_LISTED_COMMITS)];
        let mut files = list_files(&git, listed_commits)?;
        let file_count = files.len() as u64;
        files.truncate(MAX_LISTED_FILES);

        let shown = (
            &source.remote.url,
            &source.branch,
            &source.range.head,
            &self.commits,
            &self.dropped,
        );
        Ok(PublishPlan {
            checkpoint: source.checkpoint,
            token: short_hash(format!("{shown:?}").as_bytes()),
            commits: history::describe(&git, &self.commits)?,
            commit_count: self.commits.len() as u64,
            own_commit_count: (self.commits.len() - by_agents.len()) as u64,
            files,
            file_count,
            my_changes: findings.users_work(),
            secrets: findings.secrets(),
            dropped: history::describe(&git, &self.dropped)?,
        })
    }

    /// Writes each commit with its message and its patch, oldest first, into a file with no name in
    /// `folder`.
    pub fn patch(
        &self,
        source: &PublishSource,
        request: &DiffRequest,
        folder: &Path,
    ) -> Result<File> {
        let git = source.users_git();
        if !request.paths.is_empty() {
            let changes = history::changes_of(&git, &self.commits)?;
            let present = history::files_of(&git, Some(&source.range.head))?;
            let known = changes
                .iter()
                .map(|change| &change.path)
                .chain(present.keys());
            paths::check_names(&request.paths, known.map(Vec::as_slice))?;
        }

        let mut show = plain_diff(&git, "-p -c -M --pretty=fuller")?;
        if request.paths.is_empty() {
            // An empty commit still has a message.
            show = show.arg("--always");
        }
        if request.binary {
            show = show.arg("--binary");
        }

        let oldest_first = history::one_per_line(self.commits.iter().rev());
        let mut patch = tempfile::tempfile_in(folder).at("write in", folder)?;
        show.arg("--").args(&request.paths).exchange(
            &is_success,
            |stdin: &mut dyn Write| stdin.write_all(&oldest_first).at("write to", "git"),
            |mut output| io::copy(&mut output, &mut patch).at("write", "the patch"),
        )?;
        patch.rewind().at("read", "the patch")?;
        Ok(patch)
    }

    /// The outgoing commits that are not in the user's own history.
    fn commits_by_agents(&self, source: &PublishSource) -> Result<Vec<ObjectId>> {
        let git = source.users_git();
        // The user may have given up a merge since the start, and git may have pruned its commit.
        let users_tips = Vec::from_iter(history::sizes(&git, &source.users_commits)?.into_keys());
        let by_agents: HashSet<ObjectId> = history::between(&git, source.tips(), &users_tips)?
            .into_iter()
            .collect();
        Ok(self
            .commits
            .iter()
            .filter(|id| by_agents.contains(*id))
            .cloned()
            .collect())
    }
}

impl PathSpan<'_> {
    fn status(&self) -> &'static str {
        match (&self.oldest.old, &self.newest.new) {
            _ if self.newest.is_submodule => "modified",
            (None, None) => "transient",
            (None, Some(_)) => "added",
            (Some(_), None) => "deleted",
            (Some(_), Some(_)) => "modified",
        }
    }
}

/// The session's commits whose signed copies the remote lacks, and then the user's commits that it
/// lacks. `existing` lists the copies that the user's repository still has.
fn unpushed_when_signed(
    source: &PublishSource,
    mut commits: Vec<ObjectId>,
    copies: &SignedCopies,
    existing: &[ObjectId],
    remote_tips: &[ObjectId],
) -> Result<Vec<ObjectId>> {
    let git = source.users_git();
    let mut pushed: HashSet<&ObjectId> = existing.iter().collect();
    for unpushed in history::between(&git, existing, remote_tips)? {
        pushed.remove(&unpushed);
    }

    commits.retain(|commit| copies.get(commit).is_none_or(|copy| !pushed.contains(copy)));
    commits.extend(history::between(
        &git,
        source.range.base.as_slice(),
        remote_tips,
    )?);
    Ok(commits)
}

/// Whether a commit is the session's, or a copy of one. A push may have landed with no record of
/// it.
fn is_from_session(source: &PublishSource, commit: &ObjectId) -> Result<bool> {
    let mut copies = source.signed_copies.iter().flat_map(BTreeMap::values);
    if commit.as_str() == source.earlier.commit || copies.any(|copy| copy == commit) {
        return Ok(true);
    }
    Ok(history::sizes(&source.anchor_git, [commit])?.contains_key(commit))
}

/// Compares each commit on its input with its parents. No setting or attributes file hides or
/// rewrites anything.
fn plain_diff(git: &Git, options: &str) -> Result<Subprocess> {
    let diff = git.command(&format!(
        "--literal-pathspecs -c core.bigFileThreshold={MAX_TEXT} diff-tree --stdin --root -r \
         --no-ext-diff --no-textconv --no-color --ignore-submodules=none {options}"
    ));
    Ok(diff.env("GIT_ATTR_SOURCE", history::empty_tree(git)?))
}

/// Each path that the commits change, with what becomes of it over all of them. The commits come
/// children first.
fn list_files(git: &Git, commits: &[ObjectId]) -> Result<Vec<FileChange>> {
    let changes = history::changes_of(git, commits)?;
    let mut spans: BTreeMap<&[u8], PathSpan<'_>> = BTreeMap::new();
    for change in &changes {
        let span = spans.entry(&change.path).or_insert(PathSpan {
            oldest: change,
            newest: change,
        });
        span.oldest = change;
    }

    let mut files: BTreeMap<&[u8], FileChange> = BTreeMap::new();
    for (path, span) in spans {
        let file = FileChange {
            path: path::show(path),
            status: span.status().into(),
            ..FileChange::default()
        };
        files.insert(path, file);
    }

    let count_lines = plain_diff(git, "-z --numstat --no-commit-id --no-renames")?;
    for line in count_lines
        .feed(&history::one_per_line(commits))?
        .split_str("\0")
    {
        if let [insertions, deletions, path] = Vec::from_iter(line.splitn_str(3, "\t"))[..]
            && let Some(file) = files.get_mut(path)
        {
            match history::parse_line_count(insertions) {
                Some(count) => file.insertions += count,
                None => file.binary = true,
            }
            file.deletions += history::parse_line_count(deletions).unwrap_or(0);
        }
    }
    Ok(files.into_values().collect())
}
