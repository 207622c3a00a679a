//! A project's settings, what it is lent, and the questions that grant it more.

use gateway_domain::advice::{Advice, Remedy};
use gateway_ops::parse::{self, Lending};
use maud::{Markup, html};
use outrigger_protocol::control::{self, Project, ProjectOffer, ProjectRef, SessionMove};

use super::{
    dialog::{Dialog, list, list_item},
    format::{self, sentence},
    widgets::{ButtonStyle, button},
};
use crate::{
    action::{HostForm, ProjectAction, SessionAction, UiAction},
    advice::advised,
    patch::DomPatch,
};

/// All that is known of a project, with a button for each thing that can be granted. `moves`
/// are those that the last action caused.
pub fn overview(reference: &ProjectRef, project: &Project, moves: &[SessionMove]) -> DomPatch {
    let ask_host = ProjectAction::AskAllow(HostForm::default());
    let body = html! {
        @for moved in moves { (move_outcome(moved)) }
        p.hint { "Runs on " (project.placement) ". Its .outrigger.toml is " (project.file) "." }
        @if !project.file_error.is_empty() { p.danger-text { (project.file_error) } }
        @for warning in &project.warnings { p.callout { (sentence(warning)) } }
        @for offer in &project.offers {
            @let review = ProjectAction::AskTrust { kind: offer.kind.clone() };
            p.callout data-offer=(offer.kind) {
                (offer.summary) " " (button(ButtonStyle::Small, &review.on(reference), "Review…"))
            }
        }
        (settings(project))
        (lent(project))
        (stayed_home(project))
        (refused(project, reference))
        .buttons {
            (button(ButtonStyle::Small, &ask_host.on(reference), "Allow a host…"))
            (button(ButtonStyle::Small, &ProjectAction::AskRevoke.on(reference), "Revoke all…"))
        }
    };
    Dialog::new(format::folder(&project.root), body).open()
}

/// Shows all that an offer grants. Its button trusts exactly that.
pub fn trust(reference: &ProjectRef, offer: &ProjectOffer) -> DomPatch {
    let body = html! {
        p { (offer.summary) }
        pre #grants tabindex="0" {
            @for (mark, grant) in parse::marked_grants(offer) { (mark) " " (grant) "\n" }
        }
    };
    let trust = ProjectAction::Trust {
        token: offer.token.clone(),
    };
    Dialog::new("Trust this?", body)
        .confirm(ButtonStyle::Primary, "Trust", trust.on(reference))
        .open()
}

pub fn allow(reference: &ProjectRef, form: HostForm) -> DomPatch {
    let body = html! {
        p {
            "A box can send whatever it holds to a host that it may reach. The project's sessions \
            move to new boxes, which ends their background processes."
        }
        label.field {
            "Host"
            input name="host" value=(form.host) required spellcheck="false"
                autocapitalize="off" placeholder="docs.example.com";
        }
        label.check {
            input type="checkbox" name="setup" checked[form.setup];
            "For the set-up command, and not the agent"
        }
        label.check {
            input type="checkbox" name="remove";
            "Take it back instead"
        }
    };
    let allow = ProjectAction::Allow(form).on(reference);
    Dialog::new("Allow a host?", body)
        .confirm(ButtonStyle::Primary, "Save", allow)
        .open()
}

pub fn revoke(reference: &ProjectRef) -> DomPatch {
    let body = html! {
        p {
            "The project's .outrigger.toml, its accepted set-up, its caches and its allowed hosts \
            stop applying. Its sessions move off any box that has them."
        }
    };
    let revoke = ProjectAction::Revoke.on(reference);
    Dialog::new("Revoke all that it was granted?", body)
        .confirm(ButtonStyle::Danger, "Revoke", revoke)
        .open()
}

/// The button that follows a text whose advice is about a project or a cost limit.
pub fn advice_button(advice: Option<&control::Advice>) -> Markup {
    let Some(advice) = advice.and_then(Advice::from_proto) else {
        return html! {};
    };
    if advice.remedy == Remedy::RaiseMaxCost {
        let action = UiAction::Session {
            session: advice.subject,
            action: SessionAction::AskSettings,
        };
        return html! { " " (button(ButtonStyle::Small, &action, "Settings…")) };
    }
    let (action, label) = match advice.remedy {
        Remedy::TrustProject => (ProjectAction::Show, "Review…"),
        Remedy::ShowProject => (ProjectAction::Show, "Project…"),
        Remedy::AllowHost => (ProjectAction::ask_allow(&advice.argument, false), "Allow…"),
        Remedy::AllowSetUpHost => (ProjectAction::ask_allow(&advice.argument, true), "Allow…"),
        _ => return html! {},
    };
    html! { " " (button(ButtonStyle::Small, &action.in_folder(&advice.subject), label)) }
}

fn move_outcome(moved: &SessionMove) -> Markup {
    html! {
        @if moved.error.is_empty() {
            p { "Session " (moved.session) " moved to a new box." }
        } @else {
            p.danger-text {
                "Session " (moved.session) " is still on its old box. "
                (sentence(&advised(&moved.error, moved.error_advice.as_ref())))
            }
        }
    }
}

fn settings(project: &Project) -> Markup {
    html! {
        @if !project.settings.is_empty() {
            strong { "Settings" }
            (list(&html! {
                @for setting in &project.settings {
                    (list_item(&format!("{} = {}", setting.key, setting.value), &setting.source))
                }
            }))
        }
    }
}

fn lent(project: &Project) -> Markup {
    let title = match parse::lending(project) {
        Some(Lending::On) => "Lent from the Gateway's machine",
        Some(Lending::Off) => "Not lent, until the profile has lend = \"auto\"",
        Some(Lending::Unavailable) | None => return html! {},
    };
    html! {
        @if !project.lent.is_empty() {
            strong { (title) }
            (list(&html! {
                @for lent in &project.lent {
                    (list_item(&lent.path, &format!("{} {}", lent.kind, lent.detail)))
                }
            }))
        }
    }
}

fn stayed_home(project: &Project) -> Markup {
    html! {
        @if !project.stayed_home.is_empty() {
            strong { "Ignored, and not in the box" }
            (list(&html! { @for path in &project.stayed_home { (list_item(path, "")) } }))
            p.hint { "To send one along, list it in " code { "sync.include" } "." }
        }
    }
}

fn refused(project: &Project, reference: &ProjectRef) -> Markup {
    html! {
        @if !project.refused.is_empty() {
            strong { "Refused hosts" }
            (list(&html! {
                @for refused in &project.refused {
                    @let ask = ProjectAction::ask_allow(&refused.host, refused.setup);
                    li {
                        code { (refused.host) } " "
                        (button(ButtonStyle::Small, &ask.on(reference), "Allow…"))
                    }
                }
            }))
        }
    }
}
