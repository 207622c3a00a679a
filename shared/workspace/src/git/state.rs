//! The state of a repository, apart from its objects and its working files.

use outrigger_protocol::workspace::{Ref, RepositoryState};

use super::GitIndex;

/// The files that name the commits which an unfinished cherry-pick, merge or revert is taking in.
pub const PENDING_HEADS: [&str; 3] = ["CHERRY_PICK_HEAD", "MERGE_HEAD", "REVERT_HEAD"];
/// Where side refs are kept once they have left their own repository. The commit of each stash
/// entry or other branch has a ref here, named by its id.
pub const SIDE_REFS_PREFIX: &str = "refs/outrigger/aside/";

/// A repository's head, index and refs at one moment.
#[derive(Clone, Default)]
pub struct RepoState {
    /// The id of the commit that is checked out. Empty on a branch that has no commit yet.
    pub head: String,
    /// The commits that an unfinished operation is taking in, each with the name of its file.
    pub pending: Vec<Ref>,
    /// What is staged.
    pub index: GitIndex,
    /// Every ref but `HEAD`. They are not sent, so this is empty in a state that was received.
    pub refs: Vec<Ref>,
}

impl RepoState {
    /// The state as it is sent, where a chunk list stands for the index.
    pub fn to_proto(&self) -> RepositoryState {
        RepositoryState {
            head: self.head.clone(),
            index: self.index.table().chunk_list().clone(),
            pending: self.pending.clone(),
        }
    }

    /// The ids of the head, if there is one, and of the pending commits.
    pub fn commits(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.head)
            .filter(|head| !head.is_empty())
            .chain(self.pending.iter().map(|pending| &pending.id))
    }
}
