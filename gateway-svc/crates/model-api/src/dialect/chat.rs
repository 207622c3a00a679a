//! Chat Completions, as OpenAI, OpenRouter, llama.cpp, Ollama and vLLM each speak it.

use std::mem;

use gateway_domain::entry::{Image, Prefix, ToolCall, ToolSpec, Usage};
use serde_json::{Map, Value, json};

use super::{
    ApiDialect, PendingResult, ReplyDecoder, chat_calls::CallAssembler, data_url, tool_list,
};
use crate::{
    json::{append_to_field, encoded_len, items, string, update_count},
    model::Model,
    raw_error::RawError,
    reply::{PartialReply, StopMeaning, StopReason},
};

/// Parts of the ids of models whose chat templates refuse two user messages in a row: Mistral's
/// families (Devstral, Mixtral and so on) and Gemma.
const ALTERNATING_FAMILIES: [&str; 3] = ["stral", "xtral", "gemma"];
/// The names under which servers stream reasoning. vLLM sends the same text under both.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

pub struct ChatDialect;

impl ApiDialect for ChatDialect {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn head_fields(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value {
        let is_openai = model.host == "api.openai.com";
        let is_openrouter = model.host == "openrouter.ai";
        let mut head = json!({ "stream_options": { "include_usage": true } });

        let limit_field = if model.needs_max_completion_tokens() {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        head[limit_field] = json!(model.max_output_tokens());

        match &model.options.effort {
            Some(effort) if is_openrouter => head["reasoning"] = json!({ "effort": effort }),
            Some(effort) => head["reasoning_effort"] = json!(effort),
            None => {}
        }

        if is_openai {
            head["prompt_cache_key"] = json!(cache_key);
        }
        // Claude caches only when asked to, and OpenRouter's own ids can be routed to it.
        let may_be_claude = model.id.contains("anthropic/") || model.id.starts_with("openrouter/");
        if is_openrouter && may_be_claude {
            head["cache_control"] = json!({ "type": "ephemeral" });
        }

        head["tools"] = tool_list(prefix, tool_definition);
        head
    }

    fn system_message(&self, prefix: &Prefix) -> Option<Value> {
        Some(json!({ "role": "system", "content": prefix.system }))
    }

    fn user_message(&self, text: &str, images: &[Image]) -> Value {
        if images.is_empty() {
            return json!({ "role": "user", "content": text });
        }
        let mut parts = vec![json!({ "type": "text", "text": text })];
        parts.extend(images.iter().map(image_part));
        json!({ "role": "user", "content": parts })
    }

    fn reply_messages(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        let calls = calls.iter().map(tool_call).collect();
        vec![assistant_message(text.unwrap_or_default(), calls)]
    }

    fn result_messages(&self, results: &[PendingResult]) -> Vec<Value> {
        let mut messages: Vec<_> = results.iter().map(tool_message).collect();
        // A tool message holds only text, and nothing may come between two of them. So images
        // follow them all, in the user's role.
        for result in results.iter().filter(|result| !result.images.is_empty()) {
            let caption = format!("Images from the call {}:", result.call_id);
            messages.push(self.user_message(&caption, &result.images));
        }
        messages
    }

    fn needs_alternating_roles(&self, model: &Model) -> bool {
        let id = model.id.to_lowercase();
        model.host == "api.mistral.ai"
            || ALTERNATING_FAMILIES
                .iter()
                .any(|family| id.contains(family))
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<ChatDecoder>::default()
    }
}

fn tool_definition(tool: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
        },
    })
}

fn image_part(image: &Image) -> Value {
    json!({ "type": "image_url", "image_url": { "url": data_url(image) } })
}

fn assistant_message(text: &str, calls: Vec<Value>) -> Value {
    let mut message = json!({ "role": "assistant", "content": null });
    if !text.trim().is_empty() {
        message["content"] = text.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

fn tool_call(call: &ToolCall) -> Value {
    json!({
        "id": call.id,
        "type": "function",
        "function": { "name": call.name, "arguments": call.arguments },
    })
}

fn tool_message(result: &PendingResult) -> Value {
    json!({ "role": "tool", "tool_call_id": result.call_id, "content": result.text })
}

/// Puts a reply together from the deltas of its first choice.
#[derive(Default)]
struct ChatDecoder {
    calls: CallAssembler,
    /// The name under which reasoning came, and so the name under which it goes back.
    reasoning_field: Option<&'static str>,
    /// OpenRouter's reasoning blocks, which it streams in fragments and wants back whole.
    reasoning_details: Vec<Map<String, Value>>,
}

/// Which of a reply's two texts some content belongs to.
#[derive(Clone, Copy)]
enum ContentKind {
    Text,
    Thinking,
}

impl ReplyDecoder for ChatDecoder {
    fn decode(&mut self, event: Value, reply: &mut PartialReply) -> Result<(), RawError> {
        if event["usage"].is_object() {
            update_usage(&event["usage"], &mut reply.usage);
        }

        let choice = &event["choices"][0];
        // A server that cannot stream sends its whole reply as one `message`.
        let delta = if choice["delta"].is_null() && reply.output_bytes == 0 {
            &choice["message"]
        } else {
            &choice["delta"]
        };
        read_content(&delta["content"], ContentKind::Text, reply);
        reply.push_text(string(&delta["refusal"]));
        self.read_reasoning(delta, reply);
        for fragment in items(&delta["tool_calls"]) {
            self.calls.add(fragment, reply)?;
        }

        // Some servers follow their real reason with a plain "stop", which must not replace it.
        if let Some(reason) = read_stop_reason(choice)?
            && (reply.stop_reason.is_none() || reason.meaning != StopMeaning::Finished)
        {
            reply.stop_reason = Some(reason);
        }
        Ok(())
    }

    fn finish(&mut self, reply: &mut PartialReply) -> Vec<Value> {
        let mut calls = Vec::new();
        for streamed in mem::take(&mut self.calls).finish() {
            let arguments = streamed.arguments.finish();
            let mut call = tool_call(&reply.add_call(&streamed.id, &streamed.name, &arguments));
            if !streamed.extra_content.is_null() {
                call["extra_content"] = streamed.extra_content;
            }
            calls.push(call);
        }

        let mut message = assistant_message(&reply.text, calls);
        if let Some(field) = self.reasoning_field {
            message[field] = reply.thinking.as_str().into();
        }
        if !self.reasoning_details.is_empty() {
            message["reasoning_details"] = self.reasoning_details.drain(..).collect();
        }
        vec![message]
    }
}

impl ChatDecoder {
    fn read_reasoning(&mut self, delta: &Value, reply: &mut PartialReply) {
        for field in REASONING_FIELDS {
            let thinking = string(&delta[field]);
            if !thinking.is_empty() {
                self.reasoning_field = Some(field);
                reply.push_thinking(thinking);
                break;
            }
        }

        let fragments = items(&delta["reasoning_details"]).iter();
        for fragment in fragments.filter_map(Value::as_object) {
            match self.reasoning_details.last_mut() {
                Some(block) if continues_block(fragment, block) => {
                    merge_into_block(fragment, block, reply);
                }
                _ => {
                    let mut block = Map::new();
                    reply.count_block();
                    merge_into_block(fragment, &mut block, reply);
                    self.reasoning_details.push(block);
                }
            }
        }
    }
}

/// Whether a fragment of `reasoning_details` belongs to this block. Encrypted blocks come whole.
fn continues_block(fragment: &Map<String, Value>, block: &Map<String, Value>) -> bool {
    !fragment.contains_key("data")
        && fragment.get("type") == block.get("type")
        && fragment.get("index") == block.get("index")
}

/// Appends a fragment's text to its block. Any other field replaces the block's, unless it is
/// blank.
fn merge_into_block(
    fragment: &Map<String, Value>,
    block: &mut Map<String, Value>,
    reply: &mut PartialReply,
) {
    for (name, value) in fragment {
        if let Value::String(more) = value
            && matches!(name.as_str(), "text" | "summary" | "data")
        {
            reply.output_bytes += more.len();
            append_to_field(block, name, more);
            continue;
        }

        let is_blank = value.is_null() || value == "";
        let adds_nothing = block.get(name).is_some_and(|old| is_blank || old == value);
        if !adds_nothing {
            reply.output_bytes += name.len() + encoded_len(value);
            block.insert(name.clone(), value.clone());
        }
    }
}

fn update_usage(reported: &Value, usage: &mut Usage) {
    let prompt = &reported["prompt_tokens_details"];
    update_count(&mut usage.input_tokens, &reported["prompt_tokens"]);
    update_count(&mut usage.output_tokens, &reported["completion_tokens"]);
    update_count(&mut usage.cache_read_tokens, &prompt["cached_tokens"]);
    update_count(&mut usage.cache_write_tokens, &prompt["cache_write_tokens"]);
    // Gemini leaves thinking out of `completion_tokens`, and bills it as output all the same.
    if let (Some(total), 1..) = (reported["total_tokens"].as_u64(), usage.input_tokens) {
        let output_tokens = total.saturating_sub(usage.input_tokens);
        usage.output_tokens = usage.output_tokens.max(output_tokens);
    }
    if let Some(mut dollars) = reported["cost"].as_f64() {
        // With the user's own key for the provider behind it, OpenRouter's cost is only its fee.
        if reported["is_byok"] == true {
            let upstream = &reported["cost_details"]["upstream_inference_cost"];
            dollars += upstream.as_f64().unwrap_or(0.0);
        }
        usage.cost_micros = (dollars * 1e6).round() as u64;
    }
}

/// Takes in `content`: a string or, from Mistral and some proxies, parts with text or reasoning.
fn read_content(content: &Value, kind: ContentKind, reply: &mut PartialReply) {
    match content {
        Value::String(text) => match kind {
            ContentKind::Text => reply.push_text(text),
            ContentKind::Thinking => reply.push_thinking(text),
        },
        Value::Array(parts) => {
            for part in parts {
                read_content(part, kind, reply);
            }
        }
        Value::Object(_) => {
            let kind_of_text = match string(&content["type"]) {
                "thinking" | "reasoning" => ContentKind::Thinking,
                _ => kind,
            };
            read_content(&content["thinking"], ContentKind::Thinking, reply);
            read_content(&content["text"], kind_of_text, reply);
            read_content(&content["refusal"], kind, reply);
        }
        _ => {}
    }
}

/// The reason for stopping that a choice gives, if it gives one.
fn read_stop_reason(choice: &Value) -> Result<Option<StopReason>, RawError> {
    let word = string(&choice["finish_reason"]);
    if word.is_empty() {
        return Ok(None);
    }
    if !choice["error"].is_null() {
        return Err(RawError::reported(None, choice));
    }

    // OpenRouter turns a reason that it does not know into "stop", and passes on the provider's
    // beside it. The provider's counts when it says that the reply was cut.
    let native = StopReason::parse(string(&choice["native_finish_reason"]))?;
    if native.is_reply_whole() {
        Ok(Some(StopReason::parse(word)?))
    } else {
        Ok(Some(native))
    }
}
