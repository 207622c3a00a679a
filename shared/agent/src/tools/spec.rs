//! What the model is told of a tool. The schemas use only the keywords that every provider takes.

use serde_json::{Map, Value, json};

/// A tool as it is offered to the model.
#[derive(Clone, Debug)]
pub struct AgentToolSpec {
    /// What the model writes to call the tool.
    pub name: &'static str,
    /// What the tool does, and when to use it.
    pub description: &'static str,
    /// The JSON Schema of a call's arguments.
    pub schema: Value,
}

/// The file that a tool works on.
pub const PATH: ToolParameter = ToolParameter::string("path", "Relative to the working directory.");

/// One argument of a tool.
pub struct ToolParameter {
    pub name: &'static str,
    pub kind: ParameterKind,
    description: &'static str,
}

pub enum ParameterKind {
    String,
    Integer,
    Boolean,
    /// A string with one of these values.
    OneOf(&'static [&'static str]),
    /// An array of objects, each with all of these properties.
    Objects(&'static [ToolParameter]),
}

impl ToolParameter {
    pub const fn string(name: &'static str, description: &'static str) -> Self {
        Self::new(name, ParameterKind::String, description)
    }

    pub const fn integer(name: &'static str, description: &'static str) -> Self {
        Self::new(name, ParameterKind::Integer, description)
    }

    pub const fn boolean(name: &'static str, description: &'static str) -> Self {
        Self::new(name, ParameterKind::Boolean, description)
    }

    pub const fn one_of(
        name: &'static str,
        values: &'static [&'static str],
        description: &'static str,
    ) -> Self {
        Self::new(name, ParameterKind::OneOf(values), description)
    }

    pub const fn objects(
        name: &'static str,
        properties: &'static [Self],
        description: &'static str,
    ) -> Self {
        Self::new(name, ParameterKind::Objects(properties), description)
    }

    const fn new(name: &'static str, kind: ParameterKind, description: &'static str) -> Self {
        Self {
            name,
            kind,
            description,
        }
    }

    fn schema(&self) -> Value {
        let json_type = match self.kind {
            ParameterKind::String | ParameterKind::OneOf(_) => "string",
            ParameterKind::Integer => "integer",
            ParameterKind::Boolean => "boolean",
            ParameterKind::Objects(_) => "array",
        };
        let mut schema = json!({"type": json_type, "description": self.description});
        match self.kind {
            ParameterKind::OneOf(values) => schema["enum"] = json!(values),
            ParameterKind::Objects(properties) => schema["items"] = object_schema(properties, &[]),
            ParameterKind::String | ParameterKind::Integer | ParameterKind::Boolean => {}
        }
        schema
    }
}

/// The schema of an object with these properties, the required ones first.
pub fn object_schema(required: &[ToolParameter], optional: &[ToolParameter]) -> Value {
    let properties: Map<String, Value> = required
        .iter()
        .chain(optional)
        .map(|parameter| (parameter.name.into(), parameter.schema()))
        .collect();
    let required_names: Vec<_> = required.iter().map(|parameter| parameter.name).collect();
    json!({"type": "object", "properties": properties, "required": required_names})
}
