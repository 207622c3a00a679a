//! Recognises reasoning and tool calls that a server has left in a reply's text.
//!
//! A model writes both in the markup of its chat template, and its server is meant to parse them
//! out. When the server does not, the text looks like an answer although nothing was done.

use gateway_domain::entry::ToolSpec;
use serde_json::{Map, Value};

/// Tags in which chat templates have models write a call, and which mean nothing else.
const CALL_TAGS: [&str; 5] = [
    "tool_call",
    "tool_calls",
    "tool_use",
    "function_call",
    "function_calls",
];
/// Tags that ordinary XML uses too. They mark a call only when they name one of the tools.
const GENERIC_TAGS: [&str; 2] = ["function", "invoke"];
/// How the templates that use no tag start a call.
const CALL_TOKENS: [&str; 5] = [
    "[TOOL_CALLS]",
    "<|tool_call",
    "<|python_tag|>",
    "<｜tool▁call",
    "<｜DSML｜",
];

/// Whether the text is one `<think>` element and nothing else.
pub fn is_only_reasoning(text: &str) -> bool {
    after_reasoning(text).is_some_and(|answer| answer.trim().is_empty())
}

/// Whether the text holds a call of one of `tools`. A call that is quoted as code does not count.
pub fn holds_call(text: &str, tools: &[ToolSpec]) -> bool {
    let answer = after_reasoning(text).unwrap_or(text);
    has_line_that_starts_call(text, tools)
        || ends_with_call(text, tools)
        || is_json_call(answer, tools)
}

/// What follows the `<think>` element that the text opens with, if it opens with one.
fn after_reasoning(text: &str) -> Option<&str> {
    let inside = text.trim_start().strip_prefix("<think>")?;
    let (_reasoning, answer) = inside.split_once("</think>")?;
    Some(answer)
}

fn has_line_that_starts_call(text: &str, tools: &[ToolSpec]) -> bool {
    let mut is_in_fence = false;
    for line in text.lines() {
        let content = line.trim_start();
        if content.starts_with("```") || content.starts_with("~~~") {
            is_in_fence = !is_in_fence;
        } else if !is_in_fence && !is_indented_code(line) && starts_call(content, tools) {
            return true;
        }
    }
    false
}

fn starts_call(line: &str, tools: &[ToolSpec]) -> bool {
    match line.strip_prefix('<') {
        Some(tag) if opens_call(tag, tools) => true,
        _ => CALL_TOKENS.iter().any(|token| line.starts_with(token)),
    }
}

/// Whether the text ends with a call's closing tag. This finds a call that starts in mid-line.
fn ends_with_call(text: &str, tools: &[ToolSpec]) -> bool {
    let last_line = text.trim_end().lines().next_back().unwrap_or_default();
    if is_indented_code(last_line) {
        return false;
    }
    let closing_tag = last_line
        .strip_suffix('>')
        .and_then(|rest| rest.rsplit_once("</"));
    let Some((_, name)) = closing_tag else {
        return false;
    };

    if GENERIC_TAGS.contains(&without_namespace(name)) {
        return text.split('<').skip(1).any(|tag| opens_call(tag, tools));
    }
    CALL_TAGS.contains(&without_namespace(name)) || is_tool(name, tools)
}

/// Whether `tag`, the text after a `<`, is the opening tag of a call.
fn opens_call(tag: &str, tools: &[ToolSpec]) -> bool {
    let (name, rest) = tag.split_once(['>', '=', ' ']).unwrap_or((tag, ""));
    let name = without_namespace(name);
    if !GENERIC_TAGS.contains(&name) {
        return CALL_TAGS.contains(&name);
    }

    // The tool comes first, as in `<function=exec>` and `<invoke name="exec">`.
    let mut words = rest.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let first_word = words.find(|word| !word.is_empty() && *word != "name");
    first_word.is_some_and(|word| is_tool(word, tools))
}

/// Whether the whole text is an object such as `{"name": "exec", "arguments": {}}`.
fn is_json_call(text: &str, tools: &[ToolSpec]) -> bool {
    let Ok(fields) = serde_json::from_str::<Map<String, Value>>(text) else {
        return false;
    };
    let name = fields.get("name").and_then(Value::as_str);
    // Llama's templates say `parameters`.
    let has_arguments = fields.contains_key("arguments") || fields.contains_key("parameters");
    has_arguments && name.is_some_and(|name| is_tool(name, tools))
}

fn is_indented_code(line: &str) -> bool {
    line.starts_with("    ") || line.starts_with('\t')
}

/// Some makers put a namespace before a tag's name, as in `<maker:tool_call>`.
fn without_namespace(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, local)| local)
}

fn is_tool(name: &str, tools: &[ToolSpec]) -> bool {
    tools.iter().any(|tool| tool.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds_call_of_exec(text: &str) -> bool {
        let exec = ToolSpec {
            name: "exec".into(),
            description: String::new(),
            schema: Value::Null,
            on_gateway: false,
        };
        holds_call(text, &[exec])
    }

    #[test]
    fn a_call_in_the_text_is_told_from_talk_about_one() {
        let calls = [
            "<tool_call>\n{\"name\": \"exec\"}\n</tool_call>\nDone.",
            "Looking. <tool_call>{\"name\": \"exec\"}</tool_call>\n",
            "Looking.\n  <function=exec>",
            "Looking. <function=exec>{}</function>",
            "<invoke name=\"exec\">",
            "<maker:tool_call>\n<invoke name=\"exec\">",
            "[TOOL_CALLS]exec[ARGS]{}",
            "<exec><command>ls</command></exec>",
            r#"{"name":"exec","arguments":{"command":"ls"}}"#,
            "<think>hm</think>\n{\"name\": \"exec\", \"parameters\": {}}\n",
        ];
        for text in calls {
            assert!(holds_call_of_exec(text), "{text}");
        }

        let talk = [
            "The parser now takes <tool_call> tags.",
            "It ends with `</tool_call>`",
            "Like this:\n```xml\n<tool_call>\n</tool_call>\n```",
            "Like this:\n\n    <tool_call>\n    </tool_call>",
            "<details>More</details>",
            "The config now reads:\n\n    <function name=\"f\"/>\n\nAll tests pass.",
            "<function name=\"f\" mode=\"exec\">\n</function>",
            r#"{"name":"f","arguments":{}}"#,
            r#"{"name":"exec","version":"1.0"}"#,
        ];
        for text in talk {
            assert!(!holds_call_of_exec(text), "{text}");
        }
    }

    #[test]
    fn a_think_element_is_no_answer_unless_text_follows_it() {
        assert!(is_only_reasoning("\n<think>hm</think>\n"));
        assert!(!is_only_reasoning("<think>hm</think>Done."));
        assert!(!is_only_reasoning("It strips <think></think>"));
    }
}
