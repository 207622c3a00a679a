//! What a tab is told to do to its page. `assets/patches.js` is the other half.
//!
//! HTML gets in only as [`Markup`], so none of it has missed the templates' escaping.

use std::collections::HashMap;

use maud::Markup;
use serde::{Serialize, Serializer};

use super::route::Route;

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Patch {
    /// Makes an element's children match, leaving alone what the user has opened, typed or selected.
    Fill {
        id: String,
        #[serde(serialize_with = "as_text")]
        html: Markup,
    },
    Append {
        id: String,
        #[serde(serialize_with = "as_text")]
        html: Markup,
    },
    /// Adds text at the very end of an element. With `keep`, only about that many characters stay.
    Text {
        id: String,
        text: String,
        keep: Option<usize>,
    },
    /// Fills the element that asked.
    Here {
        #[serde(serialize_with = "as_text")]
        html: Markup,
    },
    Dialog {
        #[serde(serialize_with = "as_text")]
        html: Markup,
    },
    Toast {
        text: String,
    },
    Go {
        url: String,
    },
}

/// What a tab was last sent for each part of its page, so that only changes are sent.
#[derive(Default)]
pub struct Regions(HashMap<&'static str, blake3::Hash>);

impl Patch {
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

    pub fn go(route: &Route) -> Self {
        Self::Go { url: route.url() }
    }
}

impl Regions {
    pub fn update(&mut self, id: &'static str, html: Markup) -> Option<Patch> {
        let hash = blake3::hash(html.0.as_bytes());
        (self.0.insert(id, hash) != Some(hash)).then(|| Patch::fill(id, html))
    }
}

fn as_text<S: Serializer>(markup: &Markup, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&markup.0)
}
