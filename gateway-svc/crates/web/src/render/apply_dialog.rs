//! What applying, or undoing an apply, would do, did, or was stopped by.

use maud::{Markup, html};
use outrigger_protocol::control::{ApplyResponse, Session};

use super::{
    button,
    dialogs::{changed_since_shown, checkpoint_words, dialog, files, paths, problems},
    format::{folder, plural, sentence},
};
use crate::{action::Verb, patch::Patch, review::ApplyForm};
use gateway_ops::Error;

pub fn show(session: &Session, form: &ApplyForm, answer: &ApplyResponse) -> Patch {
    let is_empty =
        answer.files.is_empty() && answer.settled.is_empty() && answer.flagged.is_empty();
    if !answer.failed.is_empty() {
        let body = html! {
            p { "The other files were changed. Put this right and try again, or undo the apply." }
            (problems(&answer.failed))
        };
        dialog("Some files could not be written", &body, None)
    } else if answer.applied {
        done(form, answer)
    } else if !answer.conflicts.is_empty() && (!form.markers || is_empty) {
        conflicts(session, form, answer)
    } else if is_empty && !answer.resumed && !form.undo && form.dir.is_empty() {
        let body = html! { p { "There is nothing new for " code { (folder(&answer.dir)) } "." } };
        dialog("Nothing to apply", &body, None)
    } else {
        preview(session, form, answer)
    }
}

/// Asks where the project is now.
pub fn moved(session: &Session, form: &ApplyForm, error: &Error) -> Patch {
    let body = html! { p.verbatim { (sentence(error)) } (folder_field(&form.dir)) };
    let again = Verb::Apply(ApplyForm {
        token: String::new(),
        ..form.clone()
    });
    dialog(
        "Where is the project now?",
        &body,
        Some(("primary", "Continue", again.on(session))),
    )
}

pub fn folder_field(typed: &str) -> Markup {
    html! { label.field { "The project's folder" input name="dir" value=(typed) required spellcheck="false"; } }
}

fn preview(session: &Session, form: &ApplyForm, answer: &ApplyResponse) -> Patch {
    let count = plural(answer.files.len(), "file");
    let deleted = answer
        .files
        .iter()
        .filter(|file| file.status == "deleted")
        .count();
    let body = html! {
        @if answer.stale { (changed_since_shown()) }
        p {
            @if form.undo { "The last apply is taken out of" } @else {
                "The work of " (checkpoint_words(answer.checkpoint)) " is merged into"
            }
            " the working files of " code { (folder(&answer.dir)) } ". Nothing is staged or committed."
            @if answer.resumed { " This takes over from a run that was interrupted." }
            @if deleted > 0 { " " strong.danger-text { "It deletes " (plural(deleted, "file")) "." } }
        }
        (files(&answer.files))
        (exceptions(answer))
        @if !answer.flagged.is_empty() {
            p { "Git or a shell could run this content unasked. Read it first." }
            (problems(&answer.flagged))
        }
    };
    let is_flagged = !answer.flagged.is_empty();
    let confirm = ApplyForm {
        token: answer.token.clone(),
        allow_flagged: is_flagged,
        ..form.clone()
    };
    let confirm = Verb::Apply(confirm).on(session);
    if is_flagged {
        dialog(
            "Some of this work is flagged",
            &body,
            Some(("danger", "Apply it anyway", confirm)),
        )
    } else if form.undo {
        dialog(
            &format!("Undo the apply in {count}?"),
            &body,
            Some(("primary", "Undo", confirm)),
        )
    } else {
        dialog(
            &format!("Apply {count}?"),
            &body,
            Some(("primary", "Apply", confirm)),
        )
    }
}

fn conflicts(session: &Session, form: &ApplyForm, answer: &ApplyResponse) -> Patch {
    let preview = |markers, keep_mine| {
        Verb::Apply(ApplyForm {
            markers,
            keep_mine,
            token: String::new(),
            ..form.clone()
        })
        .on(session)
    };
    let body = html! {
        @if answer.stale { (changed_since_shown()) }
        p { "Nothing was changed. Edit those lines in your folder and try again, or choose below." }
        (problems(&answer.conflicts))
        .buttons {
            @if !form.markers { (button("", &preview(true, false), "Use conflict markers…")) }
            (button("", &preview(false, true), "Keep my side…"))
        }
    };
    dialog(
        if form.undo {
            "Your later edits conflict with the undo"
        } else {
            "Your folder conflicts with this work"
        },
        &body,
        None,
    )
}

fn done(form: &ApplyForm, answer: &ApplyResponse) -> Patch {
    let count = plural(answer.files.len(), "file");
    let place = folder(&answer.dir);
    let mut summary = if form.undo {
        format!("Undid the apply in {count} of {place}.")
    } else {
        format!("Applied {count} to {place}.")
    };
    if !answer.kept.is_empty() {
        summary += &format!(
            " The versions that gave way are kept in {}.",
            folder(&answer.kept)
        );
    }
    if answer.marked.is_empty() && answer.conflicts.is_empty() {
        return Patch::toast(summary);
    }
    dialog(
        "Some conflicts are left for you",
        &html! { p { (summary) } (exceptions(answer)) },
        None,
    )
}

/// The paths that do not simply get the other side's version.
fn exceptions(answer: &ApplyResponse) -> Markup {
    let marked = answer
        .marked
        .iter()
        .map(|path| (path.as_str(), "with conflict markers"));
    let settled = answer
        .settled
        .iter()
        .map(|path| (path.as_str(), "where it conflicts, your side stands"));
    html! {
        @if !answer.marked.is_empty() || !answer.settled.is_empty() { (paths(marked.chain(settled))) }
        @if !answer.conflicts.is_empty() {
            p { "These cannot be marked, and stay as they are:" }
            (problems(&answer.conflicts))
        }
    }
}
