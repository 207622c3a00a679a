//! The form that messages are written in. `assets/composer.js` keeps its draft and sends it.

use maud::{Markup, html};

use super::icon::Icon;
use crate::action::UiAction;

pub struct Composer<'a> {
    /// Names the draft in the browser's storage.
    pub draft_name: &'a str,
    /// What is sent, with the form's fields laid over it.
    pub action: UiAction,
    pub placeholder: &'a str,
    /// Further fields, above the text.
    pub fields: Markup,
    /// Further controls, beside the Send button.
    pub controls: Markup,
}

impl Composer<'_> {
    pub fn render(&self) -> Markup {
        html! {
            o-composer id={ "composer-" (self.draft_name) } draft=(self.draft_name)
                action=(self.action) {
                form.composer {
                    (self.fields)
                    .attachments data-own {}
                    textarea name="text" rows="1" aria-label="Message"
                        placeholder=(self.placeholder) {}
                    .composer-row {
                        button.icon-button.attach type="button" aria-label="Attach images"
                            title="Attach images" {
                            (Icon::Image)
                        }
                        input type="file" accept="image/png,image/jpeg,image/gif,image/webp"
                            multiple hidden;
                        #controls { (self.controls) }
                        button.round.send type="submit" aria-label="Send"
                            title="Send (Enter)" { (Icon::Send) }
                    }
                }
                p.form-error role="alert" data-own {}
            }
        }
    }
}

/// Where the script shows messages that the Gateway has yet to acknowledge.
pub fn outbox() -> Markup {
    html! { #outbox data-own {} }
}

pub fn model_choice(models: &[String], chosen: &str) -> Markup {
    html! {
        @if !models.is_empty() {
            select #model name="model" aria-label="Model" title="Model" {
                @for model in models {
                    option value=(model) selected[model == chosen] { (model) }
                }
            }
        }
    }
}
