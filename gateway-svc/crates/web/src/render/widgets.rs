//! Small elements that many templates use.

use maud::{Markup, html};
use outrigger_protocol::control::Entry;

use super::icon::Icon;
use crate::action::{LazyFragment, UiAction};

#[derive(Clone, Copy)]
pub enum ButtonStyle {
    Plain,
    Small,
    Primary,
    Danger,
}

impl ButtonStyle {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Small => "small",
            Self::Primary => "primary",
            Self::Danger => "danger",
        }
    }
}

/// How `assets/elements.js` words a time.
#[derive(Clone, Copy)]
pub enum TimeStyle {
    /// How long ago it was, as a phrase.
    Ago,
    /// The time since then, as a short figure.
    Elapsed,
    /// The time of day, in the browser's zone.
    Clock,
}

pub fn button(style: ButtonStyle, action: &UiAction, label: &str) -> Markup {
    html! { button.button.(style.class()) type="button" data-action=(action) { (label) } }
}

/// A button that copies the text of the nearest `[data-source]`. `what` names that text.
pub fn copy_button(what: &str) -> Markup {
    let label = format!("Copy {what}");
    html! {
        button.icon-button.copy type="button" data-do="copy" aria-label=(label) title=(label) {
            (Icon::Copy)
        }
    }
}

pub fn sidebar_button() -> Markup {
    html! {
        button.icon-button.sidebar-button type="button" data-do="sidebar"
            aria-label="Show sessions" aria-controls="sidebar" { (Icon::Menu) }
    }
}

/// The top of a page that is not a session's.
pub fn top_bar(title: &str, controls: &Markup) -> Markup {
    html! {
        header #top.top { .top-row { (sidebar_button()) .titles { h1 { (title) } } (controls) } }
    }
}

/// Stands in for a list that has nothing in it.
pub fn empty_state(title: &str, text: &str) -> Markup {
    html! { .empty { h2 { (title) } p { (text) } } }
}

/// A state's word, coloured by the style sheet.
pub fn badge(state: &str) -> Markup {
    html! { span.badge data-state=(state) { (state) } }
}

/// Nothing if `reason` is empty, as it is for an isolated box.
pub fn not_isolated_tag(reason: &str) -> Markup {
    html! { @if !reason.is_empty() { span.tag.warning title=(reason) { "not isolated" } } }
}

/// A placeholder that loads its fragment when it comes into view.
///
/// It keeps what it has loaded for as long as its `id` stays the same.
pub fn lazy(id: &str, fragment: LazyFragment) -> Markup {
    html! {
        o-lazy id=(id) data-own action=(UiAction::Load { fragment }) { p.loading { "Loading…" } }
    }
}

/// A time, which the browser words and keeps current.
pub fn time(at_ms: i64, style: TimeStyle) -> Markup {
    let kind = match style {
        TimeStyle::Ago => "ago",
        TimeStyle::Elapsed => "span",
        TimeStyle::Clock => "clock",
    };
    html! { o-time data-own at=(at_ms) kind=(kind) {} }
}

/// The images of a user message or a tool result, which the script fetches as they come into view.
pub fn entry_images(session_id: &str, entry: &Entry) -> Markup {
    html! {
        @if entry.images > 0 {
            .images {
                @for index in 0..entry.images {
                    o-image data-own
                        url={ "/api/sessions/" (session_id) "/images/" (entry.id) "/" (index) } {}
                }
            }
        }
    }
}
