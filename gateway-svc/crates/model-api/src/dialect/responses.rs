//! OpenAI's Responses API, used without server-side state.

use std::mem;

use gateway_domain::entry::{Image, Prefix, ToolCall, ToolSpec, Usage};
use serde_json::{Map, Value, json};

use super::{ApiDialect, PendingResult, ReplyDecoder, data_url, tool_list};
use crate::{
    json::{encoded_len, items, string, update_count},
    model::Model,
    raw_error::RawError,
    reply::{PartialReply, StopReason, end_paragraph},
};

pub struct ResponsesDialect;

impl ApiDialect for ResponsesDialect {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn head_fields(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value {
        let mut reasoning = Map::new();
        if let Some(effort) = &model.options.effort {
            reasoning.insert("effort".into(), json!(effort));
        }
        // OpenAI refuses summaries to an organisation that is not verified, so they are opt-in.
        if model.options.thinking == Some(true) {
            reasoning.insert("summary".into(), json!("auto"));
        }

        let mut head = json!({ "store": false });
        if model.may_reason() || !reasoning.is_empty() {
            head["include"] = json!(["reasoning.encrypted_content"]);
        }
        if !reasoning.is_empty() {
            head["reasoning"] = Value::Object(reasoning);
        }
        head["max_output_tokens"] = json!(model.max_output_tokens());
        head["prompt_cache_key"] = json!(cache_key);
        head["instructions"] = json!(prefix.system);
        head["tools"] = tool_list(prefix, tool_definition);
        head
    }

    fn user_message(&self, text: &str, images: &[Image]) -> Value {
        json!({ "role": "user", "content": input_parts(text, images) })
    }

    fn reply_messages(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        let mut messages = Vec::from_iter(text.map(message_item));
        messages.extend(calls.iter().map(call_item));
        messages
    }

    fn result_messages(&self, results: &[PendingResult]) -> Vec<Value> {
        results.iter().map(call_output_item).collect()
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<ResponsesDecoder>::default()
    }
}

fn tool_definition(tool: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema,
        "strict": false,
    })
}

fn input_parts(text: &str, images: &[Image]) -> Value {
    let mut parts = vec![json!({ "type": "input_text", "text": text })];
    parts.extend(images.iter().map(image_part));
    Value::Array(parts)
}

fn image_part(image: &Image) -> Value {
    json!({ "type": "input_image", "image_url": data_url(image), "detail": "auto" })
}

fn message_item(text: &str) -> Value {
    json!({
        "type": "message",
        "role": "assistant",
        "content": [{ "type": "output_text", "text": text }],
    })
}

fn call_item(call: &ToolCall) -> Value {
    json!({
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
    })
}

fn call_output_item(result: &PendingResult) -> Value {
    let output = if result.images.is_empty() {
        json!(result.text)
    } else {
        input_parts(&result.text, &result.images)
    };
    json!({ "type": "function_call_output", "call_id": result.call_id, "output": output })
}

/// Collects a reply's output items, each as its `done` event gives it. Deltas are only shown.
#[derive(Default)]
struct ResponsesDecoder {
    done_items: Vec<Value>,
    /// The size of `done_items` as JSON.
    done_bytes: usize,
    /// How many calls were announced and have had no `done` event.
    unfinished_calls: usize,
}

impl ReplyDecoder for ResponsesDecoder {
    fn decode(&mut self, mut event: Value, reply: &mut PartialReply) -> Result<(), RawError> {
        let Some(kind) = string(&event["type"]).strip_prefix("response.") else {
            return Ok(());
        };
        let delta = string(&event["delta"]);
        match kind {
            "output_text.delta" | "refusal.delta" => reply.push_text(delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => reply.push_thinking(delta),
            "reasoning_summary_part.added" => end_paragraph(&mut reply.thinking),
            "function_call_arguments.delta" => reply.output_bytes += delta.len(),
            "output_item.added" => self.start_item(&event["item"], reply),
            "output_item.done" => self.finish_item(event["item"].take(), reply),
            "completed" | "incomplete" => self.end(event, reply)?,
            "failed" => return Err(RawError::reported(None, &event["response"])),
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, reply: &mut PartialReply) -> Vec<Value> {
        let mut output = mem::take(&mut self.done_items);
        output.retain(can_be_replayed);
        // The API refuses reasoning that no other item follows.
        while output.last().is_some_and(is_reasoning) {
            output.pop();
        }

        recover_missed_text(&output, &mut reply.text);

        for item in output.iter_mut().filter(|item| is_call(item)) {
            let id = string(&item["call_id"]);
            let call = reply.add_call(id, string(&item["name"]), string(&item["arguments"]));
            item["call_id"] = call.id.into();
            item["name"] = call.name.into();
            item["arguments"] = call.arguments.into();
        }
        output
    }
}

impl ResponsesDecoder {
    fn start_item(&mut self, item: &Value, reply: &mut PartialReply) {
        reply.count_block();
        if is_message(item) {
            end_paragraph(&mut reply.text);
        } else if is_call(item) {
            self.unfinished_calls += 1;
        }
    }

    fn finish_item(&mut self, item: Value, reply: &mut PartialReply) {
        if is_call(&item) {
            // A call that is reported twice, id and all, must not run twice.
            let has_id = !string(&item["call_id"]).is_empty();
            if has_id && self.done_items.contains(&item) {
                return;
            }
            self.unfinished_calls = self.unfinished_calls.saturating_sub(1);
        }

        // The item's deltas are counted already, so the larger count stands. It grows by at least
        // one byte, because a finished item is progress and must not be taken for a stall.
        self.done_bytes += encoded_len(&item);
        reply.output_bytes = self.done_bytes.max(reply.output_bytes + 1);
        self.done_items.push(item);
    }

    /// Azure may give the content of reasoning only in the last event, whose items are `output`.
    fn add_late_reasoning(&mut self, output: &[Value]) {
        for (item, whole) in self.done_items.iter_mut().zip(output) {
            let has_gained = !can_be_replayed(item) && can_be_replayed(whole);
            if has_gained && is_reasoning(item) && item["id"] == whole["id"] {
                item.clone_from(whole);
            }
        }
    }

    /// Takes in the last event, which holds the whole response.
    fn end(&mut self, mut event: Value, reply: &mut PartialReply) -> Result<(), RawError> {
        let response = &event["response"];
        update_usage(&response["usage"], &mut reply.usage);
        if response["status"] == "failed" {
            return Err(RawError::reported(None, response));
        }
        let reason = StopReason::parse(stop_word(&event))?;

        self.add_late_reasoning(items(&response["output"]));
        // Some servers leave out an item's own `done` event. The response's list then replaces
        // ours.
        if let Some(Value::Array(output)) = event.pointer_mut("/response/output").map(Value::take)
            && output.len() > self.done_items.len()
        {
            self.unfinished_calls += self.done_items.drain(..).filter(is_call).count();
            self.done_bytes = 0;
            for item in output {
                self.finish_item(item, reply);
            }
        }

        let has_open_call = self.unfinished_calls > 0 || self.done_items.iter().any(is_cut_call);
        if reason.is_reply_whole() && has_open_call {
            return Err(RawError::broken("a tool call never ended"));
        }
        reply.end(reason);
        Ok(())
    }
}

fn update_usage(reported: &Value, usage: &mut Usage) {
    let input = &reported["input_tokens_details"];
    update_count(&mut usage.input_tokens, &reported["input_tokens"]);
    update_count(&mut usage.output_tokens, &reported["output_tokens"]);
    update_count(&mut usage.cache_read_tokens, &input["cached_tokens"]);
    update_count(&mut usage.cache_write_tokens, &input["cache_write_tokens"]);
}

/// The provider's word, in the last event, for why the reply stopped.
fn stop_word(event: &Value) -> &str {
    let response = &event["response"];
    let reason = string(&response["incomplete_details"]["reason"]);
    if !reason.is_empty() {
        reason
    } else if event["type"] == "response.incomplete" || response["status"] == "incomplete" {
        "max_output_tokens"
    } else {
        response["status"].as_str().unwrap_or("completed")
    }
}

/// The provider stores nothing, so it cannot look up reasoning that comes back without its content.
fn can_be_replayed(item: &Value) -> bool {
    let has_content = !item["encrypted_content"].is_null() || !item["content"][0].is_null();
    item.is_object() && (has_content || !is_reasoning(item))
}

/// Replaces the streamed text with that of the items, if the server left out some deltas.
fn recover_missed_text(output: &[Value], text: &mut String) {
    let messages = output.iter().filter(|item| is_message(item));
    let whole_len: usize = messages.clone().flat_map(text_parts).map(str::len).sum();
    if whole_len <= text.len() {
        return;
    }

    text.clear();
    for message in messages {
        end_paragraph(text);
        text.extend(text_parts(message));
    }
}

fn text_parts(message: &Value) -> impl Iterator<Item = &str> {
    items(&message["content"])
        .iter()
        .map(|part| part["text"].as_str().unwrap_or(string(&part["refusal"])))
}

fn is_message(item: &Value) -> bool {
    item["type"] == "message"
}

fn is_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn is_cut_call(item: &Value) -> bool {
    is_call(item) && item["status"] == "incomplete"
}
