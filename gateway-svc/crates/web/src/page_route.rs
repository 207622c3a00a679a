//! The pages' URLs, in both directions. Names and ids need no escaping in a path.

use maud::Render;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PageRoute {
    NewSession,
    /// A session, by name or id.
    Session(String, SessionTab),
    /// Every box, and the usage of the whole Gateway.
    Environments(AuditCursor),
    /// One box, by id.
    Environment(String, AuditCursor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionTab {
    Chat,
    Changes,
    Usage(AuditCursor),
}

/// A page of the audit trail shows the rows that are older than the row with this id.
pub type AuditCursor = u64;
/// The cursor of the audit trail's first page.
pub const NEWEST: AuditCursor = 0;

impl PageRoute {
    pub fn chat(session: &str) -> Self {
        Self::Session(session.into(), SessionTab::Chat)
    }

    pub fn environment(id: &str) -> Self {
        Self::Environment(id.into(), NEWEST)
    }

    /// Takes a path, with or without its query.
    pub fn parse(url: &str) -> Option<Self> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let cursor = query
            .strip_prefix("before=")
            .and_then(|id| id.parse().ok())
            .unwrap_or(NEWEST);
        let segments: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let route = match segments[..] {
            [] => Self::NewSession,
            ["s", session] => Self::chat(session),
            ["s", session, "changes"] => Self::Session(session.into(), SessionTab::Changes),
            ["s", session, "usage"] => Self::Session(session.into(), SessionTab::Usage(cursor)),
            ["environments"] => Self::Environments(cursor),
            ["environments", id] => Self::Environment(id.into(), cursor),
            _ => return None,
        };
        Some(route)
    }

    pub fn url(&self) -> String {
        match self {
            Self::NewSession => "/".into(),
            Self::Session(session, SessionTab::Chat) => format!("/s/{session}"),
            Self::Session(session, SessionTab::Changes) => format!("/s/{session}/changes"),
            Self::Session(session, SessionTab::Usage(cursor)) => {
                format!("/s/{session}/usage{}", query(*cursor))
            }
            Self::Environments(cursor) => format!("/environments{}", query(*cursor)),
            Self::Environment(id, cursor) => format!("/environments/{id}{}", query(*cursor)),
        }
    }
}

fn query(cursor: AuditCursor) -> String {
    if cursor == NEWEST {
        String::new()
    } else {
        format!("?before={cursor}")
    }
}

impl Render for PageRoute {
    fn render_to(&self, buffer: &mut String) {
        self.url().render_to(buffer);
    }
}
