//! The state of a repository, apart from its objects and its working files.

use outrigger_protocol::workspace::{Ref, RepositoryState};

use super::{GitIndex, ObjectId};
use crate::{Error, Result};

/// The files that name the commits which an unfinished cherry-pick, merge or revert is taking in.
pub const PENDING_HEADS: [&str; 3] = ["CHERRY_PICK_HEAD", "MERGE_HEAD", "REVERT_HEAD"];
/// Where side refs are kept once they have left their own repository. The commit of each stash
/// entry or other branch has a ref here, named by its id.
pub const SIDE_REFS_PREFIX: &str = "refs/outrigger/aside/";

/// A repository's head, index and refs at one moment.
#[derive(Clone, Default)]
pub struct RepoState {
    /// The commit that is checked out. `None` on a branch that has no commit yet.
    pub head: Option<ObjectId>,
    /// The commits that an unfinished operation is taking in, each with the name of its file.
    pub pending: Vec<GitRef>,
    /// What is staged.
    pub index: GitIndex,
    /// Every ref but `HEAD`. They are not sent, so this is empty in a state that was received.
    pub refs: Vec<GitRef>,
}

/// A name for a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitRef {
    /// A full name, such as `refs/heads/main` or `MERGE_HEAD`.
    pub name: String,
    /// The commit.
    pub id: ObjectId,
}

impl RepoState {
    /// The state that a message or a record describes. Fails on an id that is none.
    pub fn from_proto(state: &RepositoryState, index: GitIndex) -> Result<Self> {
        let head = if state.head.is_empty() {
            None
        } else {
            Some(parse_id(&state.head)?)
        };
        let pending = state.pending.iter().map(GitRef::from_proto);
        Ok(Self {
            head,
            pending: pending.collect::<Result<_>>()?,
            index,
            refs: Vec::new(),
        })
    }

    /// The state as it is sent, where a chunk list stands for the index.
    pub fn to_proto(&self) -> RepositoryState {
        RepositoryState {
            head: ObjectId::text_or_empty(self.head.as_ref()).into(),
            index: self.index.table().chunk_list().clone(),
            pending: self.pending.iter().map(GitRef::to_proto).collect(),
        }
    }

    /// The head, if there is one, and the pending commits.
    pub fn commits(&self) -> impl Iterator<Item = &ObjectId> {
        let pending = self.pending.iter().map(|pending| &pending.id);
        self.head.iter().chain(pending)
    }

    /// The same as a list.
    pub fn commit_ids(&self) -> Vec<ObjectId> {
        self.commits().cloned().collect()
    }
}

impl GitRef {
    /// The ref as it is sent.
    pub fn to_proto(&self) -> Ref {
        Ref {
            name: self.name.clone(),
            id: self.id.to_string(),
        }
    }

    fn from_proto(sent: &Ref) -> Result<Self> {
        Ok(Self {
            name: sent.name.clone(),
            id: parse_id(&sent.id)?,
        })
    }
}

fn parse_id(text: &str) -> Result<ObjectId> {
    ObjectId::parse(text).ok_or(Error::Malformed("the list of commits"))
}
