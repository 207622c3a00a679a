//! Giving the session branch to the user's repository.

use std::{fs, path::Path};

use gateway_domain::advice::{Advise, Problem};
use gateway_store::workspaces::WorkspaceUpdate;
use gateway_support::failpoint;
use outrigger_workspace::path::native;

use super::{
    checkout::{UserCheckout, Whereabouts, repo_folder},
    find::ProjectFinder,
};
use crate::{
    Result,
    error::brief,
    files,
    git::{ObjectId, Repo, Repos},
    job::AnchorJob,
    notices::PendingNotices,
    store::AnchorStore,
};

enum ExportOutcome {
    UpToDate,
    /// The branch stays as it is, for this reason.
    Skipped(Problem),
}

/// Exports each head of the baseline that has moved. The user is told of any that cannot be
/// exported, and the next checkpoint tries again.
pub fn export_branches(
    store: &mut AnchorStore,
    repos: &Repos,
    notices: &mut PendingNotices,
    job: &AnchorJob,
) -> Result<()> {
    let finder = ProjectFinder::new(store);
    let mut state = store.state().clone();

    for (repo, exported) in repos.iter().zip(&mut state.exported_heads) {
        let Some(head) = store.baseline().repos[repo.number].head.clone() else {
            continue;
        };
        if head.as_str() == exported {
            continue;
        }

        failpoint!("workspace.exporting");
        let outcome = export_branch(&finder, repo, &head).unwrap_or_else(|error| {
            ExportOutcome::Skipped(Problem {
                cause: brief(&gateway_text::chain(&error)),
                advice: error.advice(),
            })
        });
        match outcome {
            ExportOutcome::UpToDate => *exported = head.into(),
            ExportOutcome::Skipped(why) => {
                let folder = repo_folder(native(&finder.last_location().root), repo);
                let branch = &repo.seed.branch;
                let cause = format!("{branch} was not updated in {}: {why}", folder.display());
                notices.push(why.with_cause(cause));
            }
        }
    }
    store.commit("workspace.export", state, WorkspaceUpdate::default(), job)
}

/// Stores the project's new place, if the user has just named one, and gives it the commits that it
/// has missed.
pub fn remember_move(
    checkout: &UserCheckout,
    store: &mut AnchorStore,
    repos: &Repos,
    notices: &mut PendingNotices,
    job: &AnchorJob,
) -> Result<()> {
    let (Whereabouts::JustMoved(location) | Whereabouts::BackAtOriginal(location)) =
        &checkout.whereabouts
    else {
        return Ok(());
    };
    store.update("workspace.relocate", job, |state| {
        if checkout.is_back_at_original() {
            state.forget_writes_after(location.earlier_applies);
        }
        state.moved_to = Some(location.clone());
    })?;
    export_branches(store, repos, notices, job)
}

fn export_branch(
    finder: &ProjectFinder<'_>,
    repo: &Repo,
    head: &ObjectId,
) -> Result<ExportOutcome> {
    let checkout = finder.in_place()?;
    let git = checkout.git(repo)?;
    let branch = repo.branch_ref();
    let list = git.command("for-each-ref --format=%(objectname)%09%(worktreepath)");
    let listed = list.arg(&branch).text()?;
    let (tip, worktree) = listed.split_once('\t').unwrap_or((&listed, ""));
    let tip = ObjectId::unless_empty(tip);

    if tip.as_ref() == Some(head) {
        return Ok(ExportOutcome::UpToDate);
    }
    if !worktree.is_empty() || is_being_rebased(&checkout.common_dir(repo)?, &branch) {
        return Ok(ExportOutcome::Skipped("it is checked out there".into()));
    }
    // A tip that the anchor has is the session's, and a ref keeps it there. Any other is the
    // user's.
    if !repo.has_commits(tip.as_slice())? {
        return Ok(ExportOutcome::Skipped(
            "it holds commits of your own".into(),
        ));
    }

    checkout.fetch_commit(repo, head)?;
    let expected = ObjectId::text_or_empty(tip.as_ref());
    git.command("update-ref -m outrigger")
        .args([&branch, head.as_str(), expected])
        .output()?;
    Ok(ExportOutcome::UpToDate)
}

/// HEAD is detached during a rebase, so git does not list the branch as checked out.
fn is_being_rebased(common_dir: &Path, branch: &str) -> bool {
    let linked = files::entries_of(&common_dir.join("worktrees"));
    for git_dir in linked.chain([common_dir.into()]) {
        for backend in ["rebase-merge", "rebase-apply"] {
            let rebased = fs::read_to_string(git_dir.join(backend).join("head-name"));
            if rebased.is_ok_and(|name| name.trim_end() == branch) {
                return true;
            }
        }
    }
    false
}
