//! Checks a worker's request against the proto before it is decoded.
//!
//! prost skips fields that it does not know, so a request that named an endpoint or an entry id
//! would pass for an honest one. prost also turns two bytes of input into a whole struct, so the
//! number of fields is bounded here too.

use std::{collections::HashMap, sync::LazyLock};

use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::Type,
};

/// The most fields in one request, at any depth. It is enough for the results of thousands of tool
/// calls, and takes a few megabytes once decoded.
const MAX_FIELDS: usize = 32 << 10;

/// The `outrigger.worker.v1` package. None of its messages holds itself, so a check's depth is
/// bounded.
pub static WORKER: LazyLock<Schema> = LazyLock::new(|| Schema::new(crate::worker::DESCRIPTORS));

/// The messages and the RPCs of one proto package.
#[derive(Default)]
pub struct Schema {
    /// Each message by its full name, which starts with a dot.
    messages: HashMap<String, DescriptorProto>,
    /// The full name of each RPC's request message, by the RPC's path.
    requests: HashMap<String, String>,
}

/// Why a request does not fit the proto.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Violation {
    /// A message has a field that this build does not know.
    #[error("{message} has no field {number} in this version of the protocol")]
    UnknownField {
        /// The message type's short name.
        message: String,
        /// The field's number on the wire.
        number: u32,
    },
    /// A message is cut short, or has a value of the wrong type.
    #[error("the bytes are not a valid {message}")]
    Malformed {
        /// The message type's short name.
        message: String,
    },
    /// Decoding the request would take too much memory.
    #[error("the request has over {MAX_FIELDS} fields")]
    TooManyFields,
}

impl Schema {
    fn new(descriptors: &[u8]) -> Self {
        let set =
            FileDescriptorSet::decode(descriptors).expect("the build wrote these descriptors");
        let mut schema = Self::default();
        for file in &set.file {
            schema.add_file(file);
        }
        schema
    }

    fn add_file(&mut self, file: &FileDescriptorProto) {
        let package = file.package();
        for message in &file.message_type {
            let full_name = format!(".{package}.{}", message.name());
            self.messages.insert(full_name, message.clone());
        }
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{package}.{}/{}", service.name(), method.name());
                self.requests.insert(path, method.input_type().into());
            }
        }
    }

    /// The path of every RPC.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.requests.keys().map(String::as_str)
    }

    /// The request message of the RPC at this path, if it is in the package.
    pub fn request(&self, path: &str) -> Option<MessageShape<'_>> {
        self.message(self.requests.get(path)?)
    }

    fn message(&self, full_name: &str) -> Option<MessageShape<'_>> {
        Some(MessageShape {
            schema: self,
            message: self.messages.get(full_name)?,
        })
    }
}

/// One message type of a [`Schema`], against which encoded bytes can be checked.
#[derive(Clone, Copy)]
pub struct MessageShape<'a> {
    schema: &'a Schema,
    message: &'a DescriptorProto,
}

impl<'a> MessageShape<'a> {
    /// Checks one encoded message. Whatever passes can be decoded.
    pub fn check(self, bytes: &[u8]) -> Result<(), Violation> {
        self.check_fields(bytes, &mut 0)
    }

    /// `fields_seen` counts over the whole request.
    fn check_fields(self, mut bytes: &[u8], fields_seen: &mut usize) -> Result<(), Violation> {
        while !bytes.is_empty() {
            *fields_seen += 1;
            if *fields_seen > MAX_FIELDS {
                return Err(Violation::TooManyFields);
            }

            let (number, wire_type) = decode_key(&mut bytes).map_err(|_| self.malformed())?;
            let field = self.field(number)?;
            // This is the field's value, or the length of its content.
            let varint = decode_varint(&mut bytes).map_err(|_| self.malformed())?;
            match (field.r#type(), wire_type) {
                (Type::Bool | Type::Enum | Type::Uint32 | Type::Uint64, WireType::Varint) => {}
                (Type::Bytes | Type::String | Type::Message, WireType::LengthDelimited) => {
                    let length = usize::try_from(varint).map_err(|_| self.malformed())?;
                    let content = bytes.split_off(..length).ok_or_else(|| self.malformed())?;
                    self.check_content(field, content, fields_seen)?;
                }
                _ => return Err(self.malformed()),
            }
        }
        Ok(())
    }

    /// Checks the content of a field that has a length.
    fn check_content(
        self,
        field: &FieldDescriptorProto,
        content: &[u8],
        fields_seen: &mut usize,
    ) -> Result<(), Violation> {
        match field.r#type() {
            Type::String if str::from_utf8(content).is_err() => Err(self.malformed()),
            Type::Message => match self.schema.message(field.type_name()) {
                Some(inner) => inner.check_fields(content, fields_seen),
                None => Err(self.malformed()),
            },
            _ => Ok(()),
        }
    }

    fn field(self, number: u32) -> Result<&'a FieldDescriptorProto, Violation> {
        let mut fields = self.message.field.iter();
        let found = fields.find(|field| i64::from(field.number()) == i64::from(number));
        found.ok_or_else(|| Violation::UnknownField {
            message: self.message.name().into(),
            number,
        })
    }

    fn malformed(self) -> Violation {
        Violation::Malformed {
            message: self.message.name().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost_types::field_descriptor_proto::Label;

    use super::*;
    use crate::worker::{Append, InferRequest, Scope, ToolResult, append};

    fn infer() -> MessageShape<'static> {
        WORKER
            .request("/outrigger.worker.v1.InferenceService/Infer")
            .unwrap()
    }

    fn unknown(message: &str, number: u32) -> Result<(), Violation> {
        Err(Violation::UnknownField {
            message: message.into(),
            number,
        })
    }

    /// The key of a field, as it is on the wire.
    fn key(number: u8, wire_type: WireType) -> u8 {
        number << 3 | wire_type as u8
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
    fn every_field_of_a_request_is_of_a_kind_that_the_check_knows() {
        // Only requests are checked, with the messages that they hold.
        let mut names: Vec<&str> = WORKER.requests.values().map(String::as_str).collect();
        let mut fields = Vec::new();
        while let Some(name) = names.pop() {
            let inner = WORKER.messages.get(name).into_iter();
            let inner = inner.flat_map(|message| &message.field);
            names.extend(inner.clone().map(|field| field.type_name()));
            fields.extend(inner);
        }
        assert!(fields.iter().any(|field| field.name() == "media_type"));

        for field in fields {
            let is_known = match field.r#type() {
                Type::Bool | Type::Enum | Type::Uint32 | Type::Uint64 => {
                    field.label() != Label::Repeated
                }
                Type::Message => WORKER.messages.contains_key(field.type_name()),
                kind => matches!(kind, Type::Bytes | Type::String),
            };
            assert!(is_known, "teach `check_fields` about {}", field.name());
        }
    }

    #[test]
    fn an_unknown_field_is_named_at_any_depth() {
        assert_eq!(infer().check(&honest()), Ok(()));
        assert_eq!(
            infer().check(&[honest(), vec![key(9, WireType::Varint), 1]].concat()),
            unknown("InferRequest", 9)
        );
        assert_eq!(
            infer().check(&[
                key(3, WireType::LengthDelimited),
                2,
                key(7, WireType::Varint),
                1
            ]),
            unknown("Append", 7)
        );
    }

    #[test]
    fn a_swarm_of_empty_messages_is_refused() {
        assert_eq!(
            infer().check(&[key(3, WireType::LengthDelimited), 0].repeat(MAX_FIELDS + 1)),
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
