//! Git's object ids. A repository names its objects by SHA-1 or by SHA-256.

use std::{borrow::Borrow, ffi::OsStr, fmt};

use bstr::ByteSlice;
use sha1::{Digest, Sha1};
use sha2::Sha256;

/// The hexadecimal id of a commit, tree or blob, in SHA-1 or SHA-256.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(String);

impl ObjectId {
    /// Checks text from a box or a remote.
    pub fn parse(text: &str) -> Option<Self> {
        if is_git_id(text) {
            Some(Self::trusted(text))
        } else {
            None
        }
    }

    /// An id that local git has printed, or that was checked before it was stored.
    pub fn trusted(text: impl AsRef<[u8]>) -> Self {
        Self(text.as_ref().to_str_lossy().into())
    }

    /// Like [`Self::trusted`], for a message or a record, where empty text stands for no commit.
    pub fn unless_empty(text: &str) -> Option<Self> {
        if text.is_empty() {
            None
        } else {
            Some(Self::trusted(text))
        }
    }

    /// An id as an index holds it.
    pub fn from_digest(digest: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(digest))
    }

    /// The inverse of [`Self::unless_empty`].
    pub fn text_or_empty(id: Option<&Self>) -> &str {
        id.map_or("", Self::as_str)
    }

    /// The id in lower-case hex.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A precision shortens the id, as in `{id:.12}`.
impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// Prints like a string. The token of a publish's plan is a hash of this form.
impl fmt::Debug for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, formatter)
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.0
    }
}

impl AsRef<str> for ObjectId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl AsRef<OsStr> for ObjectId {
    fn as_ref(&self) -> &OsStr {
        OsStr::new(&self.0)
    }
}

impl Borrow<str> for ObjectId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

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
