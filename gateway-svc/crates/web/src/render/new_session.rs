//! The first page, where a session is started.

use maud::{Markup, html};
use outrigger_protocol::control::Gateway;

use super::{
    composer::{self, Composer},
    format,
    icon::Icon,
    placement::{self, FirstTarget},
    settings,
    widgets::sidebar_button,
};
use crate::action::{NewSessionForm, UiAction};

/// `recent_folders` are offered as suggestions. The first is filled in.
pub fn page(gateway: &Gateway, recent_folders: &[&str], first: FirstTarget) -> Markup {
    let composer = Composer {
        draft_name: "new",
        action: UiAction::Create(NewSessionForm::default()),
        placeholder: "Describe a task, or ask about the code",
        fields: folder_and_name_fields(recent_folders),
        controls: html! {
            (placement::new_session_targets(gateway, first))
            (composer::model_choice(&gateway.models, &gateway.default_model))
        },
    };
    html! {
        header #bare-top.top.bare { .top-row { (sidebar_button()) } }
        #new.scroller { .column.welcome {
            .mark { (Icon::Logo) }
            h1 data-title="New session" { "What should the agent work on?" }
            @if gateway.models.is_empty() {
                p.callout {
                    "No model is configured. Add a " code { "[models.NAME]" } " table to "
                    code { "config.toml" } ", and reload this page."
                }
            }
            (composer.render())
            (composer::outbox())
            p.hint {
                "The agent works on a copy of the folder. Your own files change only when you \
                apply its work."
            }
        } }
    }
}

fn folder_and_name_fields(recent_folders: &[&str]) -> Markup {
    let latest = recent_folders.first().map(|folder| format::folder(folder));
    html! {
        .composer-fields {
            label.folder-field {
                (Icon::Folder)
                input name="dir" list="folders" required aria-label="Folder"
                    placeholder="Folder, such as ~/app" value=[latest]
                    autocomplete="off" autocapitalize="off" spellcheck="false";
            }
            input.name-field name="name" aria-label="Name" placeholder="Name (optional)"
                autocomplete="off" autocapitalize="off" spellcheck="false";
            (settings::new_session_fields())
            datalist #folders {
                @for folder in recent_folders { option value=(format::folder(folder)) {} }
            }
        }
    }
}
