//! The templates: pure functions from the control API's types to HTML.
//!
//! maud escapes every value, and nothing here bypasses it. Element ids and URLs are made only from our own ids, names
//! and numbers.

pub mod apply_dialog;
pub mod changes;
mod chart;
pub mod chat;
mod composer;
pub mod dialogs;
pub mod diff;
pub mod environments;
mod format;
pub mod header;
mod highlight;
mod icon;
pub mod markdown;
pub mod new_session;
mod placement;
pub mod publish_dialog;
pub mod shell;
pub mod sidebar;
pub mod tool;
pub mod transcript;
pub mod usage;

use maud::{Markup, html};

pub use self::format::sentence;
use self::icon::Icon;
use super::{action::Action, route::Route, views::Fragment};
use gateway_ops::Error;

/// A page that could not be shown.
pub fn failure(error: &Error) -> Markup {
    let title = if matches!(error, Error::NotFound(_)) {
        "Not found"
    } else {
        "This page cannot be shown"
    };
    html! {
        (top_bar(title, &html! {}))
        #failure.scroller { .column {
            (empty(title, &sentence(error)))
            p.centered { a.button href=(Route::New) { "Start a session" } }
        } }
    }
}

pub fn empty(title: &str, text: &str) -> Markup {
    html! { .empty { h2 { (title) } p { (text) } } }
}

/// The top of a page that is not a session's.
fn top_bar(title: &str, rest: &Markup) -> Markup {
    html! { header #top.top { .top-row { (sidebar_button()) .titles { h1 { (title) } } (rest) } } }
}

fn sidebar_button() -> Markup {
    html! {
        button.icon-button.sidebar-button type="button" data-do="sidebar" aria-label="Show sessions"
            aria-controls="sidebar" { (Icon::Menu) }
    }
}

fn button(class: &str, action: &Action, label: &str) -> Markup {
    html! { button.button.(class) type="button" data-action=(action) { (label) } }
}

/// A state's word, coloured by the style sheet.
fn badge(state: &str) -> Markup {
    html! { span.badge data-state=(state) { (state) } }
}

fn not_isolated_tag(reason: &str) -> Markup {
    html! { @if !reason.is_empty() { span.tag.warning title=(reason) { "not isolated" } } }
}

/// A place for a fragment, which is loaded when it comes into view. `id` must change when its content no longer fits.
fn lazy(id: &str, fragment: Fragment) -> Markup {
    html! { o-lazy id=(id) data-own action=(Action::Load { fragment }) { p.loading { "Loading…" } } }
}

/// A time, which the browser words in its own zone and keeps current. `style` is `ago`, `span` or `clock`.
fn time(at_ms: i64, style: &str) -> Markup {
    html! { o-time data-own at=(at_ms) kind=(style) {} }
}

/// A button that copies the text of the nearest `[data-source]`.
fn copy_button(what: &str) -> Markup {
    let label = format!("Copy {what}");
    html! { button.icon-button.copy type="button" data-do="copy" aria-label=(label) title=(label) { (Icon::Copy) } }
}
