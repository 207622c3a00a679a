//! What a tool answers, and the limits on its size.

use std::{borrow::Cow, fmt::Display};

use outrigger_protocol::worker::{FolderInstructions, Image, ToolCall, ToolOutcome, ToolResult};

use crate::text::clip;

/// How much text `read`, `grep` and `glob` gather before they stop: about 12,000 tokens.
pub const PAGE_BYTES: usize = 50_000;
/// No result is longer, even one that quotes the model's own arguments.
const MAX_TEXT_BYTES: usize = 100_000;
/// How much of a name or a value an error quotes.
const MAX_QUOTE_BYTES: usize = 500;

pub type ToolAnswer = Result<ToolReply, ToolError>;

/// The answer to a call that succeeded.
#[derive(Default)]
pub struct ToolReply {
    pub text: String,
    pub images: Vec<Image>,
    /// Those of the folders that the call worked in.
    pub instructions: Vec<FolderInstructions>,
}

impl From<String> for ToolReply {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// The answer to a call that failed, was denied or was cancelled. The model reads its text.
pub struct ToolError {
    outcome: ToolOutcome,
    text: String,
}

impl ToolError {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            outcome: ToolOutcome::Error,
            text: text.into(),
        }
    }

    /// An error of the form "Cannot read PATH: it is a folder."
    pub fn cannot(action: &str, object: &str, cause: impl Display) -> Self {
        Self::new(format!("Cannot {action} {}: {cause}.", quote(object)))
    }

    pub fn denied(text: String) -> Self {
        Self {
            outcome: ToolOutcome::Denied,
            text,
        }
    }

    pub fn cancelled(text: impl Into<String>) -> Self {
        Self {
            outcome: ToolOutcome::Cancelled,
            text: text.into(),
        }
    }

    /// The answer to a call that was cancelled before it had any effect.
    pub fn not_run() -> Self {
        Self::cancelled("Not run, because the turn was stopped first.")
    }

    /// The same error, with `lead` before its text.
    pub fn after(mut self, lead: &str) -> Self {
        self.text.insert_str(0, lead);
        self
    }

    /// The same text, as the answer to a cancelled call.
    pub fn into_cancelled(self) -> Self {
        Self::cancelled(self.text)
    }
}

/// Shortens text of unknown length, so that an error can include it.
pub fn quote(text: &str) -> Cow<'_, str> {
    clip(text, MAX_QUOTE_BYTES)
}

/// Turns an answer into the result that is stored in the transcript.
pub fn into_result(call: &ToolCall, answer: ToolAnswer) -> ToolResult {
    let (outcome, reply) = match answer {
        Ok(reply) => (ToolOutcome::Ok, reply),
        Err(error) => (error.outcome, error.text.into()),
    };
    // Some model servers end a string at a NUL.
    let text = reply.text.replace('\0', "\u{fffd}");
    ToolResult {
        call_id: call.id.clone(),
        outcome: outcome.into(),
        text: clip(&text, MAX_TEXT_BYTES).into_owned(),
        images: reply.images,
        instructions: reply.instructions,
    }
}
