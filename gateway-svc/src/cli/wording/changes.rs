//! Lists of commits, files and checkpoints.

use gateway_text::plural;
use outrigger_protocol::control::{Changes, Checkpoint, Commit, FileChange, PathProblem};

use super::format;

/// A row limit that leaves nothing out.
pub const ALL_ROWS: usize = usize::MAX;

const MAX_SUBJECT_CHARS: usize = 100;
/// A longer path does not widen the diffstat's column.
const MAX_PATH_WIDTH: usize = 60;
const MIN_STATUS_WIDTH: usize = "modified".len();

/// The commits and a diffstat, with at most `max_rows` of each.
pub fn summary(changes: &Changes, max_rows: usize) -> String {
    let mut lines = Vec::new();
    let commit_count = changes.commits.len();
    if commit_count > 0 {
        lines.push(format!(
            "{} on {}:",
            plural(commit_count, "commit"),
            changes.branch
        ));
        lines.extend(commit_lines(&changes.commits, commit_count, max_rows));
    }

    lines.push(format!(
        "{} changed, +{} -{}",
        plural(changes.files_changed, "file"),
        changes.insertions,
        changes.deletions
    ));
    lines.extend(file_lines(
        &changes.files,
        changes.files_changed as usize,
        max_rows,
    ));
    lines.join("\n")
}

/// At most `max_rows` commits, then how many more of the `total` there are.
pub fn commit_lines(commits: &[Commit], total: usize, max_rows: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for commit in commits.iter().take(max_rows) {
        let subject = gateway_text::one_line(&commit.subject, MAX_SUBJECT_CHARS);
        lines.push(format!("  {:.10} {subject}", commit.id));
    }
    add_count_of_rest(&mut lines, total);
    lines
}

/// At most `max_rows` files, then how many more of the `total` there are.
pub fn file_lines(files: &[FileChange], total: usize, max_rows: usize) -> Vec<String> {
    let files = &files[..files.len().min(max_rows)];
    let mut path_width = 0;
    let mut status_width = MIN_STATUS_WIDTH;
    for file in files {
        let width = path_label(file).chars().count().min(MAX_PATH_WIDTH);
        path_width = path_width.max(width);
        status_width = status_width.max(file.status.len());
    }

    let mut lines = Vec::new();
    for file in files {
        let status = &file.status;
        let path = path_label(file);
        let size = size_label(file);
        lines.push(format!(
            "  {status:status_width$}  {path:path_width$}  {size}"
        ));
    }
    add_count_of_rest(&mut lines, total);
    lines
}

fn path_label(file: &FileChange) -> String {
    if file.old_path.is_empty() {
        file.path.clone()
    } else {
        format!("{} => {}", file.old_path, file.path)
    }
}

fn size_label(file: &FileChange) -> String {
    if file.binary {
        "binary".into()
    } else {
        format!("+{} -{}", file.insertions, file.deletions)
    }
}

fn add_count_of_rest(lines: &mut Vec<String>, total: usize) {
    if total > lines.len() {
        lines.push(format!("  and {} more", total - lines.len()));
    }
}

/// An indented line for each problem. Each begins with a line break, so that it can follow a colon.
pub fn problem_list(problems: &[PathProblem]) -> String {
    problems
        .iter()
        .map(|problem| format!("\n  {}: {}", problem.path, problem.reason))
        .collect()
}

/// Names the version of the work that a command acts on. 0 is work that is in no checkpoint.
pub fn checkpoint_name(id: u64) -> String {
    if id == 0 {
        "the anchor's present files".into()
    } else {
        format!("checkpoint {id}")
    }
}

pub fn checkpoint_table(checkpoints: &[Checkpoint]) -> String {
    let rows = checkpoints.iter().map(|checkpoint| {
        [
            checkpoint.id.to_string(),
            format::relative_time(checkpoint.at_ms),
            format!("{:.10}", checkpoint.head),
            checkpoint.reason.clone(),
        ]
    });
    format::table(["ID", "TAKEN", "HEAD", "REASON"], rows)
}
