//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    Answer, Decoder, Dialect, Model, append,
    arguments::Arguments,
    draft::{Draft, update},
    ending::Ending,
    error::Problem,
    json_bytes, string, tools,
};
use gateway_domain::entry::{Image, Prefix, ToolCall};

pub struct Anthropic;

fn content(text: &str, images: &[Image]) -> Vec<Value> {
    let image = |Image { media_type, base64 }: &Image| json!({ "type": "image", "source": { "type": "base64", "media_type": media_type, "data": base64 } });
    std::iter::once(json!({ "type": "text", "text": text }))
        .chain(images.iter().map(image))
        .collect()
}

fn tool_use(call: &ToolCall) -> Map<String, Value> {
    let input: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
    let fields = [
        ("type", json!("tool_use")),
        ("id", json!(call.id)),
        ("name", json!(call.name)),
        ("input", input.into()),
    ];
    fields
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect()
}

impl Dialect for Anthropic {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn head(&self, model: &Model, prefix: &Prefix, _cache_key: &str) -> Value {
        // One mark keeps the prefix across compactions. The top-level one follows the last block, with no edit.
        let mark = json!({ "type": "ephemeral" });
        let system = json!([{ "type": "text", "text": prefix.system, "cache_control": mark }]);
        json!({
            "max_tokens": model.max_output_tokens(),
            "thinking": model.thinks().then(|| json!({ "type": "adaptive", "display": "summarized" })),
            "output_config": model.options.effort.as_ref().map(|effort| json!({ "effort": effort })),
            "cache_control": (!prefix.tools.is_empty()).then_some(mark),
            "system": (!prefix.system.trim().is_empty()).then_some(system),
            "tools": tools(prefix, |tool| {
                json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema })
            }),
        })
    }

    fn user(&self, text: &str, images: &[Image]) -> Value {
        json!({ "role": "user", "content": content(text, images) })
    }

    fn reply(&self, text: Option<&str>, calls: &[ToolCall]) -> Vec<Value> {
        let blocks = text
            .into_iter()
            .flat_map(|text| content(text, &[]))
            .chain(calls.iter().map(|call| tool_use(call).into()));
        vec![json!({ "role": "assistant", "content": Value::from_iter(blocks) })]
    }

    fn answers(&self, answers: &[Answer]) -> Vec<Value> {
        let block = |Answer {
                         call_id,
                         text,
                         images,
                         failed,
                     }: &Answer| json!({ "type": "tool_result", "tool_use_id": call_id, "content": content(text, images), "is_error": failed });
        vec![json!({ "role": "user", "content": Value::from_iter(answers.iter().map(block)) })]
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Blocks>::default()
    }
}

#[derive(Default)]
struct Blocks {
    blocks: BTreeMap<u64, Block>,
    uncached_tokens: u64,
    stop_reason: String,
}

struct Block {
    fields: Map<String, Value>,
    input: Arguments,
    closed: bool,
}

impl Blocks {
    fn usage(&mut self, usage: &Value, draft: &mut Draft) {
        let total = &mut draft.usage;
        update(&mut self.uncached_tokens, &usage["input_tokens"]);
        update(
            &mut total.cache_read_tokens,
            &usage["cache_read_input_tokens"],
        );
        update(
            &mut total.cache_write_tokens,
            &usage["cache_creation_input_tokens"],
        );
        update(&mut total.output_tokens, &usage["output_tokens"]);
        total.input_tokens = self
            .uncached_tokens
            .saturating_add(total.cache_read_tokens)
            .saturating_add(total.cache_write_tokens);
    }

    fn block(&mut self, event: &Value) -> Result<&mut Block, Problem> {
        let block = event["index"]
            .as_u64()
            .and_then(|index| self.blocks.get_mut(&index));
        block.ok_or_else(|| Problem::broken("an event names a block that never started"))
    }

    fn start(&mut self, mut event: Value, draft: &mut Draft) -> Result<(), Problem> {
        let block = &event["content_block"];
        match string(&block["type"]) {
            "text" => Draft::end_paragraph(&mut draft.text),
            "thinking" => Draft::end_paragraph(&mut draft.thinking),
            _ => {}
        }
        draft.open_block();
        draft.size += json_bytes(block);
        draft.text.push_str(string(&block["text"]));
        draft.thinking.push_str(string(&block["thinking"]));
        let (Some(index), Value::Object(fields)) =
            (event["index"].as_u64(), event["content_block"].take())
        else {
            return Err(Problem::broken(
                "a block starts without its index or its content",
            ));
        };
        let replaced = self.blocks.insert(
            index,
            Block {
                fields,
                input: Arguments::default(),
                closed: false,
            },
        );
        replaced.map_or(Ok(()), |_| Err(Problem::broken("a block starts twice")))
    }

    fn delta(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Problem> {
        let block = self.block(event)?;
        let delta = &event["delta"];
        let field = match string(&delta["type"]) {
            "text_delta" => "text",
            "thinking_delta" => "thinking",
            "signature_delta" => "signature",
            "input_json_delta" => "partial_json",
            _ => return Ok(()),
        };
        let more = string(&delta[field]);
        match field {
            "text" => draft.say(more),
            "thinking" => draft.think(more),
            _ => draft.size += more.len(),
        }
        match field {
            "partial_json" => block.input.push(more),
            _ => append(&mut block.fields, field, more),
        }
        Ok(())
    }

    fn ending(&self) -> Result<Ending, Problem> {
        if self.stop_reason.is_empty() {
            return Err(Problem::broken("the reply stopped without a reason"));
        }
        let ending = Ending::parse(&self.stop_reason)?;
        if ending.is_whole() && self.blocks.values().any(|block| !block.closed) {
            return Err(Problem::broken("a block never ended"));
        }
        Ok(ending)
    }
}

impl Decoder for Blocks {
    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<(), Problem> {
        match string(&event["type"]) {
            "message_start" => self.usage(&event["message"]["usage"], draft),
            "content_block_start" => self.start(event, draft)?,
            "content_block_delta" => self.delta(&event, draft)?,
            "content_block_stop" => self.block(&event)?.closed = true,
            "message_delta" => {
                self.usage(&event["usage"], draft);
                self.stop_reason = event["delta"]["stop_reason"]
                    .as_str()
                    .unwrap_or(&self.stop_reason)
                    .into();
            }
            "message_stop" => draft.end(self.ending()?),
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, draft: &mut Draft) -> Vec<Value> {
        let mut content = Vec::new();
        for Block {
            mut fields, input, ..
        } in std::mem::take(&mut self.blocks).into_values()
        {
            let input = input.finish();
            let field = |name| fields.get(name).unwrap_or(&Value::Null);
            match string(field("type")) {
                // The API sends blank text blocks, and refuses them in a history.
                "text" if string(field("text")).trim().is_empty() => continue,
                "tool_use" => {
                    let whole =
                        Some(field("input")).filter(|given| input.is_empty() && given.is_object());
                    let input = whole.map_or(input, Value::to_string);
                    let call = draft.call(string(field("id")), string(field("name")), &input);
                    fields.extend(tool_use(&call));
                }
                _ => fields.extend(
                    serde_json::from_str(&input)
                        .ok()
                        .map(|input| ("input".into(), input)),
                ),
            }
            content.push(Value::Object(fields));
        }
        if content.is_empty() {
            return content;
        }
        // `json!` would copy the blocks.
        let mut message = json!({ "role": "assistant" });
        message["content"] = content.into();
        vec![message]
    }
}
