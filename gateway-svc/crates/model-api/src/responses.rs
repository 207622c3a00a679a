//! OpenAI's Responses API, used without server-side state.

use serde_json::{Map, Value, json};

use super::{
    Answer, Decoder, Dialect, Model, data_url,
    draft::{Draft, update},
    ending::Ending,
    error::Problem,
    json_bytes, string, tools,
};
use gateway_domain::entry::{Image, Prefix, ToolCall};

pub struct Responses;

fn content(text: &str, images: &[Image]) -> Value {
    let image =
        |image| json!({ "type": "input_image", "image_url": data_url(image), "detail": "auto" });
    std::iter::once(json!({ "type": "input_text", "text": text }))
        .chain(images.iter().map(image))
        .collect()
}

impl Dialect for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn head(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value {
        let effort = model
            .options
            .effort
            .as_deref()
            .map(|effort| ("effort".into(), effort.into()));
        // OpenAI refuses summaries to an organisation that is not verified.
        let summary =
            (model.options.thinking == Some(true)).then(|| ("summary".into(), "auto".into()));
        let reasoning = Some(Map::from_iter(effort.into_iter().chain(summary)))
            .filter(|fields| !fields.is_empty());
        json!({
            "store": false,
            "include": (model.thinks() || reasoning.is_some()).then_some(["reasoning.encrypted_content"]),
            "reasoning": reasoning,
            "max_output_tokens": model.max_output_tokens(),
            "prompt_cache_key": cache_key,
            "instructions": prefix.system,
            "tools": tools(prefix, |tool| json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": false,
            })),
        })
    }

    fn user(&self, text: &str, images: &[Image]) -> Value {
        json!({ "role": "user", "content": content(text, images) })
    }

    fn reply(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        let message = |text| json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
        let call = |ToolCall {
                        id,
                        name,
                        arguments,
                    }: &ToolCall| json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments });
        text.map(message)
            .into_iter()
            .chain(calls.iter().map(call))
            .collect()
    }

    fn answers(&self, answers: &[Answer]) -> Vec<Value> {
        let item = |Answer {
                        call_id,
                        text,
                        images,
                        ..
                    }: &Answer| {
            let output = if images.is_empty() {
                json!(text)
            } else {
                content(text, images)
            };
            json!({ "type": "function_call_output", "call_id": call_id, "output": output })
        };
        answers.iter().map(item).collect()
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Items>::default()
    }
}

/// Deltas are only shown. What is stored is each item as its `done` event gives it.
#[derive(Default)]
struct Items {
    done: Vec<Value>,
    done_bytes: usize,
    unfinished_calls: usize,
}

impl Items {
    fn add(&mut self, item: Value, draft: &mut Draft) {
        if is_call(&item) {
            // A call that is reported twice, id and all, must not run twice.
            if !string(&item["call_id"]).is_empty() && self.done.contains(&item) {
                return;
            }
            self.unfinished_calls = self.unfinished_calls.saturating_sub(1);
        }
        self.done_bytes += json_bytes(&item);
        draft.size = self.done_bytes.max(draft.size + 1);
        self.done.push(item);
    }

    fn end(&mut self, mut event: Value, draft: &mut Draft) -> Result<(), Problem> {
        let response = &event["response"];
        let usage = &response["usage"];
        let total = &mut draft.usage;
        update(&mut total.input_tokens, &usage["input_tokens"]);
        update(&mut total.output_tokens, &usage["output_tokens"]);
        update(
            &mut total.cache_read_tokens,
            &usage["input_tokens_details"]["cached_tokens"],
        );
        update(
            &mut total.cache_write_tokens,
            &usage["input_tokens_details"]["cache_write_tokens"],
        );
        if response["status"] == "failed" {
            return Err(Problem::reported(None, response));
        }
        let is_incomplete =
            event["type"] == "response.incomplete" || response["status"] == "incomplete";
        let ending = Ending::parse(match string(&response["incomplete_details"]["reason"]) {
            "" if is_incomplete => "max_output_tokens",
            "" => response["status"].as_str().unwrap_or("completed"),
            reason => reason,
        })?;
        // Some servers leave out an item's own `done` event.
        if let Some(Value::Array(output)) = event.pointer_mut("/response/output").map(Value::take)
            && output.len() > self.done.len()
        {
            self.unfinished_calls += self.done.drain(..).filter(is_call).count();
            self.done_bytes = 0;
            output.into_iter().for_each(|item| self.add(item, draft));
        }
        let is_cut = |item: &Value| is_call(item) && item["status"] == "incomplete";
        if ending.is_whole() && (self.unfinished_calls > 0 || self.done.iter().any(is_cut)) {
            return Err(Problem::broken("a tool call never ended"));
        }
        draft.end(ending);
        Ok(())
    }
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn texts(message: &Value) -> impl Iterator<Item = &str> {
    let parts = message["content"].as_array().into_iter().flatten();
    parts.map(|part| part["text"].as_str().unwrap_or(string(&part["refusal"])))
}

impl Decoder for Items {
    fn event(&mut self, mut event: Value, draft: &mut Draft) -> Result<(), Problem> {
        let delta = string(&event["delta"]);
        let response = &event["response"];
        match string(&event["type"])
            .strip_prefix("response.")
            .unwrap_or_default()
        {
            "output_text.delta" | "refusal.delta" => draft.say(delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => draft.think(delta),
            "reasoning_summary_part.added" => Draft::end_paragraph(&mut draft.thinking),
            "function_call_arguments.delta" => draft.size += delta.len(),
            "output_item.added" => {
                draft.open_block();
                match string(&event["item"]["type"]) {
                    "message" => Draft::end_paragraph(&mut draft.text),
                    "function_call" => self.unfinished_calls += 1,
                    _ => {}
                }
            }
            "output_item.done" => self.add(event["item"].take(), draft),
            "completed" | "incomplete" => self.end(event, draft)?,
            "failed" => return Err(Problem::reported(None, response)),
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, draft: &mut Draft) -> Vec<Value> {
        let mut items = std::mem::take(&mut self.done);
        // The provider kept nothing, so it cannot look up reasoning that comes back without its content.
        let empty =
            |item: &Value| item["encrypted_content"].is_null() && item["content"][0].is_null();
        items.retain(|item| item.is_object() && !(item["type"] == "reasoning" && empty(item)));
        while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
        // The items hold all of the text, even where a server has left out deltas.
        let messages = || items.iter().filter(|item| item["type"] == "message");
        if messages().flat_map(texts).map(str::len).sum::<usize>() > draft.text.len() {
            draft.text.clear();
            for message in messages() {
                Draft::end_paragraph(&mut draft.text);
                draft.text.extend(texts(message));
            }
        }
        for item in items.iter_mut().filter(|item| is_call(item)) {
            let call = draft.call(
                string(&item["call_id"]),
                string(&item["name"]),
                string(&item["arguments"]),
            );
            item["call_id"] = call.id.into();
            item["name"] = call.name.into();
            item["arguments"] = call.arguments.into();
        }
        items
    }
}
