//! Anthropic's Messages API.

use std::{collections::BTreeMap, mem};

use gateway_domain::entry::{Image, Prefix, ToolCall, ToolSpec, Usage};
use serde_json::{Map, Value, json};

use super::{ApiDialect, PendingResult, ReplyDecoder, tool_list};
use crate::{
    json::{append_to_field, encoded_len, string, update_count},
    model::Model,
    raw_error::RawError,
    reply::{PartialReply, StopReason, StreamedArguments, end_paragraph},
};

/// The API refuses a smaller `budget_tokens`.
const MIN_THINKING_BUDGET: u64 = 1024;

pub struct AnthropicDialect;

impl ApiDialect for AnthropicDialect {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn head_fields(&self, model: &Model, prefix: &Prefix, _cache_key: &str) -> Value {
        let cache_mark = json!({ "type": "ephemeral" });
        let mut head = json!({ "max_tokens": model.max_output_tokens() });
        if model.thinks() && model.needs_thinking_budget() {
            let half = model.max_output_tokens().unwrap_or_default() / 2;
            let budget = half.max(MIN_THINKING_BUDGET);
            head["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
        } else if model.thinks() {
            head["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
        }
        if let Some(effort) = &model.options.effort {
            head["output_config"] = json!({ "effort": effort });
        }
        // A top-level mark follows the last block, so earlier messages never need an edit. A
        // request without tools is one for a summary, which is sent once and is not worth caching.
        if !prefix.tools.is_empty() {
            head["cache_control"] = cache_mark.clone();
        }
        // This second mark keeps the prefix cached when a compaction replaces the history.
        if !prefix.system.trim().is_empty() {
            head["system"] =
                json!([{ "type": "text", "text": prefix.system, "cache_control": cache_mark }]);
        }
        head["tools"] = tool_list(prefix, tool_definition);
        head
    }

    fn user_message(&self, text: &str, images: &[Image]) -> Value {
        json!({ "role": "user", "content": content_blocks(text, images) })
    }

    fn reply_messages(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        let mut blocks = Vec::from_iter(text.map(text_block));
        blocks.extend(calls.iter().map(tool_use_block).map(Value::Object));
        vec![json!({ "role": "assistant", "content": blocks })]
    }

    fn result_messages(&self, results: &[PendingResult]) -> Vec<Value> {
        let blocks: Vec<_> = results.iter().map(tool_result_block).collect();
        vec![json!({ "role": "user", "content": blocks })]
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<AnthropicDecoder>::default()
    }
}

fn tool_definition(tool: &ToolSpec) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema })
}

fn content_blocks(text: &str, images: &[Image]) -> Vec<Value> {
    let mut blocks = vec![text_block(text)];
    blocks.extend(images.iter().map(image_block));
    blocks
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn image_block(image: &Image) -> Value {
    json!({
        "type": "image",
        "source": { "type": "base64", "media_type": image.media_type, "data": image.base64 },
    })
}

fn tool_use_block(call: &ToolCall) -> Map<String, Value> {
    let input: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
    Map::from_iter([
        ("type".into(), json!("tool_use")),
        ("id".into(), json!(call.id)),
        ("name".into(), json!(call.name)),
        ("input".into(), Value::Object(input)),
    ])
}

fn tool_result_block(result: &PendingResult) -> Value {
    json!({
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": content_blocks(&result.text, &result.images),
        "is_error": result.is_error,
    })
}

/// Puts a reply together from content blocks, each of which is started, added to and stopped.
#[derive(Default)]
struct AnthropicDecoder {
    /// By the index that events name them with.
    blocks: BTreeMap<u64, ContentBlock>,
    /// The API's `input_tokens`, which leaves out what was read from or written to the cache.
    uncached_tokens: u64,
    /// Empty until the provider gives one.
    stop_reason: String,
    /// A refusal's category and explanation. Null if the provider gives none.
    stop_details: Value,
}

struct ContentBlock {
    fields: Map<String, Value>,
    input: StreamedArguments,
    is_closed: bool,
}

impl ReplyDecoder for AnthropicDecoder {
    fn decode(&mut self, event: Value, reply: &mut PartialReply) -> Result<(), RawError> {
        match string(&event["type"]) {
            "message_start" => self.update_usage(&event["message"]["usage"], &mut reply.usage),
            "content_block_start" => self.start_block(event, reply)?,
            "content_block_delta" => self.extend_block(&event, reply)?,
            "content_block_stop" => self.block_named_by(&event)?.is_closed = true,
            "message_delta" => {
                self.update_usage(&event["usage"], &mut reply.usage);
                if let Some(reason) = event["delta"]["stop_reason"].as_str() {
                    self.stop_reason = reason.into();
                    self.stop_details = event["delta"]["stop_details"].clone();
                }
            }
            "message_stop" => reply.end(self.checked_stop_reason()?),
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, reply: &mut PartialReply) -> Vec<Value> {
        let blocks = mem::take(&mut self.blocks).into_values();
        let content: Vec<_> = blocks.filter_map(|block| block.finish(reply)).collect();
        if content.is_empty() {
            return Vec::new();
        }

        // Naming the blocks inside `json!` would copy them.
        let mut message = json!({ "role": "assistant" });
        message["content"] = content.into();
        vec![message]
    }
}

impl AnthropicDecoder {
    fn update_usage(&mut self, reported: &Value, usage: &mut Usage) {
        let cache_read = &reported["cache_read_input_tokens"];
        let cache_write = &reported["cache_creation_input_tokens"];
        update_count(&mut self.uncached_tokens, &reported["input_tokens"]);
        update_count(&mut usage.cache_read_tokens, cache_read);
        update_count(&mut usage.cache_write_tokens, cache_write);
        update_count(&mut usage.output_tokens, &reported["output_tokens"]);

        usage.input_tokens = self
            .uncached_tokens
            .saturating_add(usage.cache_read_tokens)
            .saturating_add(usage.cache_write_tokens);
    }

    fn block_named_by(&mut self, event: &Value) -> Result<&mut ContentBlock, RawError> {
        let index = event["index"].as_u64();
        let block = index.and_then(|index| self.blocks.get_mut(&index));
        block.ok_or_else(|| RawError::broken("an event names a block that never started"))
    }

    fn start_block(&mut self, mut event: Value, reply: &mut PartialReply) -> Result<(), RawError> {
        let content = event["content_block"].take();
        match string(&content["type"]) {
            "text" => end_paragraph(&mut reply.text),
            "thinking" => end_paragraph(&mut reply.thinking),
            _ => {}
        }
        reply.count_block();
        reply.output_bytes += encoded_len(&content);
        reply.text.push_str(string(&content["text"]));
        reply.thinking.push_str(string(&content["thinking"]));

        let (Some(index), Value::Object(fields)) = (event["index"].as_u64(), content) else {
            return Err(RawError::broken(
                "a block starts without its index or its content",
            ));
        };
        let block = ContentBlock {
            fields,
            input: StreamedArguments::default(),
            is_closed: false,
        };
        if self.blocks.insert(index, block).is_some() {
            return Err(RawError::broken("a block starts twice"));
        }
        Ok(())
    }

    fn extend_block(&mut self, event: &Value, reply: &mut PartialReply) -> Result<(), RawError> {
        let block = self.block_named_by(event)?;
        let delta = &event["delta"];
        match string(&delta["type"]) {
            "text_delta" => {
                let text = string(&delta["text"]);
                reply.push_text(text);
                append_to_field(&mut block.fields, "text", text);
            }
            "thinking_delta" => {
                let thinking = string(&delta["thinking"]);
                reply.push_thinking(thinking);
                append_to_field(&mut block.fields, "thinking", thinking);
            }
            "signature_delta" => {
                let signature = string(&delta["signature"]);
                reply.output_bytes += signature.len();
                append_to_field(&mut block.fields, "signature", signature);
            }
            "input_json_delta" => {
                let fragment = string(&delta["partial_json"]);
                reply.output_bytes += fragment.len();
                block.input.push(fragment);
            }
            _ => {}
        }
        Ok(())
    }

    /// The reason for stopping, unless it claims a whole reply while a block is still open.
    fn checked_stop_reason(&self) -> Result<StopReason, RawError> {
        if self.stop_reason.is_empty() {
            return Err(RawError::broken("the reply stopped without a reason"));
        }
        let reason = StopReason::parse(&self.stop_reason)?;
        if reason.is_reply_whole() && self.blocks.values().any(|block| !block.is_closed) {
            return Err(RawError::broken("a block never ended"));
        }
        let details = ["category", "explanation"].map(|name| string(&self.stop_details[name]));
        Ok(details.into_iter().fold(reason, StopReason::with_detail))
    }
}

impl ContentBlock {
    /// The block as it is to be replayed, if it is to be. A tool call is also added to `reply`.
    fn finish(self, reply: &mut PartialReply) -> Option<Value> {
        let streamed_input = self.input.finish();
        let mut fields = self.fields;
        match string(field(&fields, "type")) {
            // The API sends blank text blocks, and refuses them in a history.
            "text" if string(field(&fields, "text")).trim().is_empty() => return None,
            "tool_use" => {
                // The input can also come whole, at the block's start.
                let initial_input = field(&fields, "input");
                let arguments = if streamed_input.is_empty() && initial_input.is_object() {
                    initial_input.to_string()
                } else {
                    streamed_input
                };
                let id = string(field(&fields, "id"));
                let name = string(field(&fields, "name"));
                let call = reply.add_call(id, name, &arguments);
                fields.extend(tool_use_block(&call));
            }
            _ => {
                if let Ok(input) = serde_json::from_str(&streamed_input) {
                    fields.insert("input".into(), input);
                }
            }
        }
        Some(Value::Object(fields))
    }
}

fn field<'a>(fields: &'a Map<String, Value>, name: &str) -> &'a Value {
    fields.get(name).unwrap_or(&Value::Null)
}
