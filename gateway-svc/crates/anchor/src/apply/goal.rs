//! What an apply or an undo merges into the user's folder.

use std::path::Path;

use outrigger_protocol::control::ApplyRequest;
use outrigger_workspace::{Manifest, chunk::ChunksInFiles};

use super::{
    ancestor::{Ancestor, AncestorFinder},
    journal::{FolderWrite, MAX_UNDO},
};
use crate::{
    Error, Result,
    git::{ObjectId, Repos},
    job::AnchorJob,
    project::UserCheckout,
    review::SessionWork,
    store::{AnchorStore, record::ApplyRecord},
};

/// Two of the three sides of the merge. The third is the user's folder.
pub struct MergeGoal {
    pub ancestor: Manifest,
    /// The content of the ancestor that only git has.
    pub ancestor_blobs: ChunksInFiles,
    pub theirs: Manifest,
    /// Names `theirs` in conflict markers.
    pub label: String,
    /// The id of the checkpoint that is applied or undone, or 0.
    pub checkpoint: u64,
    pub purpose: MergePurpose,
}

pub enum MergePurpose {
    Apply {
        /// The newest of the session's commits that the user has merged, if any.
        merged_commit: Option<ObjectId>,
    },
    Undo(ApplyRecord),
    /// Takes back only what an interrupted run has written.
    RollBack,
}

impl MergeGoal {
    /// Content that only git has is copied into `scratch`.
    pub fn for_apply(
        store: &AnchorStore,
        repos: &Repos,
        checkout: &UserCheckout,
        request: &ApplyRequest,
        scratch: &Path,
        job: &AnchorJob,
    ) -> Result<Self> {
        let work = SessionWork::of_checkpoint(store, repos, request.checkpoint, job)?;
        let mut ancestor = if request.from_start {
            Ancestor::at_start(store)
        } else {
            Ancestor::at_last_apply(store)?
        };

        let mut merged_commit = None;
        if let Some(top) = repos.top() {
            let finder = AncestorFinder {
                store,
                top,
                work: &work,
            };
            merged_commit = finder.merged_by_user(checkout);
            if let Some(commit) = &merged_commit {
                finder.advance(&mut ancestor, commit, scratch)?;
            }
        }

        Ok(Self {
            ancestor: ancestor.manifest,
            ancestor_blobs: ancestor.blobs,
            theirs: work.version.manifest,
            label: format!("session {}", store.spec.name),
            checkpoint: work.checkpoint,
            purpose: MergePurpose::Apply { merged_commit },
        })
    }

    /// An undo merges the last apply's write in reverse.
    pub fn for_undo(store: &AnchorStore, request: &ApplyRequest) -> Result<Self> {
        if request.from_start || request.checkpoint != 0 {
            return Err(Error::CannotUndo(
                "an undo takes no checkpoint, and does not merge from the start".into(),
            ));
        }
        let roll_back = Self {
            ancestor: Manifest::default(),
            ancestor_blobs: ChunksInFiles::default(),
            theirs: Manifest::default(),
            label: "before the apply".into(),
            checkpoint: 0,
            purpose: MergePurpose::RollBack,
        };

        let state = store.state();
        let latest = state.applies.last();
        let is_already_undone = request.apply_id > latest.map_or(0, |apply| apply.id);
        if is_already_undone || state.has_unfinished_apply() {
            return Ok(roll_back);
        }
        let Some(latest) = latest else {
            return Err(Error::CannotUndo(format!(
                "no apply of this session is left to undo; only the last {MAX_UNDO} are kept"
            )));
        };
        if request.apply_id != 0 && request.apply_id != latest.id {
            return Err(Error::CannotUndo(
                "the session has been applied again since; ask again".into(),
            ));
        }

        let write = FolderWrite::load(store, &latest.write)?;
        Ok(Self {
            ancestor: write.after,
            theirs: write.before,
            checkpoint: latest.checkpoint,
            purpose: MergePurpose::Undo(latest.clone()),
            ..roll_back
        })
    }
}
