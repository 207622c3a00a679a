//! The JSON that the database holds, with conversions to and from the domain's types.
//!
//! These types *are* the stored format: renaming a field here changes it, and renaming one in the
//! domain does not. A field may be added with `#[serde(default)]`. Any other change needs a new
//! version, whose records say so in a field named `format`. A record without that field is version 1.
//!
//! - `state`: a session's state, with its `placement`, its `turn` and its model's `context`.
//! - `entry`: transcript entries and waiting messages.
//! - `frozen`: a session's prefix, its sync rules and its caller's environment.
//! - [`environment`]: the record of a box, with its `lease`.
//! - [`project`]: what is remembered of a project.
//! - `words`: the stored names of the domain's plain enums.

pub(crate) mod advice;
mod context;
mod entry;
pub mod environment;
mod frozen;
mod lease;
mod placement;
pub mod project;
mod state;
#[cfg(test)]
mod tests;
mod turn;
mod words;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

pub use self::{
    entry::{decode_entry, decode_message, encode_entry, encode_message, entry_value},
    frozen::{
        decode_caller, decode_prefix, decode_sync_rules, encode_caller, encode_prefix,
        encode_sync_rules,
    },
    state::{decode_state, encode_state},
};

/// The newest version of the format that this program reads.
const NEWEST_FORMAT: u64 = 1;
const MAX_SUMMARY_CHARS: usize = 200;

/// Why one row cannot be read. No other row is affected.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("a newer Outrigger wrote it, in format {format}; upgrade this program")]
    Newer { format: u64 },
    /// Holds the parser's message, which may quote the row.
    #[error("{0}")]
    Damaged(String),
}

impl DecodeError {
    /// The error on one short line, however much of the row it quotes.
    pub fn summary(&self) -> String {
        gateway_text::one_line(&self.to_string(), MAX_SUMMARY_CHARS)
    }
}

/// The `format` field of a version 1 record. It is never written, and refuses any other version.
#[derive(Clone, Copy, Default)]
struct FormatV1;

impl<'de> Deserialize<'de> for FormatV1 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u64::deserialize(deserializer)? {
            1 => Ok(Self),
            other => Err(serde::de::Error::custom(format!("unknown format {other}"))),
        }
    }
}

/// All that every version of every record has in common.
#[derive(Deserialize)]
struct FormatField {
    format: u64,
}

/// A field that was added to version 1 is left out while it has its default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("stored values have only string keys")
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let text = str::from_utf8(bytes).map_err(|error| DecodeError::Damaged(error.to_string()))?;

    // A newer record may fail at any field, so its version is looked for only after a failure. That
    // also keeps a good row from being parsed twice.
    serde_json::from_str(text).map_err(|error| match serde_json::from_str(text) {
        Ok(FormatField { format }) if format > NEWEST_FORMAT => DecodeError::Newer { format },
        _ => DecodeError::Damaged(error.to_string()),
    })
}
