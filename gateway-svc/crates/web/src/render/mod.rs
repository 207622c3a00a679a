//! The templates: functions from the control API's messages to HTML.
//!
//! maud escapes every value, and nothing here bypasses it. Element ids and URLs are made only from
//! our own ids, names and numbers.
//!
//! - Around every page: [`shell`], [`sidebar`].
//! - Pages: [`new_session`], [`environments`], and under a session's [`header`] its tabs [`chat`],
//!   [`changes`] and [`usage`].
//! - Parts of those: [`transcript`], [`tool`], [`composer`], [`placement`], [`banners`], [`chart`],
//!   [`snapshots`].
//! - Dialogs: [`dialog`] lays one out, for [`dialogs`], [`apply_dialog`], [`publish_dialog`] and
//!   [`project_dialog`].
//! - Untrusted text: [`markdown`], [`diff`], [`highlight`].
//! - Small pieces: [`widgets`], [`icon`], [`format`].

pub mod apply_dialog;
mod banners;
pub mod changes;
mod chart;
pub mod chat;
mod composer;
mod dialog;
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
pub mod project_dialog;
pub mod publish_dialog;
pub mod settings;
pub mod shell;
pub mod sidebar;
mod snapshots;
pub mod tool;
pub mod transcript;
pub mod usage;
mod widgets;

use gateway_ops::Error;
use maud::{Markup, html};

pub use self::{format::sentence, placement::FirstTarget, widgets::empty_state};
use crate::{advice::explain, page_route::PageRoute};

/// Stands in for a page that could not be shown.
pub fn failure_page(error: &Error) -> Markup {
    let title = match error {
        Error::NotFound(_) => "Not found",
        _ => "This page cannot be shown",
    };
    html! {
        (widgets::top_bar(title, &html! {}))
        #failure.scroller { .column {
            (empty_state(title, &explain(error)))
            p.centered { a.button href=(PageRoute::NewSession) { "Start a session" } }
        } }
    }
}
