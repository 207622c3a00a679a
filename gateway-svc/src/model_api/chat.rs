//! Chat Completions, as OpenAI, OpenRouter, llama.cpp, Ollama and vLLM each speak it.

use serde_json::{Map, Value, json};

use super::{
    Answer, Decoder, Dialect, Model, append, data_url,
    draft::{Draft, MAX_CALLS, update},
    error::Problem,
    string, tools,
};
use crate::domain::entry::{Image, Prefix, Stop, ToolCall};

pub struct Chat;

fn tool_call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
}

fn assistant(text: &str, calls: Vec<Value>) -> Value {
    let mut message = json!({ "role": "assistant", "content": (!text.trim().is_empty()).then_some(text) });
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

impl Dialect for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn head(&self, model: &Model, prefix: &Prefix, cache_key: &str) -> Value {
        let (openai, openrouter) = (model.host == "api.openai.com", model.host == "openrouter.ai");
        let may_be_claude = openrouter && (model.id.contains("anthropic/") || model.id.starts_with("openrouter/"));
        let (effort, limit) = (model.options.effort.as_ref(), model.max_output_tokens());
        json!({
            "stream_options": { "include_usage": true },
            "max_tokens": limit.filter(|_| !openai),
            "max_completion_tokens": limit.filter(|_| openai),
            "reasoning_effort": effort.filter(|_| !openrouter),
            "reasoning": effort.filter(|_| openrouter).map(|effort| json!({ "effort": effort })),
            "prompt_cache_key": openai.then_some(cache_key),
            "cache_control": may_be_claude.then(|| json!({ "type": "ephemeral" })),
            "tools": tools(prefix, |tool| json!({
                "type": "function",
                "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema },
            })),
        })
    }

    /// The templates of Mistral's families (Devstral, Mixtral and so on) and of Gemma insist on it.
    fn alternates(&self, model: &Model) -> bool {
        let id = model.id.to_lowercase();
        model.host == "api.mistral.ai" || ["stral", "xtral", "gemma"].iter().any(|family| id.contains(family))
    }

    fn opening(&self, prefix: &Prefix) -> Option<Value> {
        Some(json!({ "role": "system", "content": prefix.system }))
    }

    fn user(&self, text: &str, images: &[Image]) -> Value {
        let image = |image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } });
        let content = match images {
            [] => text.into(),
            _ => {
                Value::from_iter([json!({ "type": "text", "text": text })].into_iter().chain(images.iter().map(image)))
            }
        };
        json!({ "role": "user", "content": content })
    }

    fn reply(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        vec![assistant(text.unwrap_or_default(), calls.iter().map(tool_call).collect())]
    }

    fn answers(&self, answers: &[Answer]) -> Vec<Value> {
        let result =
            |answer: &Answer| json!({ "role": "tool", "tool_call_id": answer.call_id, "content": answer.text });
        // A result holds only text, and nothing may come between results.
        let images = |answer: &Answer| self.user(&format!("Images from the call {}:", answer.call_id), &answer.images);
        answers
            .iter()
            .map(result)
            .chain(answers.iter().filter(|answer| !answer.images.is_empty()).map(images))
            .collect()
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Chunks>::default()
    }
}

#[derive(Default)]
struct Chunks {
    calls: Vec<Call>,
    /// The name under which reasoning came, and so goes back.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Map<String, Value>>,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Gemini's signature.
    extra_content: Value,
}

impl Chunks {
    fn fragment(&mut self, fragment: &Value, draft: &mut Draft) -> Result<(), Problem> {
        let (index, id, function) = (fragment["index"].as_u64(), string(&fragment["id"]), &fragment["function"]);
        let name = string(&function["name"]);
        // Servers reuse and omit indexes, so a new id starts a new call. With no ids, a second name does.
        let same_index = |call: &Call| index.is_none() || call.index == index;
        let known = self.calls.iter().rposition(|call| same_index(call) && (id.is_empty() || call.id == id));
        let renamed = |call: &Call| id.is_empty() && call.id.is_empty() && !name.is_empty() && !call.name.is_empty();
        let position = known.filter(|&position| !renamed(&self.calls[position])).unwrap_or_else(|| {
            draft.open_block();
            self.calls.push(Call { index, id: id.into(), ..Call::default() });
            self.calls.len() - 1
        });
        if position >= MAX_CALLS {
            return Err(Problem::broken(format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        let call = &mut self.calls[position];
        if call.name.is_empty() {
            call.name = name.into();
        }
        let before = call.arguments.len();
        match &function["arguments"] {
            whole @ Value::Object(_) => call.arguments.push_str(&whole.to_string()),
            more => call.arguments.push_str(string(more)),
        }
        draft.size += call.arguments.len() - before;
        if call.extra_content.is_null() {
            call.extra_content = fragment["extra_content"].clone();
        }
        Ok(())
    }

    /// OpenRouter streams each reasoning block in pieces, and wants it back whole.
    fn reasoning_detail(&mut self, piece: &Map<String, Value>, draft: &mut Draft) {
        let encrypted = piece.contains_key("data");
        let same =
            |last: &Map<_, _>| !encrypted && ["type", "index"].iter().all(|&key| last.get(key) == piece.get(key));
        if !self.reasoning_details.last().is_some_and(same) {
            draft.open_block();
            self.reasoning_details.push(Map::new());
        }
        let Some(block) = self.reasoning_details.last_mut() else { return };
        for (name, value) in piece {
            match (name.as_str(), value) {
                ("text" | "summary" | "data", Value::String(more)) => {
                    draft.size += more.len();
                    append(block, name, more);
                }
                _ if block.contains_key(name) && (value.is_null() || value == "") => {}
                _ => drop(block.insert(name.clone(), value.clone())),
            }
        }
    }
}

impl Decoder for Chunks {
    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<(), Problem> {
        if let Some(usage) = event.get("usage").filter(|usage| usage.is_object()) {
            let total = &mut draft.usage;
            update(&mut total.input_tokens, &usage["prompt_tokens"]);
            update(&mut total.output_tokens, &usage["completion_tokens"]);
            update(&mut total.cache_read_tokens, &usage["prompt_tokens_details"]["cached_tokens"]);
            update(&mut total.cache_write_tokens, &usage["prompt_tokens_details"]["cache_write_tokens"]);
            total.cost_micros =
                usage["cost"].as_f64().map_or(total.cost_micros, |dollars| (dollars * 1e6).round() as u64);
        }
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        draft.say(string(&delta["content"]));
        draft.say(string(&delta["refusal"]));
        // vLLM sends the same text under both names.
        if let Some(field) =
            ["reasoning_content", "reasoning"].into_iter().find(|&field| !string(&delta[field]).is_empty())
        {
            self.reasoning_field = Some(field);
            draft.think(string(&delta[field]));
        }
        for piece in delta["reasoning_details"].as_array().into_iter().flatten().filter_map(Value::as_object) {
            self.reasoning_detail(piece, draft);
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            self.fragment(fragment, draft)?;
        }
        draft.stop = match string(&choice["finish_reason"]) {
            "" => draft.stop,
            "length" | "model_length" => Some(Stop::Length),
            "content_filter" => Some(Stop::Refusal),
            "error" | "abort" | "insufficient_system_resource" => return Err(Problem::reported(None, choice)),
            _ => draft.stop.or(Some(Stop::End)),
        };
        Ok(())
    }

    fn finish(&mut self, draft: &mut Draft) -> Vec<Value> {
        let whole = |call: Call| {
            let mut whole = tool_call(&draft.call(&call.id, &call.name, &call.arguments));
            if !call.extra_content.is_null() {
                whole["extra_content"] = call.extra_content;
            }
            whole
        };
        let calls = self.calls.drain(..).map(whole).collect();
        let mut message = assistant(&draft.text, calls);
        if let Some(field) = self.reasoning_field {
            message[field] = draft.thinking.as_str().into();
        }
        if !self.reasoning_details.is_empty() {
            message["reasoning_details"] = self.reasoning_details.drain(..).collect();
        }
        vec![message]
    }
}
