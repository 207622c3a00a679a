//! The pages' URLs, in both directions. Names and ids need no escaping in a path.

use maud::Render;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    New,
    /// A session, by name or id.
    Session(String, Tab),
    /// Every box, and the usage of the whole Gateway.
    Environments(Before),
    Environment(String, Before),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Chat,
    Changes,
    Usage(Before),
}

/// The audit trail is shown from the row before this one. 0 starts at the newest.
pub type Before = u64;

impl Route {
    pub fn chat(session: &str) -> Self {
        Self::Session(session.into(), Tab::Chat)
    }

    pub fn parse(url: &str) -> Option<Self> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let before = query
            .strip_prefix("before=")
            .and_then(|id| id.parse().ok())
            .unwrap_or(0);
        Some(
            match path
                .split('/')
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()[..]
            {
                [] => Self::New,
                ["s", session] => Self::chat(session),
                ["s", session, "changes"] => Self::Session(session.into(), Tab::Changes),
                ["s", session, "usage"] => Self::Session(session.into(), Tab::Usage(before)),
                ["environments"] => Self::Environments(before),
                ["environments", id] => Self::Environment(id.into(), before),
                _ => return None,
            },
        )
    }

    pub fn url(&self) -> String {
        let (path, before) = match self {
            Self::New => ("/".into(), 0),
            Self::Session(session, Tab::Chat) => (format!("/s/{session}"), 0),
            Self::Session(session, Tab::Changes) => (format!("/s/{session}/changes"), 0),
            Self::Session(session, Tab::Usage(before)) => (format!("/s/{session}/usage"), *before),
            Self::Environments(before) => ("/environments".into(), *before),
            Self::Environment(id, before) => (format!("/environments/{id}"), *before),
        };
        if before == 0 {
            path
        } else {
            format!("{path}?before={before}")
        }
    }
}

impl Render for Route {
    fn render_to(&self, buffer: &mut String) {
        self.url().render_to(buffer);
    }
}
