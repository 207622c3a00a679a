//! The id of a git object.
//!
//! The stored records and the workspace engine hold ids as text, with empty text for an unborn
//! branch. They are converted where they enter or leave this crate's logic, which has
//! `Option<ObjectId>` in their place.

use std::{borrow::Borrow, ffi::OsStr, fmt};

use bstr::ByteSlice;
use outrigger_workspace::git::{RepoState, is_git_id};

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

    /// Like [`Self::trusted`], where empty text stands for no commit.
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

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The commits that a repository's state names.
pub trait CommitIds {
    /// `None` on an unborn branch.
    fn head_id(&self) -> Option<ObjectId>;

    /// The head, and the commits that an unfinished merge or the like is taking in.
    fn commit_ids(&self) -> Vec<ObjectId>;
}

impl CommitIds for RepoState {
    fn head_id(&self) -> Option<ObjectId> {
        ObjectId::unless_empty(&self.head)
    }

    fn commit_ids(&self) -> Vec<ObjectId> {
        self.commits().map(ObjectId::trusted).collect()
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
