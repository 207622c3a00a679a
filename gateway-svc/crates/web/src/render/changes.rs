//! The Changes tab: commits, checkpoints and files.

use gateway_ops::parse::{self, FileChangeStatus};
use maud::{Markup, html};
use outrigger_protocol::control::{Changes, Checkpoint, Commit, FileChange, Session};

use super::{
    format::{plural, short_id},
    icon::Icon,
    widgets::{ButtonStyle, TimeStyle, button, copy_button, empty_state, lazy, time},
};
use crate::action::{ApplyForm, LazyFragment, SessionAction};

/// More rows load as these are scrolled past.
const FILES_PER_PAGE: usize = 50;
/// This many of the first files start open.
const MAX_OPEN_FILES: usize = 20;
/// A file with more changed lines starts closed, so that it does not bury the rest.
const MAX_OPEN_FILE_LINES: u64 = 400;
/// With more commits than this, their list starts closed.
const MAX_OPEN_COMMITS: usize = 8;

/// `checkpoints` are newest first.
pub fn report(
    session: &Session,
    changes: &Changes,
    checkpoints: &[Checkpoint],
    anchor_path: &str,
) -> Markup {
    let latest = checkpoints.first();
    let latest_id = latest.map_or(0, |latest| latest.id);
    html! {
        .summary { (headline(changes, latest)) (buttons(session, changes)) }
        @if !changes.commits.is_empty() { (commit_list(&changes.commits)) }
        (checkpoint_list(session, checkpoints))
        #files {
            @if changes.files.is_empty() {
                (empty_state(
                    "No changes yet",
                    "What the agent changes shows here after each checkpoint.",
                ))
            }
            (file_rows(&session.id, changes, 0, latest_id))
        }
        p.hint.anchor data-copy {
            "The Gateway's copy:" code data-source { (anchor_path) } (copy_button("the path"))
        }
    }
}

fn headline(changes: &Changes, latest: Option<&Checkpoint>) -> Markup {
    html! {
        div {
            h2 {
                (plural(changes.files_changed, "file")) " changed"
                (line_counts(changes.insertions, changes.deletions))
            }
            p.subtitle {
                @if !changes.branch.is_empty() { span { (Icon::Branch) code { (changes.branch) } } }
                @if let Some(latest) = latest {
                    span { "Saved " (time(latest.at_ms, TimeStyle::Ago)) }
                }
            }
        }
    }
}

fn buttons(session: &Session, changes: &Changes) -> Markup {
    let publish = SessionAction::AskPublish.on(session);
    let apply = SessionAction::Apply(ApplyForm::default()).on(session);
    let undo_form = ApplyForm {
        undo: true,
        ..ApplyForm::default()
    };
    let undo = SessionAction::Apply(undo_form).on(session);
    html! {
        .buttons {
            @if changes.files_changed > 0 {
                button.button type="button" data-do="download"
                    data-url={ "/api/sessions/" (session.id) "/patch" }
                    data-name={ (session.name) ".patch" } { "Download patch" }
            }
            @if !changes.commits.is_empty() { (button(ButtonStyle::Plain, &publish, "Publish…")) }
            @if changes.can_undo_apply { (button(ButtonStyle::Plain, &undo, "Undo apply…")) }
            (button(ButtonStyle::Primary, &apply, "Apply…"))
        }
    }
}

fn commit_list(commits: &[Commit]) -> Markup {
    html! {
        details #commits.card open[commits.len() <= MAX_OPEN_COMMITS] {
            summary { (Icon::Chevron) (plural(commits.len(), "commit")) }
            ul.lines {
                @for commit in commits {
                    li {
                        code title=(commit.id) { (short_id(&commit.id)) }
                        span.grow { (commit.subject) }
                        span.hint.wide-only { (commit.author) }
                        span.hint { (time(commit.at_ms, TimeStyle::Ago)) }
                    }
                }
            }
        }
    }
}

fn checkpoint_list(session: &Session, checkpoints: &[Checkpoint]) -> Markup {
    let take_one = SessionAction::Checkpoint.on(session);
    html! {
        details #checkpoints.card {
            summary { (Icon::Chevron) (plural(checkpoints.len(), "checkpoint")) }
            ul.lines {
                li {
                    span.grow.hint { "Each holds the whole workspace, committed or not." }
                    (button(ButtonStyle::Small, &take_one, "Take one now"))
                }
                @for checkpoint in checkpoints { (checkpoint_row(session, checkpoint)) }
            }
        }
    }
}

fn checkpoint_row(session: &Session, checkpoint: &Checkpoint) -> Markup {
    let restore = SessionAction::AskRestore {
        checkpoint: checkpoint.id,
    };
    html! {
        li id={ "checkpoint-" (checkpoint.id) } {
            code { "#" (checkpoint.id) }
            span.grow { (checkpoint.reason) }
            code.wide-only { (short_id(&checkpoint.head)) }
            span.hint { (time(checkpoint.at_ms, TimeStyle::Clock)) }
            (button(ButtonStyle::Small, &restore.on(session), "Restore…"))
        }
    }
}

/// One page of the changed files, starting at the index `from`, and a placeholder for the next.
pub fn file_rows(session_id: &str, changes: &Changes, from: usize, checkpoint: u64) -> Markup {
    let page = changes
        .files
        .iter()
        .enumerate()
        .skip(from)
        .take(FILES_PER_PAGE);
    let next = from.saturating_add(FILES_PER_PAGE);
    let next_page = LazyFragment::Files {
        session: session_id.into(),
        from: next,
        checkpoint,
    };
    let unlisted = changes
        .files_changed
        .saturating_sub(changes.files.len() as u64);
    html! {
        @for (index, file) in page { (file_row(session_id, file, index, checkpoint)) }
        @if next < changes.files.len() {
            (lazy(&format!("files-{next}"), next_page))
        } @else if unlisted > 0 {
            p.hint { "The patch has " (plural(unlisted, "more file")) "." }
        }
    }
}

fn file_row(session_id: &str, file: &FileChange, index: usize, checkpoint: u64) -> Markup {
    // A path is the agent's to choose, so the element's id is made from its hash.
    let path_hash = blake3::hash(file.path.as_bytes()).to_hex();
    let id = format!("file-{}", &path_hash[..16]);

    let mut paths = vec![file.path.clone(), file.old_path.clone()];
    paths.retain(|path| !path.is_empty());
    let diff = LazyFragment::Diff {
        session: session_id.into(),
        paths,
        checkpoint,
    };

    let status = parse::file_status(file);
    let starts_open = index < MAX_OPEN_FILES
        && file.insertions + file.deletions <= MAX_OPEN_FILE_LINES
        && status != Some(FileChangeStatus::Deleted);
    html! {
        details.card.file id=(id) open[starts_open] {
            summary {
                (Icon::Chevron)
                code.grow { @if !file.old_path.is_empty() { (file.old_path) " → " } (file.path) }
                @if status != Some(FileChangeStatus::Modified) { span.tag { (file.status) } }
                @if file.binary {
                    span.tag { "binary" }
                } @else {
                    (line_counts(file.insertions, file.deletions))
                }
            }
            @if file.binary {
                p.hunk { "A binary file has no lines to show." }
            } @else {
                (lazy(&format!("{id}-diff"), diff))
            }
        }
    }
}

fn line_counts(insertions: u64, deletions: u64) -> Markup {
    html! { span.counts { span.added { "+" (insertions) } span.removed { "−" (deletions) } } }
}
