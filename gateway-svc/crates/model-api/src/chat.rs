//! Chat Completions, as OpenAI, OpenRouter, llama.cpp, Ollama and vLLM each speak it.

use serde_json::{Map, Value, json};

use super::{
    Answer, Decoder, Dialect, Model, append,
    chat_calls::Calls,
    data_url,
    draft::{Draft, update},
    ending::{Ending, Meaning},
    error::Problem,
    json_bytes, string, tools,
};
use gateway_domain::entry::{Image, Prefix, ToolCall};

pub struct Chat;

fn tool_call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
}

fn assistant(text: &str, calls: Vec<Value>) -> Value {
    let mut message =
        json!({ "role": "assistant", "content": (!text.trim().is_empty()).then_some(text) });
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
        let openai = model.host == "api.openai.com";
        let openrouter = model.host == "openrouter.ai";
        let may_be_claude =
            openrouter && (model.id.contains("anthropic/") || model.id.starts_with("openrouter/"));
        let effort = model.options.effort.as_ref();
        let limit = model.max_output_tokens();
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
        model.host == "api.mistral.ai"
            || ["stral", "xtral", "gemma"]
                .iter()
                .any(|family| id.contains(family))
    }

    fn opening(&self, prefix: &Prefix) -> Option<Value> {
        Some(json!({ "role": "system", "content": prefix.system }))
    }

    fn user(&self, text: &str, images: &[Image]) -> Value {
        let image = |image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } });
        let content = match images {
            [] => text.into(),
            _ => Value::from_iter(
                [json!({ "type": "text", "text": text })]
                    .into_iter()
                    .chain(images.iter().map(image)),
            ),
        };
        json!({ "role": "user", "content": content })
    }

    fn reply(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        vec![assistant(
            text.unwrap_or_default(),
            calls.iter().map(tool_call).collect(),
        )]
    }

    fn answers(&self, answers: &[Answer]) -> Vec<Value> {
        let result = |answer: &Answer| json!({ "role": "tool", "tool_call_id": answer.call_id, "content": answer.text });
        // A result holds only text, and nothing may come between results.
        let images = |answer: &Answer| {
            self.user(
                &format!("Images from the call {}:", answer.call_id),
                &answer.images,
            )
        };
        answers
            .iter()
            .map(result)
            .chain(
                answers
                    .iter()
                    .filter(|answer| !answer.images.is_empty())
                    .map(images),
            )
            .collect()
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Chunks>::default()
    }
}

#[derive(Default)]
struct Chunks {
    calls: Calls,
    /// The name under which reasoning came, and so goes back.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Map<String, Value>>,
}

/// Takes in `content`, which is a string or, from Mistral and some proxies, parts that hold text or reasoning.
fn read_content(content: &Value, draft: &mut Draft, add: fn(&mut Draft, &str)) {
    match content {
        Value::String(text) => add(draft, text),
        Value::Array(parts) => parts.iter().for_each(|part| read_content(part, draft, add)),
        Value::Object(_) => {
            let is_reasoning = matches!(string(&content["type"]), "thinking" | "reasoning");
            read_content(&content["thinking"], draft, Draft::think);
            read_content(
                &content["text"],
                draft,
                if is_reasoning { Draft::think } else { add },
            );
            read_content(&content["refusal"], draft, add);
        }
        _ => {}
    }
}

/// The ending that a choice gives, if it gives one.
fn read_ending(choice: &Value) -> Result<Option<Ending>, Problem> {
    let reason = string(&choice["finish_reason"]);
    if reason.is_empty() {
        return Ok(None);
    }
    if !choice["error"].is_null() {
        return Err(Problem::reported(None, choice));
    }
    // OpenRouter turns a reason that it does not know into "stop", and passes on the provider's beside it.
    let native = Ending::parse(string(&choice["native_finish_reason"]))?;
    if native.is_whole() {
        Ending::parse(reason).map(Some)
    } else {
        Ok(Some(native))
    }
}

impl Chunks {
    /// OpenRouter streams each reasoning block in pieces, and wants it back whole.
    fn reasoning_detail(&mut self, piece: &Map<String, Value>, draft: &mut Draft) {
        let encrypted = piece.contains_key("data");
        let same = |last: &Map<_, _>| {
            !encrypted
                && ["type", "index"]
                    .iter()
                    .all(|&key| last.get(key) == piece.get(key))
        };
        if !self.reasoning_details.last().is_some_and(same) {
            draft.open_block();
            self.reasoning_details.push(Map::new());
        }
        let Some(block) = self.reasoning_details.last_mut() else {
            return;
        };
        for (name, value) in piece {
            match (name.as_str(), value) {
                ("text" | "summary" | "data", Value::String(more)) => {
                    draft.size += more.len();
                    append(block, name, more);
                }
                _ if block.contains_key(name) && (value.is_null() || value == "") => {}
                _ if block.get(name) == Some(value) => {}
                _ => {
                    draft.size += name.len() + json_bytes(value);
                    block.insert(name.clone(), value.clone());
                }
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
            update(
                &mut total.cache_read_tokens,
                &usage["prompt_tokens_details"]["cached_tokens"],
            );
            update(
                &mut total.cache_write_tokens,
                &usage["prompt_tokens_details"]["cache_write_tokens"],
            );
            total.cost_micros = usage["cost"]
                .as_f64()
                .map_or(total.cost_micros, |dollars| (dollars * 1e6).round() as u64);
        }
        let choice = &event["choices"][0];
        // A server that cannot stream sends its whole reply as one `message`.
        let delta = if choice["delta"].is_null() && draft.size == 0 {
            &choice["message"]
        } else {
            &choice["delta"]
        };
        read_content(&delta["content"], draft, Draft::say);
        draft.say(string(&delta["refusal"]));
        // vLLM sends the same text under both names.
        if let Some(field) = ["reasoning_content", "reasoning"]
            .into_iter()
            .find(|&field| !string(&delta[field]).is_empty())
        {
            self.reasoning_field = Some(field);
            draft.think(string(&delta[field]));
        }
        for piece in delta["reasoning_details"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object)
        {
            self.reasoning_detail(piece, draft);
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            self.calls.add(fragment, draft)?;
        }
        // Some servers follow their real reason with a plain "stop".
        if let Some(ending) = read_ending(choice)?
            && (draft.ending.is_none() || ending.meaning != Meaning::Finished)
        {
            draft.ending = Some(ending);
        }
        Ok(())
    }

    fn finish(&mut self, draft: &mut Draft) -> Vec<Value> {
        let mut calls = Vec::new();
        for call in std::mem::take(&mut self.calls).finish() {
            let mut whole = tool_call(&draft.call(&call.id, &call.name, &call.arguments.finish()));
            if !call.extra_content.is_null() {
                whole["extra_content"] = call.extra_content;
            }
            calls.push(whole);
        }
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
