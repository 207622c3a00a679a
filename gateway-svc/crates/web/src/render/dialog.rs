//! The layout of a dialog, and the lists that dialogs share.

use gateway_ops::parse::{self, FileChangeStatus};
use maud::{Markup, html};
use outrigger_protocol::control::{FileChange, PathProblem, Session};

use super::widgets::ButtonStyle;
use crate::{action::UiAction, advice::advised, patch::DomPatch};

/// A title, a body and up to two buttons. The button that closes it has the focus.
pub struct Dialog {
    title: String,
    body: Markup,
    confirm: Option<ConfirmButton>,
    on_cancel: Option<UiAction>,
}

struct ConfirmButton {
    style: ButtonStyle,
    label: &'static str,
    action: UiAction,
}

impl Dialog {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            body,
            confirm: None,
            on_cancel: None,
        }
    }

    /// Adds the main button, which sends `action` with the values of the body's inputs.
    pub fn confirm(mut self, style: ButtonStyle, label: &'static str, action: UiAction) -> Self {
        self.confirm = Some(ConfirmButton {
            style,
            label,
            action,
        });
        self
    }

    /// Has Cancel send an action too, to stop something that may wait long.
    pub fn on_cancel(mut self, action: UiAction) -> Self {
        self.on_cancel = Some(action);
        self
    }

    pub fn open(self) -> DomPatch {
        let has_action = self.confirm.is_some() || self.on_cancel.is_some();
        let html = html! {
            form data-submit=[self.confirm.as_ref().map(|confirm| &confirm.action)] {
                h2 #dialog-title { (self.title) }
                (self.body)
                p.form-error role="alert" {}
                .buttons {
                    button.button type="button" data-do="close"
                        data-action=[self.on_cancel.as_ref()] autofocus {
                        @if has_action { "Cancel" } @else { "Close" }
                    }
                    @if let Some(confirm) = &self.confirm {
                        button.button.(confirm.style.class()) type="submit" { (confirm.label) }
                    }
                }
            }
        };
        DomPatch::Dialog { html }
    }
}

/// Heads a plan that is shown again because the one that the user confirmed no longer holds.
pub fn stale_plan_warning() -> Markup {
    html! {
        p.danger-text {
            "This has changed since it was shown, so nothing was done. Here is how it stands now."
        }
    }
}

/// Warns that a plan may miss the session's newest work, if that is so.
pub fn anchor_behind_warning(session: &Session) -> Markup {
    html! {
        @if parse::is_anchor_behind(session) {
            p #behind.danger-text {
                "The session is still working, has unsaved work or has diverged, so this is its \
                work as last adopted."
            }
        }
    }
}

/// Asks where a project is that has moved.
pub fn folder_field(typed: &str) -> Markup {
    html! {
        label.field {
            "The project's folder"
            input name="dir" value=(typed) required spellcheck="false";
        }
    }
}

/// Names the version of the work that a plan is for. 0 is work that is in no checkpoint.
pub fn checkpoint_name(id: u64) -> String {
    if id == 0 {
        "the Gateway's copy".into()
    } else {
        format!("checkpoint {id}")
    }
}

pub fn is_deleted(file: &FileChange) -> bool {
    parse::file_status(file) == Some(FileChangeStatus::Deleted)
}

/// Every file, with deletions first, since they are the easiest to regret.
pub fn file_list(files: &[FileChange]) -> Markup {
    list(&html! {
        @for file in files.iter().filter(|file| is_deleted(file)) {
            li { code { (file.path) } " " span.tag.warning { "deleted" } }
        }
        @for file in files.iter().filter(|file| !is_deleted(file)) {
            (list_item(&file.path, status_remark(file)))
        }
    })
}

fn status_remark(file: &FileChange) -> &str {
    match parse::file_status(file) {
        Some(FileChangeStatus::Transient) => "added, then deleted; still in the history",
        _ => &file.status,
    }
}

pub fn problem_list(problems: &[PathProblem]) -> Markup {
    list(&html! {
        @for problem in problems {
            (list_item(&problem.path, &advised(&problem.reason, problem.advice.as_ref())))
        }
    })
}

/// A list that scrolls inside the dialog.
pub fn list(items: &Markup) -> Markup {
    html! { ul.paths tabindex="0" { (items) } }
}

pub fn list_item(name: &str, remark: &str) -> Markup {
    html! { li { code { (name) } " " span.hint { (remark) } } }
}
