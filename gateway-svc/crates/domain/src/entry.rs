//! Transcript entries, and the frozen prefix that every model request starts with.
//!
//! These are stored as JSON. A field may be added with a default, and never renamed or given a new meaning.

use crate::Epoch;
use std::{ops::AddAssign, sync::Arc};

use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::words;

pub use crate::counter::EntryId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: EntryId,
    /// The leaf when this was appended.
    pub parent: EntryId,
    pub run: Option<RunId>,
    pub epoch: Epoch,
    pub at: Millis,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    User {
        text: String,
        images: Vec<Image>,
    },
    /// Shared, so that a long reply is not copied for each offer of it to the database.
    Assistant(Arc<Assistant>),
    ToolResult(ToolResult),
    /// A fact for the model, from the Gateway or the worker.
    #[serde(rename = "note")]
    ModelNote {
        text: String,
    },
    /// Stands for everything before it in later requests.
    Summary {
        text: String,
    },
    /// For people only. It hangs off the leaf and never becomes it, so it can be appended in the middle of a step.
    #[serde(rename = "notice")]
    UserNotice {
        level: Level,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assistant {
    /// `provider/model`. `opaque` is replayed only to this model, over this API.
    pub model: String,
    pub api: Api,
    pub text: String,
    /// Readable reasoning, for display.
    pub thinking: String,
    /// Whole and confirmed. Ids are unique within the reply.
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
    pub usage: Usage,
    /// The reply in the provider's own JSON, signatures included. `model_api::opaque` writes and reads it.
    pub opaque: String,
}

/// Why a reply without tool calls does not answer the user. Each `reason` is the provider's word for why it stopped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("the model's reply was empty (it stopped for the reason \"{reason}\")")]
    Empty { reason: String },
    #[error("the model's reply held only reasoning")]
    OnlyReasoning,
    #[error(
        "the model's reply held no usable tool call, though it stopped for the reason \"{reason}\""
    )]
    MissingCall { reason: String },
    #[error("the model wrote a tool call as text, which its server did not parse, so nothing ran")]
    CallAsText,
    #[error("the model refused the request (it stopped for the reason \"{reason}\")")]
    Refused { reason: String },
    #[error("the reply may be cut short, since it stopped for the unknown reason \"{reason}\"")]
    UnknownEnd { reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text as the model wrote it. It may not parse.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// A call of the nearest assistant entry before this.
    pub call_id: String,
    pub tool: String,
    pub outcome: ToolOutcome,
    pub text: String,
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

words! {
    pub enum Api {
        Anthropic = "anthropic",
        OpenAiResponses = "openai-responses",
        OpenAiChat = "openai-chat",
    }
}

words! {
    /// Why a model stopped. Only `ToolUse` comes with calls.
    pub enum Stop {
        End = "end",
        ToolUse = "tool_use",
        /// The provider wants the reply sent back so that it can go on.
        Pause = "pause",
        /// The reply hit an output limit.
        Length = "length",
        Refusal = "refusal",
    }
}

words! {
    pub enum ToolOutcome {
        Ok = "ok",
        Error = "error",
        Cancelled = "cancelled",
        Denied = "denied",
        /// Its owner was lost before reporting, so it may or may not have run.
        Unknown = "unknown",
    }
}

words! {
    pub enum Level {
        Info = "info",
        Warning = "warning",
        Error = "error",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Millionths of a US dollar.
    pub cost_micros: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self
            .cache_read_tokens
            .saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self
            .cache_write_tokens
            .saturating_add(other.cache_write_tokens);
        self.cost_micros = self.cost_micros.saturating_add(other.cost_micros);
    }
}

/// Frozen when a session is created. It holds no absolute path, host name or placement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub system: String,
    pub tools: Vec<ToolSpec>,
}

impl Prefix {
    pub fn runs_on_gateway(&self, tool: &str) -> bool {
        self.tools
            .iter()
            .any(|spec| spec.name == tool && spec.on_gateway)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A plain JSON Schema of the arguments.
    pub schema: serde_json::Value,
    pub on_gateway: bool,
}
