//! What publishing would send and drop, and what it sent.

use maud::{Markup, html};
use outrigger_protocol::control::{Commit, PublishPlan, PublishResponse, Session};

use super::{
    apply_dialog::folder_field,
    dialogs::{
        changed_since_shown, checkpoint_words, dialog, files, paths, problems, stoppable_dialog,
    },
    format::{plural, sentence, short},
};
use crate::{action::Verb, patch::Patch, review::PublishForm};
use gateway_ops::Error;

/// Stands in while the remote is asked, so that there is a Cancel if it never answers. The plan then replaces it.
pub fn waiting(session: &Session) -> Patch {
    let ask = Verb::Publish(PublishForm {
        pull_request: true,
        ..PublishForm::default()
    });
    let body = html! {
        o-lazy data-own action=(ask.on(session)) { p.loading { "Asking the remote what it has…" } }
    };
    stoppable_dialog(
        "Publish the branch",
        &body,
        None,
        Some(&Verb::StopPublish.on(session)),
    )
}

pub fn plan(session: &Session, form: &PublishForm, preview: &PublishResponse) -> Patch {
    let plan = preview.plan.clone().unwrap_or_default();
    let contents = html! {
        @if !form.token.is_empty() { (changed_since_shown()) }
        p {
            "The commits of " (checkpoint_words(plan.checkpoint)) " go to " code { (preview.branch) } " on "
            code { (preview.remote) } ", with the Gateway's credentials."
        }
        (outgoing(&plan))
        @for note in &preview.notes { p.hint { (sentence(note)) } }
    };
    if !plan.secrets.is_empty() {
        let body = html! {
            p { "These look like secrets, and your own history does not have them. Ask the agent to take them out of \
                every commit." }
            (problems(&plan.secrets))
            (contents)
        };
        return dialog("This cannot be published", &body, None);
    }
    let body = html! {
        (contents)
        @if !plan.my_changes.is_empty() {
            p { "The commits hold work that you had not committed when the session began:" }
            (problems(&plan.my_changes))
            label.check { input type="checkbox" name="with_my_changes" required; "Send my uncommitted work too" }
        }
        @if !plan.dropped.is_empty() {
            p { "The remote's branch loses these commits. They stay in your repository." }
            (commits(&plan.dropped))
            label.check { input type="checkbox" name="drop_commits" required; "Drop them from the remote" }
        }
        (remote_field(form))
        label.check { input type="checkbox" name="pull_request" checked[form.pull_request]; "Open a pull request" }
        label.field { "Title" input name="title" value=(form.title) placeholder="Taken from the commits"; }
        label.field { "Description" textarea name="body" rows="3" { (form.body) } }
    };
    let confirm = PublishForm {
        token: plan.token,
        with_my_changes: false,
        drop_commits: false,
        ..form.clone()
    };
    let confirm = ("primary", "Publish", Verb::Publish(confirm).on(session));
    stoppable_dialog(
        "Publish the branch",
        &body,
        Some(confirm),
        Some(&Verb::StopPublish.on(session)),
    )
}

/// Says why there is no plan, and asks for what may mend that.
pub fn no_plan(session: &Session, form: &PublishForm, error: &Error, has_moved: bool) -> Patch {
    let body = html! {
        p.verbatim { (sentence(error)) }
        @if has_moved { (folder_field(&form.dir)) }
        (remote_field(form))
    };
    let again = (
        "primary",
        "Try again",
        Verb::Publish(form.clone()).on(session),
    );
    stoppable_dialog(
        "Publish the branch",
        &body,
        Some(again),
        Some(&Verb::StopPublish.on(session)),
    )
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

fn outgoing(plan: &PublishPlan) -> Markup {
    let unlisted = (plan.commit_count - plan.commits.len() as u64)
        + (plan.file_count - plan.files.len() as u64);
    html! {
        @if plan.commit_count == 0 { p { "No commit is new to the remote." } } @else {
            p {
                (plural(plan.commit_count, "commit"))
                @if plan.own_commit_count > 0 { ", " (plan.own_commit_count) " of them your own from before the session" }
                ", with " (plural(plan.file_count, "file")) ":"
            }
            (commits(&plan.commits))
            @if !plan.files.is_empty() { (files(&plan.files)) }
            @if unlisted > 0 { p.hint { "Not all are listed. " code { "gateway-svc diff --published" } " shows them." } }
        }
    }
}

fn commits(commits: &[Commit]) -> Markup {
    paths(
        commits
            .iter()
            .map(|commit| (short(&commit.id), commit.subject.as_str())),
    )
}

fn remote_field(form: &PublishForm) -> Markup {
    html! {
        label.field {
            "Remote"
            input name="remote" value=(form.remote) placeholder="A name or URL, if not the usual" spellcheck="false";
        }
    }
}
