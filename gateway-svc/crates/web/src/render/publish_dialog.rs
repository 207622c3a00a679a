//! What publishing would send and drop, and what it sent.

use gateway_ops::Error;
use maud::{Markup, html};
use outrigger_protocol::control::{Commit, PublishPlan, PublishResponse, Session};

use super::{
    dialog::{
        Dialog, anchor_behind_warning, checkpoint_name, file_list, folder_field, list, list_item,
        problem_list, stale_plan_warning,
    },
    format::{plural, sentence, short_id},
    widgets::ButtonStyle,
};
use crate::{
    action::{PublishForm, SessionAction},
    advice::explain,
    patch::DomPatch,
};

/// Stands in while the remote is asked, so that there is a Cancel if it never answers. The plan
/// then replaces it.
pub fn waiting(session: &Session) -> DomPatch {
    let ask_for_plan = SessionAction::Publish(PublishForm {
        pull_request: true,
        ..PublishForm::default()
    });
    let body = html! {
        o-lazy data-own action=(ask_for_plan.on(session)) {
            p.loading { "Asking the remote what it has…" }
        }
    };
    stoppable_dialog(session, body).open()
}

/// Shows a dry run's plan, with the consents and the fields that publishing it needs.
pub fn plan(session: &Session, form: &PublishForm, preview: &PublishResponse) -> DomPatch {
    let plan = preview.plan.clone().unwrap_or_default();
    let contents = html! {
        @if !form.token.is_empty() { (stale_plan_warning()) }
        (anchor_behind_warning(session))
        p {
            "The commits of " (checkpoint_name(plan.checkpoint)) " go to " code { (preview.branch) }
            " on " code { (preview.remote) } ", with the Gateway's credentials."
        }
        (outgoing(&plan))
        (notes(preview))
    };
    if !plan.secrets.is_empty() {
        let body = html! {
            p {
                "These look like secrets, and your own history does not have them. Ask the agent \
                to take them out of every commit."
            }
            (problem_list(&plan.secrets))
            (contents)
        };
        return Dialog::new("This cannot be published", body).open();
    }

    let body =
        html! { (contents) (consents(&plan)) (remote_field(form)) (pull_request_fields(form)) };
    // Each consent must be given anew, by its checkbox, for the plan that is shown.
    let publish = SessionAction::Publish(PublishForm {
        token: plan.token,
        with_my_changes: false,
        drop_commits: false,
        ..form.clone()
    });
    stoppable_dialog(session, body)
        .confirm(ButtonStyle::Primary, "Publish", publish.on(session))
        .open()
}

/// Says why there is no plan. It asks for another remote, and for the folder if that has moved.
pub fn no_plan(session: &Session, form: &PublishForm, error: &Error, has_moved: bool) -> DomPatch {
    let body = html! {
        p.verbatim { (explain(error)) }
        @if has_moved { (folder_field(&form.dir)) }
        (remote_field(form))
    };
    let ask_again = SessionAction::Publish(form.clone());
    stoppable_dialog(session, body)
        .confirm(ButtonStyle::Primary, "Try again", ask_again.on(session))
        .open()
}

pub fn published(response: &PublishResponse) -> DomPatch {
    // The forge gave this URL, so it becomes a link only if it is a web address.
    let url = &response.pull_request_url;
    let body = html! {
        p {
            "Pushed " code { (short_id(&response.commit)) } " to " code { (response.branch) }
            " on " code { (response.remote) } "."
        }
        @if url.starts_with("https://") || url.starts_with("http://") {
            p {
                a href=(url) target="_blank" rel="noopener noreferrer" { "Open the pull request" }
            }
        }
        (notes(response))
    };
    Dialog::new("Published", body).open()
}

/// A dialog whose Cancel also stops any publish that is under way.
fn stoppable_dialog(session: &Session, body: Markup) -> Dialog {
    Dialog::new("Publish the branch", body).on_cancel(SessionAction::StopPublish.on(session))
}

fn notes(response: &PublishResponse) -> Markup {
    html! { @for note in &response.notes { p.hint { (sentence(note)) } } }
}

/// The commits and files that the remote gains.
fn outgoing(plan: &PublishPlan) -> Markup {
    if plan.commit_count == 0 {
        return html! { p { "No commit is new to the remote." } };
    }
    let has_unlisted =
        plan.commit_count > plan.commits.len() as u64 || plan.file_count > plan.files.len() as u64;
    html! {
        p {
            (plural(plan.commit_count, "commit"))
            @if plan.own_commit_count > 0 {
                ", " (plan.own_commit_count) " of them your own from before the session"
            }
            ", with " (plural(plan.file_count, "file")) ":"
        }
        (commit_list(&plan.commits))
        @if !plan.files.is_empty() { (file_list(&plan.files)) }
        @if has_unlisted {
            p.hint { "Not all are listed. " code { "gateway-svc diff --published" } " shows them." }
        }
    }
}

fn consents(plan: &PublishPlan) -> Markup {
    html! {
        @if !plan.my_changes.is_empty() {
            p { "The commits hold work that you had not committed when the session began:" }
            (problem_list(&plan.my_changes))
            label.check {
                input type="checkbox" name="with_my_changes" required;
                "Send my uncommitted work too"
            }
        }
        @if !plan.dropped.is_empty() {
            p { "The remote's branch loses these commits. They stay in your repository." }
            (commit_list(&plan.dropped))
            label.check {
                input type="checkbox" name="drop_commits" required;
                "Drop them from the remote"
            }
        }
    }
}

fn commit_list(commits: &[Commit]) -> Markup {
    list(&html! { @for commit in commits { (list_item(short_id(&commit.id), &commit.subject)) } })
}

fn remote_field(form: &PublishForm) -> Markup {
    html! {
        label.field {
            "Remote"
            input name="remote" value=(form.remote) placeholder="A name or URL, if not the usual"
                spellcheck="false";
        }
    }
}

fn pull_request_fields(form: &PublishForm) -> Markup {
    html! {
        label.check {
            input type="checkbox" name="pull_request" checked[form.pull_request];
            "Open a pull request"
        }
        label.field {
            "Title"
            input name="title" value=(form.title) placeholder="Taken from the commits";
        }
        label.field { "Description" textarea name="body" rows="3" { (form.body) } }
    }
}
