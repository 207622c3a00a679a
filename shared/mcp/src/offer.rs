//! A server's tools, in a form that every model provider takes. One that a provider refused would
//! fail every request of the session.

use outrigger_protocol::worker::McpTool;
use serde_json::{Map, Value, json};

use crate::error::clip;

const NAME_START: &str = "mcp__";
/// Stands between the server's name, which cannot hold it, and the tool's.
const SEPARATOR: &str = "__";
/// The providers' limit on a tool's name.
const MAX_NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 6;
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 4096;
pub(crate) const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_SCHEMA_DEPTH: usize = 32;
/// Providers refuse these at the top of a schema.
const REFUSED_KEYWORDS: [&str; 6] = ["$schema", "oneOf", "anyOf", "allOf", "enum", "not"];

/// A server's tool, as a model is told of it.
pub struct OfferedTool {
    /// `mcp__SERVER__TOOL`.
    pub name: String,
    /// The server's own words.
    pub description: String,
    /// The JSON Schema of the arguments, which describes an object.
    pub schema: Value,
}

/// The server of the tool that a model calls by this name. `None` if that is no MCP tool.
pub fn server_of(offered_name: &str) -> Option<&str> {
    let (server, _tool) = offered_name
        .strip_prefix(NAME_START)?
        .split_once(SEPARATOR)?;
    Some(server)
}

/// What a model calls a server's tool. A name that has to be changed ends with a hash of the
/// original, so that two do not become one.
pub fn offered_name(server: &str, tool: &str) -> String {
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    let mut name = format!(
        "{NAME_START}{server}{SEPARATOR}{}",
        tool.replace(is_odd, "_")
    );
    if tool.contains(is_odd) || name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES - HASH_DIGITS - 1);
        name.push('_');
        name.push_str(&blake3::hash(tool.as_bytes()).to_hex()[..HASH_DIGITS]);
    }
    name
}

/// `None` if the tool's schema is not a JSON object of a usable size.
pub fn offered_tool(server: &str, tool: &McpTool) -> Option<OfferedTool> {
    if tool.schema.len() > MAX_SCHEMA_BYTES {
        return None;
    }
    let mut schema: Map<String, Value> = serde_json::from_str(&tool.schema).ok()?;
    let mut properties = take_properties(&mut schema);
    for keyword in REFUSED_KEYWORDS {
        // The properties of the alternatives become optional ones. The server checks the rest.
        if let Some(Value::Array(mut alternatives)) = schema.shift_remove(keyword) {
            let alternatives = alternatives.iter_mut().filter_map(Value::as_object_mut);
            properties.extend(alternatives.flat_map(take_properties));
        }
    }
    schema.insert("type".into(), json!("object"));
    schema.insert("properties".into(), properties.into());
    schema.retain(|keyword, value| keyword != "required" || value.is_array());

    let schema = Value::Object(schema);
    (depth(&schema) <= MAX_SCHEMA_DEPTH).then(|| OfferedTool {
        name: offered_name(server, &tool.name),
        description: clip(&tool.description, MAX_DESCRIPTION_BYTES),
        schema,
    })
}

fn take_properties(schema: &mut Map<String, Value>) -> Map<String, Value> {
    match schema.get_mut("properties").map(Value::take) {
        Some(Value::Object(properties)) => properties,
        _ => Map::new(),
    }
}

fn depth(value: &Value) -> usize {
    let deepest_part = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    1 + deepest_part.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_and_long_names_stay_apart_and_lead_back_to_their_server() {
        let long = "x".repeat(100);
        let tools = ["a.b", "a/b", "a_b", "é", "__", &long, &long[1..]];
        let names = tools.map(|tool| offered_name("my-server", tool));
        for (index, name) in names.iter().enumerate() {
            assert!(name.is_ascii() && name.len() <= MAX_NAME_BYTES && !name.contains(['.', '/']));
            assert!(!names[..index].contains(name));
            assert_eq!(server_of(name), Some("my-server"));
        }
    }

    #[test]
    fn a_schema_becomes_one_of_a_plain_object_or_is_left_out() {
        let offer = |schema: String| {
            let tool = McpTool {
                schema,
                ..McpTool::default()
            };
            offered_tool("s", &tool).map(|offered| offered.schema)
        };
        let alternatives =
            json!({"$schema": "x", "required": null, "anyOf": [{"properties": {"a": {}}}]});
        let plain = json!({"type": "object", "properties": {"a": {}}});
        assert_eq!(offer(alternatives.to_string()), Some(plain));
        assert_eq!(offer("[]".into()), None);
        assert_eq!(
            offer(format!("{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40))),
            None
        );
    }
}
