//! The first page.

use maud::{Markup, html};
use outrigger_protocol::control::Gateway;

use super::{
    Icon,
    composer::{self, Composer},
    format, placement, sidebar_button,
};
use crate::action::{Action, Message};

/// `folders` are those of recent sessions, the latest first.
pub fn page(gateway: &Gateway, folders: &[&str]) -> Markup {
    let blank = String::new;
    let composer = Composer {
        draft: "new",
        action: Action::Create {
            dir: blank(),
            name: blank(),
            placement: blank(),
            message: Message::default(),
        },
        placeholder: "Describe a task, or ask about the code",
        fields: html! {
            .composer-fields {
                label.folder-field {
                    (Icon::Folder)
                    input name="dir" list="folders" required aria-label="Folder" placeholder="Folder, such as ~/app"
                        value=[folders.first().map(|dir| format::folder(dir))]
                        autocomplete="off" autocapitalize="off" spellcheck="false";
                }
                input.name-field name="name" aria-label="Name" placeholder="Name (optional)" autocomplete="off"
                    autocapitalize="off" spellcheck="false";
                datalist #folders { @for folder in folders { option value=(format::folder(folder)) {} } }
            }
        },
        controls: html! {
            (placement::choose_target(gateway))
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
                    "No model is configured. Add a " code { "[models.NAME]" } " table to " code { "config.toml" }
                    " and restart the Gateway."
                }
            }
            (composer.render())
            (composer::outbox())
            p.hint { "The agent works on a copy of the folder. Your own files change only when you apply its work." }
        } }
    }
}
