//! Checks a worker's request against the proto before it is decoded.
//!
//! prost skips fields that it does not know, so a request that named an endpoint or an entry id would pass for an
//! honest one. It also gives two bytes of input a whole struct, so the number of fields is bounded here too.

use std::{collections::HashMap, sync::LazyLock};

use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use prost_types::{DescriptorProto, FileDescriptorSet, field_descriptor_proto::Type};

/// Fields in one request, at any depth: results for thousands of tool calls, and a few megabytes once decoded.
const MAX_FIELDS: usize = 32 << 10;

/// The `outrigger.worker.v1` package. None of its messages holds itself, so a check's depth is bounded.
pub static WORKER: LazyLock<Schema> = LazyLock::new(|| Schema::new(crate::worker::DESCRIPTORS));

pub struct Schema {
    /// By full name, with a leading dot.
    messages: HashMap<String, DescriptorProto>,
    /// Each RPC's request message, by path.
    requests: HashMap<String, String>,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Violation {
    #[error("{message} has no field {number} in this version of the protocol")]
    UnknownField { message: String, number: u32 },
    #[error("the bytes are not a valid {message}")]
    Malformed { message: String },
    #[error("the request has over {MAX_FIELDS} fields")]
    TooManyFields,
}

impl Schema {
    fn new(descriptors: &[u8]) -> Self {
        let set =
            FileDescriptorSet::decode(descriptors).expect("the build wrote these descriptors");
        let mut schema = Self {
            messages: HashMap::new(),
            requests: HashMap::new(),
        };
        for file in &set.file {
            for message in &file.message_type {
                schema.messages.insert(
                    format!(".{}.{}", file.package(), message.name()),
                    message.clone(),
                );
            }
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    schema.requests.insert(path, method.input_type().into());
                }
            }
        }
        schema
    }

    /// The path of every RPC.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.requests.keys().map(String::as_str)
    }

    /// The request message of the RPC at this path, if it is in the package.
    pub fn request(&self, path: &str) -> Option<Shape<'_>> {
        Some(Shape {
            schema: self,
            message: self.messages.get(self.requests.get(path)?)?,
        })
    }
}

/// One message type.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    schema: &'a Schema,
    message: &'a DescriptorProto,
}

impl Shape<'_> {
    /// Once this passes, so does decoding.
    pub fn check(self, bytes: &[u8]) -> Result<(), Violation> {
        self.walk(bytes, &mut 0)
    }

    fn walk(self, mut bytes: &[u8], fields: &mut usize) -> Result<(), Violation> {
        let name = || self.message.name().to_owned();
        let malformed = || Violation::Malformed { message: name() };
        while !bytes.is_empty() {
            *fields += 1;
            if *fields > MAX_FIELDS {
                return Err(Violation::TooManyFields);
            }
            let (number, wire) = decode_key(&mut bytes).map_err(|_| malformed())?;
            let field = self
                .message
                .field
                .iter()
                .find(|field| i64::from(field.number()) == i64::from(number));
            let field = field.ok_or_else(|| Violation::UnknownField {
                message: name(),
                number,
            })?;
            let value = decode_varint(&mut bytes).map_err(|_| malformed())?;
            match (field.r#type(), wire) {
                (Type::Bool | Type::Enum | Type::Uint32 | Type::Uint64, WireType::Varint) => {}
                (
                    kind @ (Type::Bytes | Type::String | Type::Message),
                    WireType::LengthDelimited,
                ) => {
                    let length = usize::try_from(value).map_err(|_| malformed())?;
                    let content = bytes.split_off(..length).ok_or_else(malformed)?;
                    if kind == Type::String {
                        str::from_utf8(content).map_err(|_| malformed())?;
                    } else if kind == Type::Message {
                        let message = self
                            .schema
                            .messages
                            .get(field.type_name())
                            .ok_or_else(malformed)?;
                        Shape { message, ..self }.walk(content, fields)?;
                    }
                }
                _ => return Err(malformed()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost_types::field_descriptor_proto::Label;

    use super::*;
    use crate::worker::{Append, InferRequest, Scope, ToolResult, append};

    fn infer() -> Shape<'static> {
        WORKER
            .request("/outrigger.worker.v1.InferenceService/Infer")
            .unwrap()
    }

    fn honest() -> Vec<u8> {
        let result = ToolResult {
            call_id: "c".into(),
            outcome: 1,
            text: "é".into(),
            ..ToolResult::default()
        };
        let request = InferRequest {
            scope: Some(Scope {
                session_id: "s".into(),
                seq: 300,
                ..Scope::default()
            }),
            appends: vec![Append {
                append: Some(append::Append::ToolResult(result)),
            }],
            ..InferRequest::default()
        };
        request.encode_to_vec()
    }

    #[test]
    fn every_field_of_the_package_is_of_a_kind_that_the_check_knows() {
        for field in WORKER.messages.values().flat_map(|message| &message.field) {
            let known = match field.r#type() {
                Type::Bool | Type::Enum | Type::Uint32 | Type::Uint64 => {
                    field.label() != Label::Repeated
                }
                Type::Message => WORKER.messages.contains_key(field.type_name()),
                kind => matches!(kind, Type::Bytes | Type::String),
            };
            assert!(known, "teach `Shape::walk` about {}", field.name());
        }
    }

    #[test]
    fn an_unknown_field_is_named_at_any_depth() {
        assert_eq!(infer().check(&honest()), Ok(()));
        let unknown = |message: &str, number| {
            Err(Violation::UnknownField {
                message: message.into(),
                number,
            })
        };
        assert_eq!(
            infer().check(&[honest(), vec![9 << 3, 1]].concat()),
            unknown("InferRequest", 9)
        );
        assert_eq!(
            infer().check(&[3 << 3 | 2, 2, 7 << 3, 1]),
            unknown("Append", 7)
        );
    }

    #[test]
    fn a_swarm_of_empty_messages_is_refused() {
        assert_eq!(
            infer().check(&[3 << 3 | 2, 0].repeat(MAX_FIELDS + 1)),
            Err(Violation::TooManyFields)
        );
    }

    #[test]
    fn whatever_passes_decodes() {
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = honest();
            let at = rng.usize(..bytes.len());
            if rng.bool() {
                bytes[at] = rng.u8(..)
            } else {
                bytes.truncate(at)
            }
            assert!(
                infer().check(&bytes).is_err() || InferRequest::decode(&bytes[..]).is_ok(),
                "seed {seed}"
            );
        }
    }
}
