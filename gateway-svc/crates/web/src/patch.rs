//! What a tab is told to do to its page. `assets/patches.js` is the other half.
//!
//! HTML gets in only as [`Markup`], so all of it has been escaped by a template.

use std::collections::HashMap;

use maud::Markup;
use serde::{Serialize, Serializer};

use crate::page_route::PageRoute;

/// One change to a page. `id` names the element that it changes.
#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum DomPatch {
    /// Makes an element's children match, leaving alone what the user has opened, typed or
    /// selected.
    Fill {
        id: String,
        #[serde(serialize_with = "serialize_markup")]
        html: Markup,
    },
    /// Adds children after an element's last.
    Append {
        id: String,
        #[serde(serialize_with = "serialize_markup")]
        html: Markup,
    },
    /// Adds text at the very end of an element. With `keep`, only about that many characters stay.
    Text {
        id: String,
        text: String,
        keep: Option<usize>,
    },
    /// Fills the element whose action this answers.
    Here {
        #[serde(serialize_with = "serialize_markup")]
        html: Markup,
    },
    /// Opens the dialog, or replaces its content.
    Dialog {
        #[serde(serialize_with = "serialize_markup")]
        html: Markup,
    },
    /// Shows a short message for a moment.
    Toast { text: String },
    /// Navigates to another page.
    Go { url: String },
}

/// The hash of what a tab was last sent for each element id, so that only changes are sent.
#[derive(Default)]
pub struct SentRegions(HashMap<&'static str, blake3::Hash>);

impl DomPatch {
    pub fn fill(id: impl Into<String>, html: Markup) -> Self {
        Self::Fill {
            id: id.into(),
            html,
        }
    }

    pub fn append(id: impl Into<String>, html: Markup) -> Self {
        Self::Append {
            id: id.into(),
            html,
        }
    }

    pub fn text(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self::Text {
            id: id.into(),
            text: text.into(),
            keep: None,
        }
    }

    pub fn toast(text: impl Into<String>) -> Self {
        Self::Toast { text: text.into() }
    }

    pub fn go(route: &PageRoute) -> Self {
        Self::Go { url: route.url() }
    }
}

impl SentRegions {
    /// Gives a patch that fills the element, unless the tab already has this HTML.
    pub fn update(&mut self, id: &'static str, html: Markup) -> Option<DomPatch> {
        let hash = blake3::hash(html.0.as_bytes());
        let previous = self.0.insert(id, hash);
        if previous == Some(hash) {
            return None;
        }
        Some(DomPatch::fill(id, html))
    }
}

fn serialize_markup<S: Serializer>(markup: &Markup, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&markup.0)
}
