//! Reads a provider request back into the entries that it stands for, with none of the Gateway's code.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Entry, Prefix};
use crate::model::{Api, Request};

/// What the Gateway sends in place of a blank text, which providers refuse.
const BLANK_STAND_INS: [&str; 3] = ["(no text)", "(no output)", "(no reply)"];
/// Its reply between two user messages, for models that insist on taking turns.
const FILLER_REPLY: &str = "Go on.";
/// Starts the user message that carries a result's images in Chat Completions.
const IMAGES_OF_A_CALL: &str = "Images from the call ";
/// Follows the text of an entry whose images the model cannot see.
const IMAGES_LEFT_OUT: &str = "\n[Images are left out, because this model cannot see them.]";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    User,
    Assistant,
    Tool,
}

#[derive(Debug)]
struct Message {
    role: Role,
    text: String,
    /// The arguments of each call.
    calls: Vec<Value>,
}

#[derive(Debug, Default)]
pub struct Conversation {
    pub model: String,
    system: String,
    tools: Vec<String>,
    messages: Vec<Message>,
}

impl Conversation {
    pub fn of(request: &Request) -> Result<Self> {
        let body: Value = serde_json::from_slice(&request.body).context("it is not JSON")?;
        let name = |tool: &Value| text_of(tool["function"].get("name").unwrap_or(&tool["name"]));
        let mut conversation = Self {
            model: text_of(&body["model"]),
            system: text_of(body.get("system").unwrap_or(&body["instructions"])),
            tools: items(&body["tools"]).iter().map(name).collect(),
            messages: Vec::new(),
        };
        for item in items(body.get("messages").unwrap_or(&body["input"])) {
            match request.api {
                Api::Chat => conversation.read_chat(item),
                Api::Anthropic => conversation.read_anthropic(item),
                Api::Responses => conversation.read_responses(item),
            }
        }
        conversation.messages.retain(Message::is_significant);
        Ok(conversation)
    }

    /// Whether this is the prefix and these entries, in order, and nothing else. They come from [`as_messages`].
    pub fn is_made_of(&self, prefix: &Prefix, entries: &[Entry]) -> bool {
        // Conversations differ at their ends.
        self.messages.len() == entries.len()
            && self
                .messages
                .iter()
                .zip(entries)
                .rev()
                .all(|(message, entry)| message.stands_for(entry))
            && self.system == prefix.system
            && self
                .tools
                .iter()
                .eq(prefix.tools.iter().map(|tool| &tool.name))
    }

    fn read_chat(&mut self, message: &Value) {
        let text = text_of(&message["content"]);
        match message["role"].as_str() {
            Some("system") => self.system += &text,
            Some("assistant") => {
                let calls = items(&message["tool_calls"])
                    .iter()
                    .map(|call| &call["function"]["arguments"]);
                self.reply(
                    &text,
                    calls
                        .map(|arguments| parse_arguments(&text_of(arguments)))
                        .collect(),
                );
            }
            Some("tool") => self.push(Role::Tool, text),
            _ => self.push(Role::User, text),
        }
    }

    fn read_anthropic(&mut self, message: &Value) {
        let content = &message["content"];
        let of_type = |kind: &'static str| {
            items(content)
                .iter()
                .filter(move |block| block["type"] == kind)
        };
        if message["role"] == "assistant" {
            return self.reply(
                &text_of(content),
                of_type("tool_use")
                    .map(|call| call["input"].clone())
                    .collect(),
            );
        }
        for result in of_type("tool_result") {
            self.push(Role::Tool, text_of(&result["content"]));
        }
        if of_type("text").next().is_some() {
            self.push(Role::User, text_of(content));
        }
    }

    fn read_responses(&mut self, item: &Value) {
        match item["type"].as_str() {
            Some("reasoning") => {}
            Some("function_call") => {
                self.reply("", vec![parse_arguments(&text_of(&item["arguments"]))])
            }
            Some("function_call_output") => self.push(Role::Tool, text_of(&item["output"])),
            _ if item["role"] == "assistant" => self.reply(&text_of(&item["content"]), Vec::new()),
            _ => self.push(Role::User, text_of(&item["content"])),
        }
    }

    fn push(&mut self, role: Role, text: String) {
        self.messages.push(Message {
            role,
            text,
            calls: Vec::new(),
        });
    }

    /// Responses does not mark where one reply ends, so replies in a row count as one.
    fn reply(&mut self, text: &str, calls: Vec<Value>) {
        if is_empty_reply(text, calls.len()) {
            return;
        }
        match self.messages.last_mut() {
            Some(last) if last.role == Role::Assistant => {
                last.text += text;
                last.calls.extend(calls);
            }
            _ => self.messages.push(Message {
                role: Role::Assistant,
                text: text.into(),
                calls,
            }),
        }
    }
}

impl Message {
    fn is_significant(&self) -> bool {
        self.role != Role::User || !self.text.starts_with(IMAGES_OF_A_CALL)
    }

    fn stands_for(&self, entry: &Entry) -> bool {
        let text = self
            .text
            .strip_suffix(IMAGES_LEFT_OUT)
            .unwrap_or(&self.text);
        let same_text = text == entry.text || is_blank(text) && is_blank(&entry.text);
        match entry.kind.as_str() {
            "user" => self.role == Role::User && same_text,
            "tool_result" => self.role == Role::Tool && same_text,
            "assistant" => {
                let calls: Vec<_> = entry
                    .calls
                    .iter()
                    .map(|call| parse_arguments(&call.arguments))
                    .collect();
                self.role == Role::Assistant && same_text && self.calls == calls
            }
            // A note or a summary comes in a frame, and whatever in it could pass for that frame is escaped.
            _ => {
                self.role == Role::User
                    && entry
                        .text
                        .split(['<', '>', '&'])
                        .all(|part| text.contains(part))
            }
        }
    }
}

/// The entries as a [`Conversation`] counts them: without empty replies, and with replies in a row made into one.
pub fn as_messages(entries: &[&Entry]) -> Vec<Entry> {
    let mut joined = Vec::<Entry>::new();
    for &entry in entries {
        match joined.last_mut() {
            _ if entry.kind == "assistant" && is_empty_reply(&entry.text, entry.calls.len()) => {}
            Some(last) if last.kind == "assistant" && entry.kind == "assistant" => {
                last.text += &entry.text;
                last.calls.extend(entry.calls.iter().cloned());
            }
            _ => joined.push(entry.clone()),
        }
    }
    joined
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty() || BLANK_STAND_INS.contains(&text)
}

fn is_empty_reply(text: &str, calls: usize) -> bool {
    calls == 0 && (is_blank(text) || text == FILLER_REPLY)
}

/// Arguments that are no JSON object are sent back as an empty one.
fn parse_arguments(arguments: &str) -> Value {
    Value::Object(serde_json::from_str(arguments).unwrap_or_default())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text of a list of blocks.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        blocks => items(blocks)
            .iter()
            .filter_map(|block| block["text"].as_str())
            .collect(),
    }
}
