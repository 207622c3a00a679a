//! What each API refuses in a request.

use serde_json::Value;

use super::{
    Api,
    history::{History, sign},
};

type Checked<T = ()> = Result<T, String>;

/// The text of a paused reply, which alone may end an Anthropic request.
pub const PAUSED: &str = "(paused)";

fn require(holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn text<'a>(value: &'a Value, field: &str) -> Checked<&'a str> {
    value[field]
        .as_str()
        .ok_or_else(|| format!("`{field}` must be a string"))
}

/// Checks all but the history.
pub fn head(api: Api, head: &Value) -> Checked {
    text(head, "model")?;
    require(head["stream"] == true, "only streaming is scripted")?;
    match api {
        Api::Anthropic => require(head["max_tokens"].is_u64(), "max_tokens is required")?,
        Api::Responses => require(
            head["store"] == false,
            "the provider would keep the conversation",
        )?,
        Api::Chat => require(
            head["stream_options"]["include_usage"] == true,
            "usage was not asked for",
        )?,
    }
    require(
        head["tools"]
            .as_array()
            .is_none_or(|tools| !tools.is_empty()),
        "`tools` may not be empty",
    )?;
    let check = |tool: &Value| {
        let (tool, schema) = match api {
            Api::Anthropic => (tool, "input_schema"),
            Api::Responses => (tool, "parameters"),
            Api::Chat => (&tool["function"], "parameters"),
        };
        require(
            api != Api::Responses || tool["strict"] == false,
            "a tool without `strict` may be taken as strict",
        )?;
        require(
            tool[schema]["type"] == "object",
            "a tool's schema must describe an object",
        )?;
        let has_alternatives = ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|key| !tool[schema][key].is_null());
        require(
            !has_alternatives,
            "a tool's schema cannot start with alternatives",
        )?;
        require(
            is_plain(text(tool, "name")?),
            "a tool's name must match [A-Za-z0-9_-]{1,64}",
        )
    };
    head["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .try_for_each(check)
}

pub fn message(api: Api, history: &mut History, message: &Value) -> Checked {
    let kind = message["role"]
        .as_str()
        .map_or_else(|| text(message, "type"), Ok)?;
    let in_reply = |kind: &str| matches!(kind, "assistant" | "reasoning" | "function_call");
    require(
        history.last != "reasoning" || in_reply(kind),
        "a reasoning item lacks the item that followed it",
    )?;
    if in_reply(kind) && !(api == Api::Responses && in_reply(&history.last)) {
        no_open_calls(history)?;
        require(!history.last.is_empty(), "the history starts with a reply")?;
        history.step += 1;
        history.reply = (history.mark(), false);
    }
    history.last = kind.into();
    match api {
        Api::Anthropic => anthropic(history, kind, message),
        Api::Responses => responses(history, kind, message),
        Api::Chat => chat(history, kind, message),
    }
}

pub fn end(api: Api, history: &History) -> Checked {
    no_open_calls(history)?;
    let asks = matches!(
        history.last.as_str(),
        "user" | "tool" | "function_call_output"
    );
    require(
        asks || api == Api::Anthropic && history.last == PAUSED,
        "the history must end with the user or a result",
    )
}

fn no_open_calls(history: &History) -> Checked {
    history.open_calls.first().map_or(Ok(()), |id| {
        Err(format!("the call {id} is not followed by its result"))
    })
}

fn is_plain(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
}

fn call(history: &mut History, id: &str, name: &str) -> Checked {
    require(
        is_plain(id) && is_plain(name),
        "a call's id and name must match [A-Za-z0-9_-]{1,64}",
    )?;
    require(history.call_ids.insert(id.into()), "a call id is repeated")?;
    let (mark, reasoned) = &history.reply;
    require(
        *reasoned || !id.ends_with(&format!("_r{mark}")),
        "the reasoning before a call was dropped",
    )?;
    history.open_calls.push(id.into());
    Ok(())
}

fn result(history: &mut History, id: &str) -> Checked {
    let index = history.open_calls.iter().position(|open| open == id);
    history
        .open_calls
        .remove(index.ok_or_else(|| format!("the result {id} has no call"))?);
    Ok(())
}

fn reasoning(history: &mut History, text: &str, signature: &str) -> Checked {
    history.reply.1 = true;
    require(
        signature == sign(&history.reply.0, text),
        "the signature is bound to a different conversation",
    )
}

fn user_text(history: &mut History, text: &str) -> Checked {
    no_open_calls(history)?;
    history.hear(text);
    Ok(())
}

fn data_url(url: &str) -> Checked {
    require(
        url.starts_with("data:image/") && url.contains(";base64,"),
        "an image must be a data URL",
    )
}

fn anthropic(history: &mut History, role: &str, message: &Value) -> Checked {
    let blocks = message["content"]
        .as_array()
        .filter(|blocks| !blocks.is_empty())
        .ok_or("a message is empty")?;
    let leaf = |block: &Value| match text(block, "type")? {
        "text" => require(
            !text(block, "text")?.trim().is_empty(),
            "a text block is blank",
        ),
        "image" => text(&block["source"], "media_type")
            .and(text(&block["source"], "data"))
            .map(drop),
        other => Err(format!("a {role} message cannot hold {other}")),
    };
    for block in blocks {
        match (role, text(block, "type")?) {
            ("assistant", "thinking") => {
                reasoning(history, text(block, "thinking")?, text(block, "signature")?)?
            }
            ("assistant", "redacted_thinking") => reasoning(history, "", text(block, "data")?)?,
            ("assistant", "tool_use") => {
                require(
                    block["input"].is_object(),
                    "a call's input must be an object",
                )?;
                call(history, text(block, "id")?, text(block, "name")?)?;
            }
            ("assistant", "text") if block["text"] == PAUSED => history.last = PAUSED.into(),
            ("user", "tool_result") => {
                let parts = block["content"].as_array().map_or(&[][..], Vec::as_slice);
                require(
                    block["is_error"] != true || !parts.is_empty(),
                    "an error result is empty",
                )?;
                parts.iter().try_for_each(leaf)?;
                result(history, text(block, "tool_use_id")?)?;
            }
            ("user", "text") => {
                leaf(block).and_then(|()| user_text(history, text(block, "text")?))?
            }
            ("user" | "assistant", _) => leaf(block)?,
            _ => return Err(format!("unknown role {role}")),
        }
    }
    if role == "user" {
        no_open_calls(history)
    } else {
        Ok(())
    }
}

fn responses(history: &mut History, kind: &str, item: &Value) -> Checked {
    match kind {
        "user" => item["content"]
            .as_array()
            .ok_or("no content")?
            .iter()
            .try_for_each(|part| match text(part, "type")? {
                "input_text" => user_text(history, text(part, "text")?),
                "input_image" => data_url(text(part, "image_url")?),
                other => Err(format!("a user message cannot hold {other}")),
            }),
        "assistant" => require(
            item["id"].is_null() || item["phase"].is_string(),
            "a message's phase was dropped",
        ),
        "reasoning" => reasoning(
            history,
            text(&item["summary"][0], "text")?,
            text(item, "encrypted_content")?,
        ),
        "function_call" => {
            text(item, "arguments").and(call(history, text(item, "call_id")?, text(item, "name")?))
        }
        "function_call_output" => {
            require(
                item["output"].is_string() || item["output"].is_array(),
                "a result has no output",
            )?;
            result(history, text(item, "call_id")?)
        }
        other => Err(format!("unknown item {other}")),
    }
}

fn chat(history: &mut History, role: &str, message: &Value) -> Checked {
    match (role, &message["content"]) {
        ("system", Value::String(_)) => {
            require(history.step == 0, "a system message comes after a reply")
        }
        ("user", Value::String(text)) => user_text(history, text),
        ("user", Value::Array(parts)) => {
            parts.iter().try_for_each(|part| match text(part, "type")? {
                "text" => user_text(history, text(part, "text")?),
                _ => data_url(text(&part["image_url"], "url")?),
            })
        }
        ("tool", Value::String(_)) => result(history, text(message, "tool_call_id")?),
        ("assistant", content) => {
            let calls = message["tool_calls"].as_array();
            require(
                calls.map_or(content.is_string(), |calls| !calls.is_empty()),
                "a reply is empty",
            )?;
            if let Some(detail) = message["reasoning_details"].get(0) {
                reasoning(history, text(detail, "text")?, text(detail, "signature")?)?;
            }
            calls.into_iter().flatten().try_for_each(|each| {
                // vLLM and llama.cpp parse old arguments to fill their templates.
                let arguments =
                    serde_json::from_str::<Value>(text(&each["function"], "arguments")?);
                require(
                    arguments.is_ok_and(|value| value.is_object()),
                    "a call's arguments must be a JSON object",
                )?;
                call(history, text(each, "id")?, text(&each["function"], "name")?)
            })
        }
        _ => Err(format!("a {role} message cannot have this content")),
    }
}
