//! API keys: checked, sent in a header, and kept out of every message.

use std::{fmt, sync::Arc};

use gateway_config::{key_source, models::KeySource};
use http::{HeaderName, HeaderValue, header};

/// A local server's placeholder, such as "x", is no secret, and hiding it would garble messages.
const MIN_SECRET_BYTES: usize = 4;

/// One line of printable ASCII, which `Debug` hides. It may start with a scheme, as in `Basic …`.
#[derive(Clone, PartialEq, Eq)]
pub struct ApiKey(Arc<str>);

/// Why a key could not be read. No variant holds the command or its output, which may hold the key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its source gave nothing.
    #[error(transparent)]
    Source(#[from] key_source::Error),
    /// What was read cannot go into an HTTP header.
    #[error("the key must be one line of ASCII text, and not empty")]
    Malformed,
}

impl ApiKey {
    /// Reads the key afresh, without the space around it.
    pub async fn read(source: &KeySource) -> Result<Self, Error> {
        let key = source.read("api_key_command").await?;
        let is_printable = key
            .bytes()
            .all(|byte| byte.is_ascii_graphic() || byte == b' ');
        if key.is_empty() || !is_printable {
            return Err(Error::Malformed);
        }
        Ok(Self(key.into()))
    }

    /// The value of the header that carries the key, marked so that no library logs it.
    pub fn header_value(&self, name: &HeaderName) -> HeaderValue {
        let has_scheme = self.0.contains(' ');
        let text = if name == header::AUTHORIZATION && !has_scheme {
            format!("Bearer {}", self.0)
        } else {
            self.0.to_string()
        };

        let mut value = HeaderValue::try_from(text).expect("a key is printable ASCII");
        value.set_sensitive(true);
        value
    }

    /// The text with `[key]` wherever it quotes the key.
    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.0)
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[key]")
    }
}

/// The text with `[key]` in place of the credential's last word, which leaves out any scheme.
pub(crate) fn redact(text: &str, credential: &str) -> String {
    let secret = credential.rsplit(' ').next().unwrap_or(credential);
    if secret.len() < MIN_SECRET_BYTES {
        text.into()
    } else {
        text.replace(secret, "[key]")
    }
}
