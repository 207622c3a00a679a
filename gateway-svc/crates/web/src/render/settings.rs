//! The fields for a session's effort and cost limit.

use maud::{Markup, html};
use outrigger_protocol::control::Session;

use super::{dialog::Dialog, widgets::ButtonStyle};
use crate::{
    action::{SessionAction, SettingsForm},
    patch::DomPatch,
};

/// The words that most providers take. Any other can be typed.
const USUAL_EFFORTS: [&str; 3] = ["low", "medium", "high"];

pub fn dialog(session: &Session) -> DomPatch {
    let max_cost = (session.max_cost_micros > 0).then(|| session.max_cost_micros as f64 / 1e6);
    let body = html! {
        label.field {
            "Reasoning effort"
            input name="effort" list="efforts" value=(session.effort) placeholder="As configured"
                autocomplete="off" autocapitalize="off" spellcheck="false";
        }
        label.field {
            "Pause at this cost, in US dollars, with its children"
            input name="max_cost" inputmode="decimal" value=[max_cost] placeholder="No limit"
                autocomplete="off";
        }
        (effort_suggestions())
    };
    let save = SessionAction::Settings(SettingsForm::default()).on(session);
    Dialog::new(format!("Settings of {}", session.name), body)
        .confirm(ButtonStyle::Primary, "Save", save)
        .open()
}

/// The same two fields, small enough for the first page's composer.
pub fn new_session_fields() -> Markup {
    html! {
        input.setting-field name="effort" list="efforts" aria-label="Reasoning effort"
            placeholder="Effort" autocomplete="off" autocapitalize="off" spellcheck="false";
        input.setting-field name="max_cost" inputmode="decimal"
            aria-label="Cost limit in US dollars" placeholder="Max $" autocomplete="off";
        (effort_suggestions())
    }
}

fn effort_suggestions() -> Markup {
    html! {
        datalist #efforts {
            @for effort in USUAL_EFFORTS { option value=(effort) {} }
        }
    }
}
