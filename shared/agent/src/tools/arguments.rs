//! Parses a call's arguments. Slips that models habitually make, and that have only one meaning, are
//! put right first.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    answer::{ToolError, quote},
    entry::AgentTool,
    spec::ParameterKind,
};

/// Other agents' tools take a caption for the user under this name. It changes nothing that runs.
const CAPTION: &str = "description";

/// Parses the arguments of a call of `tool`. Empty text counts as an empty object.
pub fn parse<T: DeserializeOwned>(tool: &AgentTool, text: &str) -> Result<T, ToolError> {
    let mut arguments = parse_object(text)?;
    if tool.parameter(CAPTION).is_none() {
        arguments.remove(CAPTION);
    }
    for (name, value) in &mut arguments {
        let parameter = tool.parameter(name);
        if let Some(meant) = parameter.and_then(|parameter| convert(value, &parameter.kind)) {
            *value = meant;
        }
    }

    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        let path = error.path().to_string();
        let cause = error.inner().to_string();
        // The messages for a missing and an unknown field name it already.
        if path == "." || cause.starts_with("unknown field") {
            wrong_arguments(&cause)
        } else {
            wrong_arguments(&format!("in `{path}`, {cause}"))
        }
    })
}

fn parse_object(text: &str) -> Result<Map<String, Value>, ToolError> {
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    let parsed = serde_json::from_str(text).map_err(|error| wrong_arguments(&error.to_string()));
    let value = match parsed? {
        Value::String(encoded_twice) => serde_json::from_str(&encoded_twice).unwrap_or_default(),
        value => value,
    };
    match value {
        Value::Object(arguments) => Ok(arguments),
        _ => Err(wrong_arguments("they must be a JSON object")),
    }
}

/// The value that was meant, if `value` is of another type than its parameter.
fn convert(value: &Value, kind: &ParameterKind) -> Option<Value> {
    match (kind, value) {
        (ParameterKind::Integer, Value::String(text)) => whole_number(text.trim().parse().ok()?),
        (ParameterKind::Integer, Value::Number(number)) if number.is_f64() => {
            whole_number(number.as_f64()?)
        }
        (ParameterKind::Boolean, Value::String(text)) => {
            text.to_lowercase().parse().ok().map(Value::Bool)
        }
        (ParameterKind::Objects(_), Value::String(text)) => serde_json::from_str(text).ok(),
        _ => None,
    }
}

fn whole_number(number: f64) -> Option<Value> {
    let is_whole = number >= 0.0 && number.fract() == 0.0;
    is_whole.then(|| Value::from(number as u64))
}

fn wrong_arguments(cause: &str) -> ToolError {
    ToolError::new(format!(
        "Nothing was done, because the arguments are wrong: {}.",
        quote(cause)
    ))
}
