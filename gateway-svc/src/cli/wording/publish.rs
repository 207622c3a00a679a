//! What a publish sent, or would send.

use gateway_text::plural;
use outrigger_protocol::control::{PublishPlan, PublishResponse};

use super::changes::{ALL_ROWS, checkpoint_name, commit_lines, file_lines, problem_list};

/// How many commits and files are listed after a push. A dry run lists all that its plan has.
const ROWS_AFTER_PUSH: usize = 20;

pub fn pushed(response: &PublishResponse) -> String {
    let plan = response.plan.clone().unwrap_or_default();
    let headline = format!("Pushed {}.", commit_and_destination(response, &plan));
    let contents = contents(&plan, ROWS_AFTER_PUSH);
    format!("{headline}\n{contents}\n{}", response.pull_request_url)
}

pub fn dry_run(response: &PublishResponse) -> String {
    let plan = response.plan.clone().unwrap_or_default();
    let mut lines = vec![
        format!("Would push {}.", commit_and_destination(response, &plan)),
        contents(&plan, ALL_ROWS),
    ];
    if !plan.secrets.is_empty() {
        let secrets = problem_list(&plan.secrets);
        lines.push(format!(
            "Refused, because these look like secrets:{secrets}"
        ));
    }
    if !plan.my_changes.is_empty() {
        let my_changes = problem_list(&plan.my_changes);
        lines.push(format!("These need --with-my-changes:{my_changes}"));
    }
    lines.push(format!(
        "To send exactly this or nothing, publish with --token {}",
        plan.token
    ));
    lines.join("\n")
}

fn commit_and_destination(response: &PublishResponse, plan: &PublishPlan) -> String {
    let checkpoint = checkpoint_name(plan.checkpoint);
    format!(
        "{:.10}, from {checkpoint}, to {} on {}",
        response.commit, response.branch, response.remote
    )
}

/// The commits and files that the remote gains, and the commits that it loses.
fn contents(plan: &PublishPlan, max_rows: usize) -> String {
    let mut lines = Vec::new();
    if plan.commit_count == 0 {
        lines.push("No commit is new to the remote.".into());
    } else {
        let commits = plural(plan.commit_count, "commit");
        lines.push(match plan.own_commit_count {
            0 => format!("{commits}:"),
            count => format!("{commits}, {count} of them your own from before the session:"),
        });
        lines.extend(commit_lines(
            &plan.commits,
            plan.commit_count as usize,
            max_rows,
        ));

        lines.push(format!("{} in them:", plural(plan.file_count, "file")));
        lines.extend(file_lines(&plan.files, plan.file_count as usize, max_rows));
    }
    if !plan.dropped.is_empty() {
        lines.push("Dropped from the remote's branch:".into());
        lines.extend(commit_lines(&plan.dropped, plan.dropped.len(), max_rows));
    }
    lines.join("\n")
}
