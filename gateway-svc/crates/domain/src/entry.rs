//! Transcript entries, and the frozen prefix that every model request starts with.
//!
//! A transcript is a tree. Each entry names its parent, and the model sees the branch that ends at
//! the session's leaf.

use std::{ops::AddAssign, sync::Arc};

use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

pub use crate::counter::EntryId;
use crate::{Epoch, Millis, advice::Advice};

/// One item of a transcript. It never changes once it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Higher than that of every earlier entry of the session, and so than `parent`.
    pub id: EntryId,
    /// The leaf when this was appended. [`EntryId::NONE`] if there was none yet.
    pub parent: EntryId,
    /// The run that was under way. `None` between turns.
    pub run: Option<RunId>,
    /// The session's epoch when this was appended.
    pub epoch: Epoch,
    /// When this was appended.
    pub at: Millis,
    /// Whether it is part of a helper's conversation, which is a branch with a root of its own.
    pub is_helper: bool,
    /// What the entry says.
    pub body: EntryBody,
}

/// What an entry says, by its kind.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryBody {
    /// A message from the user.
    User {
        /// As the user wrote it.
        text: String,
        /// Those attached to the message.
        images: Vec<Image>,
    },
    /// A model's reply. It is shared, so that a long one is not copied for each try at storing it.
    Assistant(Arc<Assistant>),
    /// The result of one of a reply's tool calls.
    ToolResult(ToolResult),
    /// A fact that the Gateway tells the model.
    ModelNote {
        /// Without the framing that a request puts around it.
        text: String,
    },
    /// Stands for everything before it on its branch, in later requests.
    Summary {
        /// Without the introduction that a request puts before it.
        text: String,
    },
    /// Text for people only. It hangs off the leaf and never becomes the leaf, so it can be appended
    /// in the middle of a step.
    UserNotice {
        /// How much attention it needs.
        level: NoticeLevel,
        /// One or more full sentences.
        text: String,
        /// The way out of what the text reports.
        advice: Option<Advice>,
    },
    /// The tools of MCP servers, which later requests offer after those of the prefix. Like a
    /// notice, it never becomes the leaf.
    Tools(Vec<ToolSpec>),
}

impl EntryBody {
    /// Whether the entry becomes the leaf, and so a part of the conversation.
    pub fn is_on_branch(&self) -> bool {
        !matches!(self, Self::UserNotice { .. } | Self::Tools(_))
    }
}

/// A model's whole reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Assistant {
    /// `provider/model`. `opaque` is replayed only to this model.
    pub model: String,
    /// `opaque` is replayed only over this API.
    pub api: Api,
    /// What the model said to the user. May be empty.
    pub text: String,
    /// Readable reasoning, for display.
    pub thinking: String,
    /// Only calls that arrived whole. Their ids are unique within the reply.
    pub calls: Vec<ToolCall>,
    /// Why the reply ends here.
    pub stop: ReplyStop,
    /// What the request for this reply used.
    pub usage: Usage,
    /// The reply in the provider's own JSON, signatures included. Only the model-api crate reads it.
    pub opaque: String,
}

/// Why a reply without tool calls does not answer the user.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    /// It has neither text nor reasoning.
    #[error("the model's reply was empty (it stopped for the reason \"{reason}\")")]
    Empty {
        /// The provider's word for why the model stopped.
        reason: String,
    },
    /// It has reasoning, but no text.
    #[error("the model's reply held only reasoning")]
    OnlyReasoning,
    /// The provider says that the model stopped to call a tool, but no call arrived whole.
    #[error(
        "the model's reply held no usable tool call, though it stopped for the reason \"{reason}\""
    )]
    MissingCall {
        /// The provider's word for why the model stopped.
        reason: String,
    },
    /// Its text is a tool call in the model's own markup.
    #[error("the model wrote a tool call as text, which its server did not parse, so nothing ran")]
    CallAsText,
    /// The model or its provider declined to answer.
    #[error("the model refused the request (it stopped for the reason \"{reason}\")")]
    Refused {
        /// The provider's word for why the model stopped.
        reason: String,
    },
    /// Nothing says that the reply is complete.
    #[error("the reply may be cut short, since it stopped for the unknown reason \"{reason}\"")]
    UnknownEnd {
        /// The provider's word for why the model stopped.
        reason: String,
    },
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    /// Pairs the call with its result.
    pub id: String,
    /// The tool's name as the model wrote it. No such tool need exist.
    pub name: String,
    /// JSON text as the model wrote it. It may not parse.
    pub arguments: String,
}

/// What came of a tool call. Every call gets exactly one.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    /// A call of the nearest assistant entry before this one.
    pub call_id: String,
    /// The name of the tool that was called.
    pub tool: String,
    /// Whether the tool ran, and how it ended.
    pub outcome: ToolOutcome,
    /// The tool's output, or why there is none.
    pub text: String,
    /// Pictures that the tool read for the model.
    pub images: Vec<Image>,
}

/// A picture, encoded as the providers take it.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes, in the standard alphabet with padding.
    pub base64: String,
}

/// The protocol that a model's server speaks. The configuration file names it, so it has serde derives.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
pub enum Api {
    /// Anthropic's Messages API.
    #[serde(rename = "anthropic")]
    #[strum(serialize = "anthropic")]
    Anthropic,
    /// OpenAI's Responses API.
    #[serde(rename = "openai-responses")]
    #[strum(serialize = "openai-responses")]
    OpenAiResponses,
    /// OpenAI's Chat Completions API, which most other servers speak too.
    #[serde(rename = "openai-chat")]
    #[strum(serialize = "openai-chat")]
    OpenAiChat,
}

impl Api {
    /// Every API, in the order above.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The API's name in the configuration file.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReplyStop {
    /// The model has said all that it wants to.
    End,
    /// The model waits for the results of its calls. Only this kind of reply has any.
    ToolUse,
    /// The provider wants the reply sent back, so that the model can go on.
    Pause,
    /// The reply hit an output limit.
    Length,
    /// The model or its provider declined to answer.
    Refusal,
}

impl ReplyStop {
    /// The reason's name in traces.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ToolOutcome {
    /// The tool did what it was asked.
    Ok,
    /// The tool failed, or its arguments were wrong.
    Error,
    /// The call was cut short, or never begun.
    Cancelled,
    /// The call needed an approval that it did not get, so it did not run.
    Denied,
    /// The call's loop was lost before it reported, so the call may or may not have run.
    Unknown,
}

impl ToolOutcome {
    /// The outcome's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// How much attention a user notice needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoticeLevel {
    /// Something happened as it should.
    Info,
    /// Something went wrong, and the session goes on.
    Warning,
    /// Something that the user asked for failed.
    Error,
}

impl NoticeLevel {
    /// The level's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// Tokens and their price, for one request or summed over many. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The whole prompt, cached tokens included.
    pub input_tokens: u64,
    /// The whole reply.
    pub output_tokens: u64,
    /// The part of the prompt that came from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of the prompt that was put into that cache.
    pub cache_write_tokens: u64,
    /// Millionths of a US dollar. 0 if the price is not known.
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

/// What every request of a session starts with. It is frozen when the session is created, and holds
/// no absolute path, host name or placement, so that a move keeps the provider's cache valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prefix {
    /// The system prompt.
    pub system: String,
    /// The tools that the model is offered, in the order in which it sees them.
    pub tools: Vec<ToolSpec>,
}

impl Prefix {
    /// Whether the tool with this name is offered, and runs on the Gateway.
    pub fn runs_on_gateway(&self, tool: &str) -> bool {
        self.tools
            .iter()
            .any(|spec| spec.name == tool && spec.on_gateway)
    }
}

/// A tool as it is offered to the model.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// Tells the model what the tool is for.
    pub description: String,
    /// A plain JSON Schema of the arguments.
    pub schema: serde_json::Value,
    /// Whether the Gateway runs the tool, because it needs a key. Otherwise the loop does.
    pub on_gateway: bool,
}
