//! Telling that an untracked file looks like a secret.

use bstr::ByteSlice;

use crate::path;

const NAMES: &[&str] = &[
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
const ENDINGS: &[&str] = &[
    ".env",
    ".jks",
    ".keystore",
    ".p12",
    ".pfx",
    ".ppk",
    ".aws/credentials",
    ".kube/config",
];
/// What `.env.NAME` ends in when it is only a model to fill in.
const MODELS: &[&str] = &[".dist", ".example", ".sample", ".template"];
/// Key files are small, even with a chain of certificates.
const MAX_KEY_FILE: usize = 32 << 10;

pub fn by_name(path: &[u8]) -> bool {
    let name = path::split(path).1;
    NAMES.iter().any(|secret| name == secret.as_bytes())
        || ENDINGS.iter().any(|ending| path.ends_with_str(ending))
        || name.starts_with(b".env.") && !MODELS.iter().any(|model| name.ends_with_str(model))
}

/// Whether the file is a PEM private key or a cloud's JSON key, as opposed to code or prose that mentions one.
pub fn by_content(data: &[u8]) -> bool {
    let has = |marker: &str| data.contains_str(marker);
    data.len() <= MAX_KEY_FILE
        && match data.trim_ascii_start() {
            [b'{', ..] => has("\"private_key\"") && has("PRIVATE KEY-----"),
            text => {
                (text.starts_with(b"-----BEGIN ") || text.starts_with(b"Bag Attributes"))
                    && has("PRIVATE KEY")
            }
        }
}
