//! Lenient reads of a provider's JSON. Servers send null, or nothing, where others send `""` or
//! `[]`.

use std::io;

use serde_json::{Map, Value};

/// The value as a string, or `""` if it is anything else.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array, or none if the value is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Overwrites a count if the value is one. Providers send running totals, and null for "unchanged".
pub fn update_count(count: &mut u64, value: &Value) {
    if let Some(total) = value.as_u64() {
        *count = total;
    }
}

/// Adds text to a string field of an object, creating the field if need be.
pub fn append_to_field(object: &mut Map<String, Value>, field: &str, more: &str) {
    if let Some(Value::String(text)) = object.get_mut(field) {
        text.push_str(more);
    } else {
        object.insert(field.into(), more.into());
    }
}

/// The size of a value as JSON, found without making a copy of it.
pub fn encoded_len(value: &Value) -> usize {
    let mut counter = ByteCounter { bytes: 0 };
    serde_json::to_writer(&mut counter, value).expect("counting cannot fail");
    counter.bytes
}

struct ByteCounter {
    bytes: usize,
}

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
