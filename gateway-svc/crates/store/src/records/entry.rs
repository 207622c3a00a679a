//! Transcript entries, and the messages that wait to become entries.
//!
//! An entry can hold megabytes. Its record therefore borrows every text when it is written, and hands
//! each over when it is read, so that neither conversion copies one.

use std::{borrow::Cow, sync::Arc};

use gateway_domain::{
    Epoch, Millis,
    entry::{
        Api, Assistant, Entry, EntryBody, EntryId, Image, NoticeLevel, ReplyStop, ToolCall,
        ToolOutcome, ToolResult, Usage,
    },
};
use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};

use super::{
    DecodeError, FormatV1,
    advice::AdviceRecord,
    from_json,
    frozen::ToolSpecRecord,
    is_default, to_json,
    words::{ApiWord, LevelWord, StopWord, ToolOutcomeWord},
};

pub fn encode_entry(entry: &Entry) -> String {
    to_json(&entry_record(entry))
}

pub fn entry_value(entry: &Entry) -> serde_json::Value {
    serde_json::json!(entry_record(entry))
}

fn entry_record(entry: &Entry) -> EntryRecord<'_> {
    EntryRecord {
        _format: FormatV1,
        id: entry.id.get(),
        parent: entry.parent.get(),
        run: entry.run,
        epoch: entry.epoch.get(),
        at: entry.at,
        helper: entry.is_helper,
        body: (&entry.body).into(),
    }
}

pub fn decode_entry(bytes: &[u8]) -> Result<Entry, DecodeError> {
    let record: EntryRecord = from_json(bytes)?;
    Ok(Entry {
        id: EntryId::new(record.id),
        parent: EntryId::new(record.parent),
        run: record.run,
        epoch: Epoch::new(record.epoch),
        at: record.at,
        is_helper: record.helper,
        body: record.body.into(),
    })
}

pub fn encode_message(body: &EntryBody) -> String {
    to_json(&MessageRecord {
        _format: FormatV1,
        body: body.into(),
    })
}

pub fn decode_message(bytes: &[u8]) -> Result<EntryBody, DecodeError> {
    let record: MessageRecord = from_json(bytes)?;
    Ok(record.body.into())
}

/// The `data` of a row of `entries`.
#[derive(Serialize, Deserialize)]
struct EntryRecord<'a> {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    id: u64,
    parent: u64,
    run: Option<RunId>,
    epoch: u64,
    at: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    helper: bool,
    #[serde(flatten)]
    body: BodyRecord<'a>,
}

/// The `body` of a row of `inbox`.
#[derive(Serialize, Deserialize)]
struct MessageRecord<'a> {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    #[serde(flatten)]
    body: BodyRecord<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum BodyRecord<'a> {
    User {
        text: Cow<'a, str>,
        images: Vec<ImageRecord<'a>>,
    },
    Assistant(AssistantRecord<'a>),
    ToolResult(ToolResultRecord<'a>),
    /// A model note.
    Note {
        text: Cow<'a, str>,
    },
    Summary {
        text: Cow<'a, str>,
    },
    /// A user notice.
    Notice {
        #[serde(with = "LevelWord")]
        level: NoticeLevel,
        text: Cow<'a, str>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        advice: Option<AdviceRecord>,
    },
    Tools {
        tools: Vec<ToolSpecRecord>,
    },
}

impl<'a> From<&'a EntryBody> for BodyRecord<'a> {
    fn from(body: &'a EntryBody) -> Self {
        match body {
            EntryBody::User { text, images } => Self::User {
                text: text.into(),
                images: images.iter().map(ImageRecord::from).collect(),
            },
            EntryBody::Assistant(reply) => Self::Assistant(reply.as_ref().into()),
            EntryBody::ToolResult(result) => Self::ToolResult(result.into()),
            EntryBody::ModelNote { text } => Self::Note { text: text.into() },
            EntryBody::Summary { text } => Self::Summary { text: text.into() },
            EntryBody::Tools(tools) => Self::Tools {
                tools: tools.iter().map(Into::into).collect(),
            },
            EntryBody::UserNotice {
                level,
                text,
                advice,
            } => Self::Notice {
                level: *level,
                text: text.into(),
                advice: advice.as_ref().map(AdviceRecord::from),
            },
        }
    }
}

impl From<BodyRecord<'_>> for EntryBody {
    fn from(record: BodyRecord<'_>) -> Self {
        match record {
            BodyRecord::User { text, images } => Self::User {
                text: text.into(),
                images: images.into_iter().map(Image::from).collect(),
            },
            BodyRecord::Assistant(reply) => Self::Assistant(Arc::new(reply.into())),
            BodyRecord::ToolResult(result) => Self::ToolResult(result.into()),
            BodyRecord::Note { text } => Self::ModelNote { text: text.into() },
            BodyRecord::Summary { text } => Self::Summary { text: text.into() },
            BodyRecord::Tools { tools } => Self::Tools(tools.into_iter().map(Into::into).collect()),
            BodyRecord::Notice {
                level,
                text,
                advice,
            } => Self::UserNotice {
                level,
                text: text.into(),
                advice: advice.and_then(AdviceRecord::into_advice),
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct AssistantRecord<'a> {
    model: Cow<'a, str>,
    #[serde(with = "ApiWord")]
    api: Api,
    text: Cow<'a, str>,
    thinking: Cow<'a, str>,
    calls: Vec<ToolCallRecord<'a>>,
    #[serde(with = "StopWord")]
    stop: ReplyStop,
    usage: UsageRecord,
    opaque: Cow<'a, str>,
}

impl<'a> From<&'a Assistant> for AssistantRecord<'a> {
    fn from(reply: &'a Assistant) -> Self {
        Self {
            model: Cow::from(&reply.model),
            api: reply.api,
            text: Cow::from(&reply.text),
            thinking: Cow::from(&reply.thinking),
            calls: reply.calls.iter().map(ToolCallRecord::from).collect(),
            stop: reply.stop,
            usage: reply.usage.into(),
            opaque: Cow::from(&reply.opaque),
        }
    }
}

impl From<AssistantRecord<'_>> for Assistant {
    fn from(record: AssistantRecord<'_>) -> Self {
        Self {
            model: record.model.into(),
            api: record.api,
            text: record.text.into(),
            thinking: record.thinking.into(),
            calls: record.calls.into_iter().map(ToolCall::from).collect(),
            stop: record.stop,
            usage: record.usage.into(),
            opaque: record.opaque.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ToolCallRecord<'a> {
    id: Cow<'a, str>,
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
}

impl<'a> From<&'a ToolCall> for ToolCallRecord<'a> {
    fn from(call: &'a ToolCall) -> Self {
        Self {
            id: Cow::from(&call.id),
            name: Cow::from(&call.name),
            arguments: Cow::from(&call.arguments),
        }
    }
}

impl From<ToolCallRecord<'_>> for ToolCall {
    fn from(record: ToolCallRecord<'_>) -> Self {
        Self {
            id: record.id.into(),
            name: record.name.into(),
            arguments: record.arguments.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ToolResultRecord<'a> {
    call_id: Cow<'a, str>,
    tool: Cow<'a, str>,
    #[serde(with = "ToolOutcomeWord")]
    outcome: ToolOutcome,
    text: Cow<'a, str>,
    images: Vec<ImageRecord<'a>>,
}

impl<'a> From<&'a ToolResult> for ToolResultRecord<'a> {
    fn from(result: &'a ToolResult) -> Self {
        Self {
            call_id: Cow::from(&result.call_id),
            tool: Cow::from(&result.tool),
            outcome: result.outcome,
            text: Cow::from(&result.text),
            images: result.images.iter().map(ImageRecord::from).collect(),
        }
    }
}

impl From<ToolResultRecord<'_>> for ToolResult {
    fn from(record: ToolResultRecord<'_>) -> Self {
        Self {
            call_id: record.call_id.into(),
            tool: record.tool.into(),
            outcome: record.outcome,
            text: record.text.into(),
            images: record.images.into_iter().map(Image::from).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ImageRecord<'a> {
    media_type: Cow<'a, str>,
    base64: Cow<'a, str>,
}

impl<'a> From<&'a Image> for ImageRecord<'a> {
    fn from(image: &'a Image) -> Self {
        Self {
            media_type: Cow::from(&image.media_type),
            base64: Cow::from(&image.base64),
        }
    }
}

impl From<ImageRecord<'_>> for Image {
    fn from(record: ImageRecord<'_>) -> Self {
        Self {
            media_type: record.media_type.into(),
            base64: record.base64.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct UsageRecord {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    cost_micros: u64,
}

impl From<Usage> for UsageRecord {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            cost_micros: usage.cost_micros,
        }
    }
}

impl From<UsageRecord> for Usage {
    fn from(record: UsageRecord) -> Self {
        Self {
            input_tokens: record.input_tokens,
            output_tokens: record.output_tokens,
            cache_read_tokens: record.cache_read_tokens,
            cache_write_tokens: record.cache_write_tokens,
            cost_micros: record.cost_micros,
        }
    }
}
