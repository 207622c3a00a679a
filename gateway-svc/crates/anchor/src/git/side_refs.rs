//! Side refs: the commits beside the session branch, in the agent's stash and on its other
//! branches. They travel by id, without their names.

use bstr::ByteSlice;
use outrigger_workspace::{
    git::{Git, GitRef, RepoState, SIDE_REFS_PREFIX},
    secret,
    server::MAX_SIDE_REFS,
};

use super::{
    ObjectId,
    repo::{KEPT_REFS, Repo},
};
use crate::Result;

/// A stash entry, or the tip of a branch that the head does not reach.
pub struct SideRef {
    pub id: ObjectId,
    subject: String,
    /// A local stash can hold untracked files. If they look like secrets, it does not travel.
    has_secret: bool,
}

impl SideRef {
    /// The ref that a box gets, if it gets one.
    pub fn into_travelling_ref(self) -> Option<GitRef> {
        if self.has_secret {
            return None;
        }
        Some(GitRef {
            name: format!("{SIDE_REFS_PREFIX}{}", self.id),
            id: self.id,
        })
    }

    /// One line for the user, with the short id and the subject.
    pub fn describe(&self) -> String {
        let warning = if self.has_secret {
            "(holds a secret, so it is only on the Gateway) "
        } else {
            ""
        };
        format!("{:.12} {warning}{}", self.id, self.subject)
    }
}

/// The newest side refs of a repository, the stash first. Where there are none, no process runs.
pub fn list(repo: &Repo, state: &RepoState) -> Result<Vec<SideRef>> {
    let stash = list_stash(repo.git(), state)?;
    let branches = list_unmerged_branches(repo.git(), state)?;

    let mut side_refs: Vec<SideRef> = Vec::new();
    for line in stash.lines().chain(branches.lines()) {
        let [id, parents, subject] = Vec::from_iter(line.splitn(3, '\0'))[..] else {
            continue;
        };
        let id = ObjectId::trusted(id);
        if side_refs.len() >= MAX_SIDE_REFS || side_refs.iter().any(|listed| listed.id == id) {
            continue;
        }

        // A stash entry's third parent holds its untracked files.
        let has_secret = match parents.split(' ').nth(2) {
            Some(untracked) => has_secret(repo.git(), &ObjectId::trusted(untracked))?,
            None => false,
        };
        side_refs.push(SideRef {
            id,
            subject: subject.into(),
            has_secret,
        });
    }
    Ok(side_refs)
}

/// The side refs that came from boxes.
pub fn from_boxes(state: &RepoState) -> Vec<ObjectId> {
    state
        .refs
        .iter()
        .filter(|found| found.name.starts_with(SIDE_REFS_PREFIX))
        .map(|found| found.id.clone())
        .collect()
}

/// Those of a box's `tips`, unchecked as yet, that need a new ref here. The others came from a box
/// before, or are the anchor's own side refs, which a box names once it has been sent them.
pub fn new_tips<'a>(repo: &Repo, state: &RepoState, tips: &'a [String]) -> Result<Vec<&'a str>> {
    let mut new: Vec<&str> = tips.iter().map(String::as_str).collect();
    let from_boxes = from_boxes(state);
    new.retain(|tip| from_boxes.iter().all(|id| id.as_str() != *tip));
    if new.is_empty() {
        return Ok(new);
    }

    // The session branch keeps no commit for good, since the next adoption moves it.
    let branch_tip = repo.branch_tip(state);
    for side_ref in list(repo, state)? {
        if Some(&side_ref.id) != branch_tip.as_ref() {
            new.retain(|tip| *tip != side_ref.id.as_str());
        }
    }
    Ok(new)
}

/// Stops counting a commit as work, since its box has merged or dropped it. A ref still keeps it.
pub fn retire(repo: &Repo, id: &ObjectId) -> Result<()> {
    repo.keep_commit(KEPT_REFS, id)?;
    let delete = repo.git().command("update-ref -d");
    delete.arg(format!("{SIDE_REFS_PREFIX}{id}")).output()?;
    Ok(())
}

/// A line for each entry: its id, its parents and its subject, with NULs between them.
fn list_stash(git: &Git, state: &RepoState) -> Result<String> {
    if !has_ref_off_head(state, "refs/stash") {
        return Ok(String::new());
    }
    Ok(git
        .command("log -g --format=%H%x00%P%x00%s refs/stash --")
        .text()?)
}

/// Lines like those of [`list_stash`], without parents.
fn list_unmerged_branches(git: &Git, state: &RepoState) -> Result<String> {
    if !has_ref_off_head(state, "refs/heads/") && !has_ref_off_head(state, SIDE_REFS_PREFIX) {
        return Ok(String::new());
    }
    let unmerged = state
        .head
        .as_ref()
        .map(|head| format!("--no-merged={head}"));
    let list =
        git.command("for-each-ref --sort=-committerdate --format=%(objectname)%00%00%(subject)");
    Ok(list
        .args(unmerged)
        .args(["refs/heads", SIDE_REFS_PREFIX])
        .text()?)
}

fn has_ref_off_head(state: &RepoState, prefix: &str) -> bool {
    state
        .refs
        .iter()
        .any(|found| found.name.starts_with(prefix) && Some(&found.id) != state.head.as_ref())
}

fn has_secret(git: &Git, commit: &ObjectId) -> Result<bool> {
    let names = git
        .command("ls-tree -r -z --name-only")
        .arg(commit)
        .output()?;
    if names.split_str("\0").any(secret::has_secret_name) {
        return Ok(true);
    }
    let search = git
        .command("grep --quiet --fixed-strings")
        .arg("PRIVATE KEY");
    Ok(search.arg(commit).output_if_any()?.is_some())
}
