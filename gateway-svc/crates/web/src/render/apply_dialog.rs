//! What applying, or undoing an apply, would do, did, or was stopped by.

use gateway_ops::Error;
use maud::{Markup, html};
use outrigger_protocol::control::{ApplyResponse, Session};

use super::{
    dialog::{
        Dialog, anchor_behind_warning, checkpoint_name, file_list, folder_field, is_deleted, list,
        list_item, problem_list, stale_plan_warning,
    },
    format::{folder, plural},
    widgets::{ButtonStyle, button},
};
use crate::{
    action::{ApplyForm, SessionAction},
    advice::explain,
    patch::DomPatch,
};

/// Shows the response to a form: a plan to confirm, a problem, or what was done.
pub fn outcome(session: &Session, form: &ApplyForm, response: &ApplyResponse) -> DomPatch {
    let is_plan_empty =
        response.files.is_empty() && response.settled.is_empty() && response.flagged.is_empty();
    let is_blocked = !response.conflicts.is_empty() && (!form.markers || is_plan_empty);
    // Even an empty plan is confirmed if that finishes a run, undoes one or records a new folder.
    let has_other_effect = response.resumed || form.undo || !form.dir.is_empty();

    if !response.failed.is_empty() {
        unwritten_files(response)
    } else if response.applied {
        applied(form, response)
    } else if is_blocked {
        conflicts(session, form, response)
    } else if is_plan_empty && !has_other_effect {
        nothing_new(session, response)
    } else {
        plan(session, form, response)
    }
}

/// Follows an apply that did not find the project where it was.
pub fn ask_for_folder(session: &Session, form: &ApplyForm, error: &Error) -> DomPatch {
    let body = html! { p.verbatim { (explain(error)) } (folder_field(&form.dir)) };
    let plan_again = SessionAction::Apply(ApplyForm {
        token: String::new(),
        ..form.clone()
    });
    Dialog::new("Where is the project now?", body)
        .confirm(ButtonStyle::Primary, "Continue", plan_again.on(session))
        .open()
}

fn unwritten_files(response: &ApplyResponse) -> DomPatch {
    let body = html! {
        p { "The other files were changed. Put this right and try again, or undo the apply." }
        (problem_list(&response.failed))
    };
    Dialog::new("Some files could not be written", body).open()
}

fn nothing_new(session: &Session, response: &ApplyResponse) -> DomPatch {
    let body = html! {
        (anchor_behind_warning(session))
        p { "There is nothing new for " code { (folder(&response.dir)) } "." }
    };
    Dialog::new("Nothing to apply", body).open()
}

fn plan(session: &Session, form: &ApplyForm, response: &ApplyResponse) -> DomPatch {
    let is_flagged = !response.flagged.is_empty();
    let body = html! {
        @if response.stale { (stale_plan_warning()) }
        @if !form.undo { (anchor_behind_warning(session)) }
        (plan_summary(form, response))
        (file_list(&response.files))
        (exceptions(response))
        @if is_flagged {
            p { "Git or a shell could run this content unasked. Read it first." }
            (problem_list(&response.flagged))
        }
    };
    let confirmed = ApplyForm {
        token: response.token.clone(),
        allow_flagged: is_flagged,
        ..form.clone()
    };
    let action = SessionAction::Apply(confirmed).on(session);

    let files = plural(response.files.len(), "file");
    if is_flagged {
        Dialog::new("Some of this work is flagged", body)
            .confirm(ButtonStyle::Danger, "Apply it anyway", action)
            .open()
    } else if form.undo {
        Dialog::new(format!("Undo the apply in {files}?"), body)
            .confirm(ButtonStyle::Primary, "Undo", action)
            .open()
    } else {
        Dialog::new(format!("Apply {files}?"), body)
            .confirm(ButtonStyle::Primary, "Apply", action)
            .open()
    }
}

fn plan_summary(form: &ApplyForm, response: &ApplyResponse) -> Markup {
    let deletions = response
        .files
        .iter()
        .filter(|file| is_deleted(file))
        .count();
    html! {
        p {
            @if form.undo {
                "The last apply is taken out of"
            } @else {
                "The work of " (checkpoint_name(response.checkpoint)) " is merged into"
            }
            " the working files of " code { (folder(&response.dir)) }
            ". Nothing is staged or committed."
            @if response.resumed { " This takes over from a run that was interrupted." }
            @if deletions > 0 {
                " " strong.danger-text { "It deletes " (plural(deletions, "file")) "." }
            }
        }
    }
}

fn conflicts(session: &Session, form: &ApplyForm, response: &ApplyResponse) -> DomPatch {
    let plan_again = ApplyForm {
        markers: false,
        keep_mine: false,
        token: String::new(),
        ..form.clone()
    };
    let use_markers = SessionAction::Apply(ApplyForm {
        markers: true,
        ..plan_again.clone()
    });
    let keep_mine = SessionAction::Apply(ApplyForm {
        keep_mine: true,
        ..plan_again
    });

    let body = html! {
        @if response.stale { (stale_plan_warning()) }
        p { "Nothing was changed. Edit those lines in your folder and try again, or choose below." }
        (problem_list(&response.conflicts))
        .buttons {
            @if !form.markers {
                (button(ButtonStyle::Plain, &use_markers.on(session), "Use conflict markers…"))
            }
            (button(ButtonStyle::Plain, &keep_mine.on(session), "Keep my side…"))
        }
    };
    let title = if form.undo {
        "Your later edits conflict with the undo"
    } else {
        "Your folder conflicts with this work"
    };
    Dialog::new(title, body).open()
}

/// A toast, or a dialog if the user has conflicts left to settle.
fn applied(form: &ApplyForm, response: &ApplyResponse) -> DomPatch {
    let files = plural(response.files.len(), "file");
    let project = folder(&response.dir);
    let mut summary = if form.undo {
        format!("Undid the apply in {files} of {project}.")
    } else {
        format!("Applied {files} to {project}.")
    };
    if !response.kept.is_empty() {
        let kept = folder(&response.kept);
        summary += &format!(" The versions that gave way are kept in {kept}.");
    }

    if response.marked.is_empty() && response.conflicts.is_empty() {
        return DomPatch::toast(summary);
    }
    let body = html! { p { (summary) } (exceptions(response)) };
    Dialog::new("Some conflicts are left for you", body).open()
}

/// The paths that do not simply get the other side's version.
fn exceptions(response: &ApplyResponse) -> Markup {
    let items = html! {
        @for path in &response.marked { (list_item(path, "with conflict markers")) }
        @for path in &response.settled { (list_item(path, "where it conflicts, your side stands")) }
    };
    html! {
        @if !response.marked.is_empty() || !response.settled.is_empty() { (list(&items)) }
        @if !response.conflicts.is_empty() {
            p { "These cannot be marked, and stay as they are:" }
            (problem_list(&response.conflicts))
        }
    }
}
