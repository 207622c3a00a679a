//! Questions before a step that is hard to undo, and reports after one. The safe button has the focus.

use maud::{Markup, html};
use outrigger_protocol::control::{ApplyResponse, Environment, PathProblem, PublishResponse, Session};

use super::{
    format::{folder, plural, sentence, short},
    time,
};
use crate::{
    config::LOCAL,
    ops::Error,
    web::{
        action::{Action, Verb},
        patch::Patch,
    },
};

/// Paths listed in one dialog.
const MAX_PATHS: usize = 200;

/// A dialog's main button: its class, label and action.
type Confirm<'a> = (&'a str, &'a str, Action);

pub fn delete(session: &Session) -> Patch {
    let body =
        html! { p { "Its conversation and the Gateway's copy of its files are removed. Your own folder stays." } };
    confirm_delete(session, &format!("Delete {}?", session.name), &body, "Delete", (false, false))
}

pub fn discard(session: &Session, unkept_work: &str) -> Patch {
    let body =
        html! { p.verbatim { (sentence(&unkept_work)) } p { "Apply or publish it first if you want to keep it." } };
    let title = format!("The work of {} was never applied or published", session.name);
    confirm_delete(session, &title, &body, "Delete it anyway", (true, false))
}

pub fn forced_delete(session: &Session, error: &Error) -> Patch {
    let body = html! {
        p.verbatim { (sentence(error)) }
        p { "Deleting it by force loses all of its work that was never applied or published." }
    };
    confirm_delete(session, &format!("{} could not be deleted", session.name), &body, "Delete by force", (true, true))
}

pub fn forced_move(session: &Session, to: String) -> Patch {
    let place = if to == LOCAL { "on the Gateway".into() } else { format!("on a new {to} box") };
    let body = html! {
        p {
            "The session goes on " (place) " from its last checkpoint"
            @if session.checkpoint_at_ms > 0 { ", taken " (time(session.checkpoint_at_ms, "ago")) }
            ". The silent box is destroyed, and whatever it alone holds is lost."
        }
    };
    dialog(
        "Give up on the box?",
        &body,
        Some(("danger", "Give up the box", Verb::Move { to, force: true }.on(session))),
    )
}

pub fn restore(session: &Session, checkpoint: u64) -> Patch {
    let body = html! {
        p { "The workspace returns to how it was then. Its present state is kept as a checkpoint first, and the \
            conversation stays as it is." }
    };
    let confirm = ("primary", "Restore", Verb::Restore { checkpoint }.on(session));
    dialog(&format!("Restore checkpoint {checkpoint}?"), &body, Some(confirm))
}

pub fn resolved(kept: &str) -> Patch {
    dialog("Resolved", &html! { p { "The other side is kept:" } pre { (kept) } }, None)
}

/// What applying did, would do, or was stopped by.
pub fn apply(session: &Session, answer: &ApplyResponse) -> Patch {
    let ApplyResponse { applied, changed, conflicts, flagged, failed } = answer;
    let files = plural(changed.len(), "file");
    if !conflicts.is_empty() {
        let body = html! {
            p { "Nothing was changed. Settle these in your folder, or ask the agent to, and apply again." }
            (problems(conflicts))
        };
        dialog("Your folder conflicts with this work", &body, None)
    } else if !failed.is_empty() {
        let body = html! { p { "The other files were changed. Put this right, and apply again." } (problems(failed)) };
        dialog("Some files could not be written", &body, None)
    } else if changed.is_empty() && flagged.is_empty() {
        dialog(
            "Nothing to apply",
            &html! { p { "There is nothing new for " code { (folder(&session.dir)) } "." } },
            None,
        )
    } else if *applied {
        Patch::toast(format!("Applied {files} to {}.", folder(&session.dir)))
    } else if !flagged.is_empty() {
        let body = html! { p { "Git or a shell could run this content unasked. Read it first." } (problems(flagged)) };
        let apply = Verb::ApplyFlagged { seen: fingerprint(answer) }.on(session);
        dialog("Some of this work is flagged", &body, Some(("danger", "Apply it anyway", apply)))
    } else {
        let body = html! {
            p {
                "The work is merged into the working files of " code { (folder(&session.dir)) }
                ". Nothing is staged or committed."
            }
            (paths(changed.iter().map(|path| (path.as_str(), ""))))
        };
        dialog(
            &format!("Apply {files}?"),
            &body,
            Some(("primary", "Apply", Verb::Apply { dry_run: false }.on(session))),
        )
    }
}

/// Stands for the paths that applying would change, and their flags.
pub fn fingerprint(answer: &ApplyResponse) -> String {
    blake3::hash(format!("{:?}", (&answer.changed, &answer.flagged)).as_bytes()).to_string()
}

pub fn publish(session: &Session) -> Patch {
    let blank = String::new;
    let body = html! {
        p { "The session's commits are pushed with the Gateway's credentials." }
        label.field { "Remote" input name="remote" placeholder="A name or URL, if not the usual" spellcheck="false"; }
        label.check { input type="checkbox" name="pull_request" checked; "Open a pull request" }
        label.field { "Title" input name="title" placeholder="Taken from the commits"; }
        label.field { "Description" textarea name="body" rows="4" {} }
    };
    let publish = Verb::Publish { remote: blank(), pull_request: true, title: blank(), body: blank() };
    dialog("Publish the branch", &body, Some(("primary", "Publish", publish.on(session))))
}

pub fn published(answer: &PublishResponse) -> Patch {
    let url = &answer.pull_request_url;
    let body = html! {
        p {
            "Pushed " code { (short(&answer.commit)) } " to " code { (answer.branch) }
            " on " code { (answer.remote) } "."
        }
        @if url.starts_with("https://") || url.starts_with("http://") {
            p { a href=(url) target="_blank" rel="noopener noreferrer" { "Open the pull request" } }
        }
        @for note in &answer.notes { p.hint { (sentence(note)) } }
    };
    dialog("Published", &body, None)
}

pub fn destroy(environment: &Environment) -> Patch {
    let body = html! {
        @if environment.session_name.is_empty() { p { "No session is using it." } } @else {
            p {
                "The work of " strong { (environment.session_name) } " is collected first. The session stays, and its \
                next message gets a new box."
            }
            label.check { input type="checkbox" name="force"; "Destroy it even if its work cannot be collected" }
        }
    };
    let destroy = Action::Destroy { environment: environment.id.clone(), force: false };
    dialog(&format!("Destroy box {}?", short(&environment.id)), &body, Some(("danger", "Destroy", destroy)))
}

fn confirm_delete(session: &Session, title: &str, body: &Markup, label: &str, (discard, force): (bool, bool)) -> Patch {
    dialog(title, body, Some(("danger", label, Verb::Delete { discard, force }.on(session))))
}

fn problems(problems: &[PathProblem]) -> Markup {
    paths(problems.iter().map(|problem| (problem.path.as_str(), problem.reason.as_str())))
}

fn paths<'a>(paths: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Markup {
    let more = paths.len().saturating_sub(MAX_PATHS);
    html! {
        ul.paths tabindex="0" {
            @for (path, reason) in paths.take(MAX_PATHS) { li { code { (path) } " " span.hint { (reason) } } }
            @if more > 0 { li.hint { "and " (more) " more" } }
        }
    }
}

fn dialog(title: &str, body: &Markup, confirm: Option<Confirm>) -> Patch {
    let html = html! {
        form data-submit=[confirm.as_ref().map(|confirm| &confirm.2)] {
            h2 #dialog-title { (title) }
            (body)
            p.form-error role="alert" {}
            .buttons {
                button.button type="button" data-do="close" autofocus {
                    @if confirm.is_some() { "Cancel" } @else { "Close" }
                }
                @if let Some((class, label, _)) = &confirm { button.button.(class) type="submit" { (label) } }
            }
        }
    };
    Patch::Dialog { html }
}
