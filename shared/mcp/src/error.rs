//! Why a server gave no answer.

use std::time::Duration;

use crate::Connector;

/// The most of a server's own words that an error quotes.
const MAX_QUOTE_BYTES: usize = 2000;

/// Each text completes "The MCP server NAME".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sent to it.
    #[error("did not start: {0}")]
    Start(String),
    /// It refused the handshake that was tried, and may take another.
    #[error("refused the handshake: {0}")]
    Handshake(String),
    /// The call was not sent.
    #[error("has no such tool")]
    NoSuchTool,
    /// The call was not sent.
    #[error("was not called, because the arguments are not a JSON object")]
    Arguments,
    /// It answered with an error, and is still running.
    #[error("answered with an error: {0}")]
    Refused(String),
    /// The connection ended during a request.
    #[error("failed before it answered, and is started again when next needed: {0}")]
    Broken(String),
    /// It is stopped, since it may be stuck.
    #[error(
        "did not answer within {} s (its `timeout`), and is started again when next needed",
        .0.as_secs_f32()
    )]
    TimedOut(Duration),
}

impl Error {
    /// The error as a tool's result, for the model.
    pub fn describe(&self, server: &str) -> String {
        let doubt = match self {
            Self::Broken(_) | Self::TimedOut(_) => "\nWhether the call took effect is unknown.",
            _ => "",
        };
        format!("The MCP server {server} {self}{doubt}")
    }
}

/// The start of a text from a server, without its secrets.
pub(crate) fn quote(text: &str, connector: &dyn Connector) -> String {
    clip(
        &masked(text.trim().trim_end_matches(':'), connector),
        MAX_QUOTE_BYTES,
    )
}

pub(crate) fn masked(text: &str, connector: &dyn Connector) -> String {
    let mut text = text.to_owned();
    connector.mask(&mut text);
    text
}

/// The text, or its first `limit` bytes and an ellipsis.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

/// What a model is told of a call that its caller gave up.
pub const CALL_CANCELLED: &str = "The turn was stopped, so the server was told to cancel the call. \
    Whether it took effect is unknown.";
