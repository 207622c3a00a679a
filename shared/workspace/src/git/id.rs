//! Git's object ids. A repository names its objects by SHA-1 or by SHA-256.

use sha1::{Digest, Sha1};
use sha2::Sha256;

/// Whether text is an object id, which makes it safe as an argument and as part of a ref.
pub fn is_git_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id, as raw bytes, that git gives a file with this content.
pub fn blob_id(data: &[u8], uses_sha256: bool) -> Vec<u8> {
    let header = format!("blob {}\0", data.len());
    digest(&[header.as_bytes(), data], uses_sha256)
}

/// The hash of the parts, joined.
pub(super) fn digest(parts: &[&[u8]], uses_sha256: bool) -> Vec<u8> {
    if uses_sha256 {
        digest_with::<Sha256>(parts)
    } else {
        digest_with::<Sha1>(parts)
    }
}

/// The ids with a newline after each, as git reads them from a file or from its input.
pub(super) fn id_lines(ids: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    let mut lines = Vec::new();
    for id in ids {
        lines.extend_from_slice(id.as_ref().as_bytes());
        lines.push(b'\n');
    }
    lines
}

fn digest_with<D: Digest>(parts: &[&[u8]]) -> Vec<u8> {
    let mut hasher = D::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().to_vec()
}
