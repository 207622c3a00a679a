//! The view of a transcript entry. Long texts are shortened, and images are only counted.

use gateway_domain::{
    advice::Advice,
    entry::{Entry, EntryBody, ToolCall},
};
use gateway_text::{one_line, shorten};
use outrigger_protocol::{
    control,
    tool_display::{ToolDetail, ToolDisplayLookup, summary_arguments},
};
use serde_json::{Map, Value};
use strum::{EnumString, IntoStaticStr};

const MAX_PROSE_BYTES: usize = 256 << 10;
/// The limit for a tool's output, and for each string among its arguments.
const MAX_TOOL_TEXT_BYTES: usize = 32 << 10;
const MAX_SUMMARY_CHARS: usize = 200;

/// The `kind` of an entry in the control API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EntryKind {
    /// A message from the user.
    User,
    /// A model's reply.
    Assistant,
    /// The result of a tool call.
    ToolResult,
    /// A fact that the Gateway told the model.
    #[strum(serialize = "note")]
    ModelNote,
    /// Stands for the entries before it in later requests.
    Summary,
    /// Text for people only.
    #[strum(serialize = "notice")]
    UserNotice,
    /// The MCP tools that the model has from here on.
    Tools,
}

impl EntryKind {
    /// The kind's name in the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }

    fn of(body: &EntryBody) -> Self {
        match body {
            EntryBody::User { .. } => Self::User,
            EntryBody::Assistant(_) => Self::Assistant,
            EntryBody::ToolResult(_) => Self::ToolResult,
            EntryBody::ModelNote { .. } => Self::ModelNote,
            EntryBody::Summary { .. } => Self::Summary,
            EntryBody::UserNotice { .. } => Self::UserNotice,
            EntryBody::Tools(_) => Self::Tools,
        }
    }
}

/// The view of an entry. `tool_display` says which argument sums up a call of each tool.
pub fn entry(entry: &Entry, tool_display: ToolDisplayLookup) -> control::Entry {
    let mut view = control::Entry {
        id: entry.id.get(),
        parent_id: entry.parent.get(),
        kind: EntryKind::of(&entry.body).word().into(),
        created_at_ms: entry.at,
        run_id: entry.run.map(String::from).unwrap_or_default(),
        helper: entry.is_helper,
        ..Default::default()
    };

    match &entry.body {
        EntryBody::User { text, images } => {
            view.text = prose(text);
            view.images = images.len() as u32;
        }
        EntryBody::Assistant(reply) => {
            view.text = prose(&reply.text);
            view.thinking = prose(&reply.thinking);
            view.calls = reply
                .calls
                .iter()
                .map(|call| tool_call(call, tool_display))
                .collect();
            view.model = reply.model.clone();
        }
        EntryBody::ToolResult(result) => {
            view.text = shorten(&result.text, MAX_TOOL_TEXT_BYTES).into_owned();
            view.call_id = result.call_id.clone();
            view.tool = result.tool.clone();
            view.outcome = result.outcome.word().into();
            view.images = result.images.len() as u32;
        }
        EntryBody::ModelNote { text } | EntryBody::Summary { text } => view.text = prose(text),
        EntryBody::Tools(tools) => {
            let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
            view.text = names.join("\n");
        }
        EntryBody::UserNotice {
            level,
            text,
            advice,
        } => {
            view.advice = advice.as_ref().map(Advice::to_proto);
            view.text = prose(text);
            view.outcome = level.word().into();
        }
    }
    view
}

fn tool_call(call: &ToolCall, tool_display: ToolDisplayLookup) -> control::ToolCall {
    let mut view = control::ToolCall {
        id: call.id.clone(),
        name: call.name.clone(),
        ..Default::default()
    };
    let Ok(Value::Object(arguments)) = serde_json::from_str(&call.arguments) else {
        view.arguments = prose(&call.arguments);
        return view;
    };

    let display = tool_display(&call.name);
    let detail = display.map_or(ToolDetail::Arguments, |display| display.detail);
    let text = summary_arguments(display).find_map(|name| arguments.get(name)?.as_str());
    let summary = match text {
        Some(text) => detail.summarize(text),
        None if detail == ToolDetail::External && !arguments.is_empty() => {
            call.arguments.as_str().into()
        }
        None => "".into(),
    };
    view.summary = one_line(&summary, MAX_SUMMARY_CHARS);
    view.arguments = prose(&shorten_arguments(arguments));
    view
}

/// The arguments as JSON, with each string shortened by itself so that the whole still parses.
fn shorten_arguments(mut arguments: Map<String, Value>) -> String {
    for value in arguments.values_mut() {
        if let Value::String(text) = value {
            *text = shorten(text, MAX_TOOL_TEXT_BYTES).into_owned();
        }
    }
    Value::Object(arguments).to_string()
}

fn prose(text: &str) -> String {
    shorten(text, MAX_PROSE_BYTES).into_owned()
}
