//! Telling that an untracked file looks like a secret, and finding the values of known secrets.

use std::io::{self, Read};

use bstr::ByteSlice;

use crate::path;

/// Whole file names that usually hold secrets.
const SECRET_NAMES: &[&str] = &[
    ".env",
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
];
/// Ends of paths that usually hold secrets.
const SECRET_ENDINGS: &[&str] = &[
    ".env",
    ".jks",
    ".keystore",
    ".p12",
    ".pfx",
    ".ppk",
    ".aws/credentials",
    ".kube/config",
];
/// What `.env.NAME` ends in when it is only a template to fill in.
const TEMPLATE_ENDINGS: &[&str] = &[".dist", ".example", ".sample", ".template"];
/// Key files are small, even with a chain of certificates.
pub const MAX_KEY_FILE_BYTES: usize = 32 << 10;

/// How much is read for each round of a search.
const SEARCH_BYTES: u64 = 256 << 10;

/// Looks for the values of named secrets.
#[derive(Default)]
pub struct SecretSearch {
    /// Each name with its value, which is not empty.
    secrets: Vec<(String, String)>,
}

impl SecretSearch {
    /// Takes each secret's name and value.
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>) -> Self {
        let secrets = secrets.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            secrets: secrets.collect(),
        }
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// The name of a secret whose value is in the stream, if there is one.
    pub fn find_in(&self, mut stream: impl Read) -> io::Result<Option<&str>> {
        let longest = self
            .secrets
            .iter()
            .map(|(_, value)| value.len())
            .max()
            .unwrap_or(0);
        let mut window = Vec::new();
        while stream
            .by_ref()
            .take(SEARCH_BYTES)
            .read_to_end(&mut window)?
            > 0
        {
            let found = self
                .secrets
                .iter()
                .find(|(_, value)| window.contains_str(value));
            if let Some((name, _)) = found {
                return Ok(Some(name));
            }
            // The end stays, so that a value which lies across two rounds is found.
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(None)
    }
}

/// Whether a file at this path usually holds secrets.
pub fn has_secret_name(path: &[u8]) -> bool {
    let name = path::file_name(path);
    SECRET_NAMES.iter().any(|secret| name == secret.as_bytes())
        || ends_with_any(path, SECRET_ENDINGS)
        || (name.starts_with(b".env.") && !ends_with_any(name, TEMPLATE_ENDINGS))
}

/// Whether a file is a PEM private key or a cloud's JSON key. Code or prose that only mentions a
/// key does not count.
pub fn has_secret_content(data: &[u8]) -> bool {
    if data.len() > MAX_KEY_FILE_BYTES {
        return false;
    }
    let text = data.trim_ascii_start();
    if text.starts_with(b"{") {
        return text.contains_str("\"private_key\"") && text.contains_str("PRIVATE KEY-----");
    }
    // OpenSSL writes "Bag Attributes" ahead of a key that it takes out of a PKCS #12 file.
    let is_pem = text.starts_with(b"-----BEGIN ") || text.starts_with(b"Bag Attributes");
    is_pem && text.contains_str("PRIVATE KEY")
}

fn ends_with_any(text: &[u8], endings: &[&str]) -> bool {
    endings.iter().any(|ending| text.ends_with_str(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_wherever_a_round_of_the_search_ends() {
        let search = SecretSearch::new([("TOKEN".into(), "0123456789".into())]);
        for before_end in 0..=10 {
            let mut data = vec![b'x'; SEARCH_BYTES as usize - before_end];
            data.extend(b"0123456789");
            assert_eq!(search.find_in(&data[..]).unwrap(), Some("TOKEN"));
            data.pop();
            assert_eq!(search.find_in(&data[..]).unwrap(), None);
        }
    }
}
