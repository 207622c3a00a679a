//! Questions before a step that is hard to undo, and reports after one.

use gateway_config::LOCAL;
use gateway_ops::Error;
use maud::html;
use outrigger_protocol::control::{Environment, Session};

use super::{
    dialog::Dialog,
    format::{sentence, short_id},
    widgets::{ButtonStyle, TimeStyle, time},
};
use crate::{
    action::{SessionAction, UiAction},
    advice::explain,
    patch::DomPatch,
};

pub fn delete(session: &Session) -> DomPatch {
    let body = html! {
        p {
            "Its conversation and the Gateway's copy of its files are removed. \
            Your own folder stays."
        }
    };
    let delete = SessionAction::Delete {
        discard: false,
        force: false,
    };
    Dialog::new(format!("Delete {}?", session.name), body)
        .confirm(ButtonStyle::Danger, "Delete", delete.on(session))
        .open()
}

/// Follows a delete that was refused because it would lose work.
pub fn discard(session: &Session, unkept_work: &str) -> DomPatch {
    let title = format!(
        "The work of {} was never applied or published",
        session.name
    );
    let body = html! {
        p.verbatim { (sentence(&unkept_work)) }
        p { "Apply or publish it first if you want to keep it." }
    };
    let delete = SessionAction::Delete {
        discard: true,
        force: false,
    };
    Dialog::new(title, body)
        .confirm(ButtonStyle::Danger, "Delete it anyway", delete.on(session))
        .open()
}

/// Follows a delete that failed.
pub fn forced_delete(session: &Session, error: &Error) -> DomPatch {
    let body = html! {
        p.verbatim { (explain(error)) }
        p { "Deleting it by force loses all of its work that was never applied or published." }
    };
    let delete = SessionAction::Delete {
        discard: true,
        force: true,
    };
    Dialog::new(format!("{} could not be deleted", session.name), body)
        .confirm(ButtonStyle::Danger, "Delete by force", delete.on(session))
        .open()
}

pub fn forced_move(session: &Session, to: String) -> DomPatch {
    let body = html! {
        p {
            "The session goes on "
            @if to == LOCAL { "on the Gateway" } @else { "on a new " (to) " box" }
            " from its last checkpoint"
            @if session.checkpoint_at_ms > 0 {
                ", taken " (time(session.checkpoint_at_ms, TimeStyle::Ago))
            }
            ". The silent box is destroyed, and whatever it alone holds is lost."
        }
    };
    let give_up = SessionAction::Move { to, force: true };
    Dialog::new("Give up on the box?", body)
        .confirm(ButtonStyle::Danger, "Give up the box", give_up.on(session))
        .open()
}

pub fn restore(session: &Session, checkpoint: u64) -> DomPatch {
    let body = html! {
        p {
            "The workspace returns to how it was then. Its present state is kept as a checkpoint \
            first, and the conversation stays as it is."
        }
    };
    let restore = SessionAction::Restore { checkpoint };
    Dialog::new(format!("Restore checkpoint {checkpoint}?"), body)
        .confirm(ButtonStyle::Primary, "Restore", restore.on(session))
        .open()
}

/// `kept` says where the side of the divergence that was not taken is.
pub fn resolved(kept: &str) -> DomPatch {
    let body = html! { p { "The other side is kept:" } pre { (kept) } };
    Dialog::new("Resolved", body).open()
}

pub fn destroy(environment: &Environment) -> DomPatch {
    let body = html! {
        @if environment.session_name.is_empty() {
            p { "No session is using it." }
        } @else {
            p {
                "The work of " strong { (environment.session_name) } " is collected first. \
                The session stays, and its next message gets a new box."
            }
            label.check {
                input type="checkbox" name="force";
                "Destroy it even if its work cannot be collected"
            }
        }
    };
    let destroy = UiAction::Destroy {
        environment: environment.id.clone(),
        force: false,
    };
    Dialog::new(format!("Destroy box {}?", short_id(&environment.id)), body)
        .confirm(ButtonStyle::Danger, "Destroy", destroy)
        .open()
}
