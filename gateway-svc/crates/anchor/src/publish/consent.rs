//! Whether a request allows what its plan would send and drop.

use gateway_domain::advice::{Advice, Problem, Remedy};
use outrigger_protocol::control::{PathProblem, PublishPlan, PublishRequest};

use crate::{Error, Result};

/// How many paths or commits one refusal names. A dry run lists them all.
const MAX_NAMED: usize = 20;
/// How many characters are shown of each.
const MAX_LINE: usize = 200;

/// Fails unless the request allows all that the plan would do. It gives all the reasons at once, so
/// that the user does not meet them one by one.
pub fn check_consent(plan: &PublishPlan, request: &PublishRequest) -> Result<()> {
    let changes_remote = plan.commit_count > 0 || !plan.dropped.is_empty();
    if changes_remote && !request.token.is_empty() && request.token != plan.token {
        let why =
            "the session or the remote has changed since the plan was shown; look at it again";
        return Err(Error::PublishRefused(why.into()));
    }

    let mut reasons = Vec::new();
    if !plan.secrets.is_empty() {
        reasons.push(format!(
            "the commits hold files that look like secrets, and that your own history does not \
             have:{}\nAsk the agent to take them out of every commit. If they are no secrets, push \
             the branch yourself with git.",
            list_paths(&plan.secrets)
        ));
    }
    let sends_my_changes = !plan.my_changes.is_empty() && !request.with_my_changes;
    if sends_my_changes {
        reasons.push(format!(
            "the commits hold work that you had not committed when the session began:{}",
            list_paths(&plan.my_changes)
        ));
    }
    let drops_commits = !plan.dropped.is_empty() && !request.drop_commits;
    if drops_commits {
        let commits = plan
            .dropped
            .iter()
            .map(|commit| format!("{:.10} {}", commit.id, commit.subject));
        reasons.push(format!(
            "the branch on the remote would lose commits that the session no longer has:{}",
            list(commits)
        ));
    }

    if reasons.is_empty() {
        return Ok(());
    }

    let remedy = match (sends_my_changes, drops_commits) {
        (true, true) => Some(Remedy::SendMyChangesAndDropCommits),
        (true, false) => Some(Remedy::SendMyChanges),
        (false, true) => Some(Remedy::DropCommits),
        (false, false) => None,
    };
    Err(Error::PublishRefused(Problem {
        cause: reasons.join("\nAlso, "),
        advice: remedy.map(Advice::from),
    }))
}

fn list_paths(problems: &[PathProblem]) -> String {
    list(
        problems
            .iter()
            .map(|problem| format!("{}: {}", problem.path, problem.reason)),
    )
}

/// Puts each item on an indented line of its own.
fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let unnamed_count = items.len().saturating_sub(MAX_NAMED);
    let mut listed = String::new();
    for item in items.take(MAX_NAMED) {
        listed += &format!("\n  {}", gateway_text::one_line(&item, MAX_LINE));
    }
    if unnamed_count > 0 {
        listed += &format!("\n  and {unnamed_count} more");
    }
    listed
}
