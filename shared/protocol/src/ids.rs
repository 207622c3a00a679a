//! Typed ids. Each is random lower-case hex, so it is safe in a path, a ref, a label and a shell
//! word.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An id has 64 bits. That is short enough for a socket path, and far from a collision within one
/// Gateway.
const ID_BYTES: usize = 8;

/// The text is not an id.
#[derive(Debug, thiserror::Error)]
#[error("an id is {} lower-case hex digits", ID_BYTES * 2)]
pub struct BadId;

/// Bytes from the operating system's generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// Declares an id type, which is stored and shown as 16 hex digits.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(u64);

        impl $name {
            /// Makes a new id.
            pub fn random() -> Self {
                Self(u64::from_le_bytes(random_bytes::<ID_BYTES>()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                parse(text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadId;

            fn try_from(text: String) -> Result<Self, BadId> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> String {
                id.to_string()
            }
        }
    };
}

id! {
    /// Names a Gateway's home. Leases carry it, so that a sweep leaves other Gateways' leases
    /// alone.
    GatewayId
}
id! {
    /// Names a session for life, wherever it runs.
    SessionId
}
id! {
    /// Names an environment: the record of one box, from the request for it until its teardown.
    EnvironmentId
}
id! {
    /// Names a run, which is one try at a turn.
    RunId
}

/// Takes only the form that `Display` writes, so that each id has one spelling.
fn parse(text: &str) -> Result<u64, BadId> {
    let is_lower_hex = text
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if text.len() != ID_BYTES * 2 || !is_lower_hex {
        return Err(BadId);
    }
    u64::from_str_radix(text, 16).map_err(|_| BadId)
}
