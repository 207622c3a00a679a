//! Questions before a step that is hard to undo, and reports after one. The safe button has the focus.

use maud::{Markup, html};
use outrigger_protocol::control::{Environment, FileChange, PathProblem, Session};

use super::{
    format::{sentence, short},
    time,
};
use crate::{
    action::{Action, Verb},
    patch::Patch,
};
use gateway_config::LOCAL;
use gateway_ops::Error;

/// A dialog's main button: its class, label and action.
type Confirm<'a> = (&'a str, &'a str, Action);

pub fn delete(session: &Session) -> Patch {
    let body = html! { p { "Its conversation and the Gateway's copy of its files are removed. Your own folder stays." } };
    confirm_delete(
        session,
        &format!("Delete {}?", session.name),
        &body,
        "Delete",
        (false, false),
    )
}

pub fn discard(session: &Session, unkept_work: &str) -> Patch {
    let body = html! { p.verbatim { (sentence(&unkept_work)) } p { "Apply or publish it first if you want to keep it." } };
    let title = format!(
        "The work of {} was never applied or published",
        session.name
    );
    confirm_delete(session, &title, &body, "Delete it anyway", (true, false))
}

pub fn forced_delete(session: &Session, error: &Error) -> Patch {
    let body = html! {
        p.verbatim { (sentence(error)) }
        p { "Deleting it by force loses all of its work that was never applied or published." }
    };
    confirm_delete(
        session,
        &format!("{} could not be deleted", session.name),
        &body,
        "Delete by force",
        (true, true),
    )
}

pub fn forced_move(session: &Session, to: String) -> Patch {
    let place = if to == LOCAL {
        "on the Gateway".into()
    } else {
        format!("on a new {to} box")
    };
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
        Some((
            "danger",
            "Give up the box",
            Verb::Move { to, force: true }.on(session),
        )),
    )
}

pub fn restore(session: &Session, checkpoint: u64) -> Patch {
    let body = html! {
        p { "The workspace returns to how it was then. Its present state is kept as a checkpoint first, and the \
            conversation stays as it is." }
    };
    let confirm = (
        "primary",
        "Restore",
        Verb::Restore { checkpoint }.on(session),
    );
    dialog(
        &format!("Restore checkpoint {checkpoint}?"),
        &body,
        Some(confirm),
    )
}

pub fn resolved(kept: &str) -> Patch {
    dialog(
        "Resolved",
        &html! { p { "The other side is kept:" } pre { (kept) } },
        None,
    )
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
    let destroy = Action::Destroy {
        environment: environment.id.clone(),
        force: false,
    };
    dialog(
        &format!("Destroy box {}?", short(&environment.id)),
        &body,
        Some(("danger", "Destroy", destroy)),
    )
}

fn confirm_delete(
    session: &Session,
    title: &str,
    body: &Markup,
    label: &str,
    (discard, force): (bool, bool),
) -> Patch {
    dialog(
        title,
        body,
        Some(("danger", label, Verb::Delete { discard, force }.on(session))),
    )
}

pub(super) fn changed_since_shown() -> Markup {
    html! { p.danger-text { "This has changed since it was shown, so nothing was done. Here is how it stands now." } }
}

pub(super) fn checkpoint_words(id: u64) -> String {
    if id == 0 {
        "the Gateway's copy".into()
    } else {
        format!("checkpoint {id}")
    }
}

/// Every file, with deletions first, since they are the easiest to regret.
pub(super) fn files(files: &[FileChange]) -> Markup {
    let (deleted, others): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| file.status == "deleted");
    html! {
        ul.paths tabindex="0" {
            @for file in deleted { li { code { (file.path) } " " span.tag.warning { "deleted" } } }
            @for file in others {
                @let status = if file.status == "transient" { "added, then deleted; still in the history" } else { &file.status };
                li { code { (file.path) } " " span.hint { (status) } }
            }
        }
    }
}

pub(super) fn problems(problems: &[PathProblem]) -> Markup {
    paths(
        problems
            .iter()
            .map(|problem| (problem.path.as_str(), problem.reason.as_str())),
    )
}

/// Names, each with a remark.
pub(super) fn paths<'a>(paths: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
    html! {
        ul.paths tabindex="0" { @for (path, remark) in paths { li { code { (path) } " " span.hint { (remark) } } } }
    }
}

pub(super) fn dialog(title: &str, body: &Markup, confirm: Option<Confirm>) -> Patch {
    stoppable_dialog(title, body, confirm, None)
}

/// Its Cancel also runs `stop`, for a main action that may wait long.
pub(super) fn stoppable_dialog(
    title: &str,
    body: &Markup,
    confirm: Option<Confirm>,
    stop: Option<&Action>,
) -> Patch {
    let html = html! {
        form data-submit=[confirm.as_ref().map(|confirm| &confirm.2)] {
            h2 #dialog-title { (title) }
            (body)
            p.form-error role="alert" {}
            .buttons {
                button.button type="button" data-do="close" data-action=[stop] autofocus {
                    @if confirm.is_some() || stop.is_some() { "Cancel" } @else { "Close" }
                }
                @if let Some((class, label, _)) = &confirm { button.button.(class) type="submit" { (label) } }
            }
        }
    };
    Patch::Dialog { html }
}
