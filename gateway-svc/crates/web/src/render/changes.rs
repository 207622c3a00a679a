//! The changes tab: commits, files and checkpoints.

use maud::{Markup, html};
use outrigger_protocol::control::{Changes, Checkpoint, FileChange, Session};

use super::{
    Icon, button, copy_button, empty,
    format::{plural, short},
    lazy, time,
};
use crate::{action::Verb, review::ApplyForm, views::Fragment};

/// More rows load as these are scrolled past.
const FILES_AT_ONCE: usize = 50;
/// The first files are open, unless one is so long that it would bury the rest.
const OPEN_FILES: usize = 20;
const OPEN_LINES: u64 = 400;
/// With more commits than this, their list starts closed.
const OPEN_COMMITS: usize = 8;

pub fn report(
    session: &Session,
    changes: &Changes,
    checkpoints: &[Checkpoint],
    anchor: &str,
) -> Markup {
    let latest = checkpoints.first();
    let undo = Verb::Apply(ApplyForm {
        undo: true,
        ..ApplyForm::default()
    });
    html! {
        .summary {
            div {
                h2 {
                    (plural(changes.files_changed, "file")) " changed"
                    (counts(changes.insertions, changes.deletions))
                }
                p.subtitle {
                    @if !changes.branch.is_empty() { span { (Icon::Branch) code { (changes.branch) } } }
                    @if let Some(latest) = latest { span { "Saved " (time(latest.at_ms, "ago")) } }
                }
            }
            .buttons {
                @if changes.files_changed > 0 {
                    button.button type="button" data-do="download" data-url={ "/api/sessions/" (session.id) "/patch" }
                        data-name={ (session.name) ".patch" } { "Download patch" }
                }
                @if !changes.commits.is_empty() { (button("", &Verb::AskPublish.on(session), "Publish…")) }
                @if changes.can_undo_apply { (button("", &undo.on(session), "Undo apply…")) }
                (button("primary", &Verb::Apply(ApplyForm::default()).on(session), "Apply…"))
            }
        }
        @if !changes.commits.is_empty() {
            details #commits.card open[changes.commits.len() <= OPEN_COMMITS] {
                summary { (Icon::Chevron) (plural(changes.commits.len(), "commit")) }
                ul.lines {
                    @for commit in &changes.commits {
                        li {
                            code title=(commit.id) { (short(&commit.id)) }
                            span.grow { (commit.subject) }
                            span.hint.wide-only { (commit.author) }
                            span.hint { (time(commit.at_ms, "ago")) }
                        }
                    }
                }
            }
        }
        (checkpoint_list(session, checkpoints))
        #files {
            @if changes.files.is_empty() {
                (empty("No changes yet", "What the agent changes shows here after each checkpoint."))
            }
            (files(&session.id, changes, 0, latest.map_or(0, |latest| latest.id)))
        }
        p.hint.anchor data-copy { "The Gateway's copy:" code data-source { (anchor) } (copy_button("the path")) }
    }
}

pub fn files(session: &str, changes: &Changes, from: usize, checkpoint: u64) -> Markup {
    let listed = changes.files.len();
    let next = from.saturating_add(FILES_AT_ONCE);
    html! {
        @for (index, change) in changes.files.iter().enumerate().skip(from).take(FILES_AT_ONCE) {
            (file(session, change, index, checkpoint))
        }
        @if next < listed {
            (lazy(&format!("files-{next}"), Fragment::Files { session: session.into(), from: next, checkpoint }))
        } @else if changes.files_changed > listed as u64 {
            p.hint { "The patch has " (plural(changes.files_changed - listed as u64, "more file")) "." }
        }
    }
}

fn file(session: &str, change: &FileChange, index: usize, checkpoint: u64) -> Markup {
    let id = format!(
        "file-{}",
        &blake3::hash(change.path.as_bytes()).to_hex()[..16]
    );
    let paths = [&change.path, &change.old_path]
        .into_iter()
        .filter(|path| !path.is_empty())
        .cloned()
        .collect();
    let open = index < OPEN_FILES
        && change.insertions + change.deletions <= OPEN_LINES
        && change.status != "deleted";
    html! {
        details.card.file id=(id) open[open] {
            summary {
                (Icon::Chevron)
                code.grow { @if !change.old_path.is_empty() { (change.old_path) " → " } (change.path) }
                @if change.status != "modified" { span.tag { (change.status) } }
                @if change.binary { span.tag { "binary" } } @else { (counts(change.insertions, change.deletions)) }
            }
            @if change.binary { p.hunk { "A binary file has no lines to show." } } @else {
                (lazy(&format!("{id}-diff"), Fragment::Diff { session: session.into(), paths, checkpoint }))
            }
        }
    }
}

fn checkpoint_list(session: &Session, checkpoints: &[Checkpoint]) -> Markup {
    html! {
        details #checkpoints.card {
            summary { (Icon::Chevron) (plural(checkpoints.len(), "checkpoint")) }
            ul.lines {
                li {
                    span.grow.hint { "Each holds the whole workspace, committed or not." }
                    (button("small", &Verb::Checkpoint.on(session), "Take one now"))
                }
                @for checkpoint in checkpoints {
                    li id={ "checkpoint-" (checkpoint.id) } {
                        code { "#" (checkpoint.id) }
                        span.grow { (checkpoint.reason) }
                        code.wide-only { (short(&checkpoint.head)) }
                        span.hint { (time(checkpoint.at_ms, "clock")) }
                        (button("small", &Verb::AskRestore { checkpoint: checkpoint.id }.on(session), "Restore…"))
                    }
                }
            }
        }
    }
}

fn counts(insertions: u64, deletions: u64) -> Markup {
    html! { span.counts { span.added { "+" (insertions) } span.removed { "−" (deletions) } } }
}
