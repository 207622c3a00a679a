//! Telling that an untracked file looks like a secret.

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
const MAX_KEY_FILE_BYTES: usize = 32 << 10;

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
