//! What SQLite holds for an anchor, as protobuf messages. Their tags and types are a released
//! format: fields may be added, and never changed.
//!
//! A field that is said to be a manifest holds only the list of that manifest's chunks, which are
//! in the content file. A git id is hexadecimal text here, and is empty where there is none.

use std::collections::BTreeMap;

use bytes::Bytes;
use gateway_domain::advice::{Problem, Remedy};
use outrigger_protocol::{
    control,
    workspace::{RepositoryState, Rules, Seed},
};
use prost::Message;

use crate::git::ObjectId;

/// What is fixed when an anchor is created. It is the `setup` column of `workspaces`.
#[derive(Clone, Message)]
pub struct AnchorSpec {
    /// The session's name, for messages.
    #[prost(string, tag = 1)]
    pub name: String,
    /// The absolute path that the user's project had at the start.
    #[prost(bytes = "bytes", tag = 2)]
    pub project_root: Bytes,
    /// The folder in which the agent works, relative to the root.
    #[prost(bytes = "bytes", tag = 3)]
    pub working_directory: Bytes,
    /// Which files travel, the limits on them, and where the repositories are.
    #[prost(message, required, tag = 4)]
    pub rules: Rules,
    /// How many commits of history were copied.
    #[prost(uint32, tag = 5)]
    pub history_depth: u32,
    /// One for each of the rules' repositories, in their order. A plain folder has none.
    #[prost(message, repeated, tag = 6)]
    pub origins: Vec<RepoOrigin>,
    /// The version that the session started from.
    #[prost(message, required, tag = 7)]
    pub base: VersionRecord,
    /// The id of the folder at `project_root`. The first release noted none.
    #[prost(message, optional, tag = 20)]
    pub project_id: Option<FolderId>,
    /// Set for a child session, whose starting history holds commits that are not the user's.
    #[prost(message, optional, tag = 21)]
    pub inherited: Option<InheritedCheckout>,
}

/// What tells a folder from another that has taken its path.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct FolderId {
    #[prost(uint64, tag = 1)]
    pub inode: u64,
    /// When the folder was made, in nanoseconds, since inode numbers are reused. It is 0 where the
    /// file system keeps no such time.
    #[prost(uint64, tag = 2)]
    pub created_at: u64,
}

/// Where the user's project is.
#[derive(Clone, PartialEq, Message)]
pub struct ProjectLocation {
    /// The absolute path of the project's top folder.
    #[prost(bytes = "bytes", tag = 1)]
    pub root: Bytes,
    /// `None` if the id could not be read, or was never noted.
    #[prost(message, optional, tag = 2)]
    pub id: Option<FolderId>,
    /// [`AnchorState::apply_count`] when this folder took the place of the original one. Later
    /// applies went to this folder only.
    #[prost(uint64, tag = 3)]
    pub earlier_applies: u64,
}

/// The user's checkout as it was when the first session of a family began.
#[derive(Clone, Message)]
pub struct InheritedCheckout {
    /// The commit that was checked out, and any that were being merged.
    #[prost(string, repeated, tag = 1)]
    pub commits: Vec<String>,
    /// The paths that held uncommitted work.
    #[prost(bytes = "vec", repeated, tag = 2)]
    pub uncommitted: Vec<Vec<u8>>,
}

/// Where one of the repositories came from.
#[derive(Clone, Message)]
pub struct RepoOrigin {
    /// What it takes to make the repository, here or on a box.
    #[prost(message, required, tag = 1)]
    pub seed: Seed,
    /// The folder in which the user's repository has its hooks, worktrees and LFS objects.
    #[prost(bytes = "bytes", tag = 2)]
    pub common_dir: Bytes,
    /// For each row of the starting index, one byte that says whether the working file matched it.
    /// The bytes are compressed with zstd.
    #[prost(bytes = "bytes", tag = 3)]
    pub index_matches: Bytes,
}

/// A workspace at one moment.
#[derive(Clone, PartialEq, Message)]
pub struct VersionRecord {
    /// The manifest of the working files.
    #[prost(bytes = "bytes", tag = 1)]
    pub manifest: Bytes,
    /// The head, index and unfinished merge of each repository, the top one first.
    #[prost(message, repeated, tag = 2)]
    pub repositories: Vec<RepositoryState>,
}

/// A version that can be restored. It is the `data` column of `checkpoints`.
#[derive(Clone, PartialEq, Message)]
pub struct CheckpointRecord {
    /// Counts from 1, which is the base.
    #[prost(uint64, tag = 1)]
    pub id: u64,
    /// When it was taken, in milliseconds since 1970.
    #[prost(int64, tag = 2)]
    pub at_ms: i64,
    /// Why it was taken, in a word or two for the user.
    #[prost(string, tag = 3)]
    pub reason: String,
    /// The epoch of the loop that did the work.
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
    /// The id of the transcript's newest entry at that time.
    #[prost(uint64, tag = 5)]
    pub leaf: u64,
    #[prost(message, required, tag = 6)]
    pub version: VersionRecord,
}

/// Everything about an anchor that operations change. It is the `ledger` column of `workspaces`,
/// and is replaced as a whole.
#[derive(Clone, PartialEq, Message)]
pub struct AnchorState {
    // The tree and the checkpoints.
    /// What the tree held when it was last adopted into, sent or checkpointed.
    #[prost(message, required, tag = 1)]
    pub baseline: VersionRecord,
    /// Set while the tree is being changed from the baseline to this version.
    #[prost(message, optional, tag = 2)]
    pub adopting: Option<VersionRecord>,
    /// Rises when the baseline changes other than by adopting a box's work. Only a box that was
    /// sent the present revision has its work adopted.
    #[prost(uint64, tag = 3)]
    pub baseline_revision: u64,
    /// A copy of the newest row of `checkpoints`.
    #[prost(message, required, tag = 4)]
    pub latest_checkpoint: CheckpointRecord,
    /// Set from when a box's work could not be adopted until that is resolved.
    #[prost(message, optional, tag = 5)]
    pub divergence: Option<Divergence>,
    /// The time just before the tree was last found equal to the baseline, in nanoseconds.
    #[prost(int64, tag = 6)]
    pub checked_at: i64,
    /// The time just after the Gateway last wrote to the tree, in nanoseconds.
    #[prost(int64, tag = 7)]
    pub written_at: i64,
    /// The id of the boot of this machine in which the tree was last written or repaired.
    #[prost(string, tag = 8)]
    pub written_in_boot: String,
    /// Hashes of the boot ids in which a box was last known to agree with the baseline, newest
    /// first. There are several because a move has two boxes.
    #[prost(string, repeated, tag = 15)]
    pub box_boots: Vec<String>,
    /// The ids of checkpoints that a restore or a divergence has turned away from, newest first.
    #[prost(uint64, repeated, tag = 31)]
    pub left_behind: Vec<u64>,
    /// Hashes of the latest user notices, so that none is given twice.
    #[prost(string, repeated, tag = 12)]
    pub given_notices: Vec<String>,

    // The use of disk.
    /// The size of the content file when it last held nothing dead.
    #[prost(uint64, tag = 13)]
    pub live_bytes: u64,
    /// What boxes have added beside the content file: packs, LFS objects and refused files.
    #[prost(uint64, tag = 14)]
    pub extra_bytes: u64,

    // The set-up command.
    /// The manifest that the latest box's set-up command ran on.
    #[prost(bytes = "bytes", tag = 16)]
    pub set_up_input: Bytes,
    /// The manifest of the files that set-up wrote on the latest box.
    #[prost(bytes = "bytes", tag = 18)]
    pub set_up_output: Bytes,
    /// The manifest of the paths that set-up removed on the latest box.
    #[prost(bytes = "bytes", tag = 30)]
    pub set_up_removed: Bytes,
    /// The manifest of the files that set-up wrote on earlier boxes, and that nobody had changed
    /// when the latest set-up ended. They are not the session's own work, so set-up may replace
    /// them.
    #[prost(bytes = "bytes", tag = 19)]
    pub earlier_set_up_output: Bytes,

    // The user's project.
    /// Where the project is, if the user has said that it moved.
    #[prost(message, optional, tag = 25)]
    pub moved_to: Option<ProjectLocation>,
    /// For each repository, the head that the user's repository has been given.
    #[prost(string, repeated, tag = 10)]
    pub exported_heads: Vec<String>,
    /// The last publish. All its fields are empty before the first.
    #[prost(message, required, tag = 11)]
    pub published: PublishRecord,

    // Applies.
    /// The manifest that the user's folder has taken in: the base's, until the first apply.
    #[prost(bytes = "bytes", tag = 9)]
    pub applied_manifest: Bytes,
    /// The folder that `applied_manifest` describes. `None` before the first apply of this release.
    #[prost(message, optional, tag = 28)]
    pub applied_to: Option<FolderId>,
    /// The newest of the session's commits that the user had merged at the last apply, if any.
    #[prost(string, tag = 17)]
    pub merged_commit: String,
    /// Writes to the user's folder that were begun and not finished, oldest first.
    #[prost(message, repeated, tag = 20)]
    pub unfinished_writes: Vec<WriteRecord>,
    /// Whether the unfinished writes belong to an undo.
    #[prost(bool, tag = 21)]
    pub was_undoing: bool,
    /// The applies that can be undone, oldest first.
    #[prost(message, repeated, tag = 22)]
    pub applies: Vec<ApplyRecord>,
    /// How many applies have changed the user's folder, undone ones included.
    #[prost(uint64, tag = 23)]
    pub apply_count: u64,
    // Tag 24 held line conflicts in another form, and must not be used again.
    /// The line conflicts that the user has been told of, by the hash of the session's edit.
    #[prost(btree_map = "fixed64, message", tag = 26)]
    pub reported_conflicts: BTreeMap<u64, ReportedConflict>,
    /// What the user had checked out and stashed when they were told. It is empty for a plain folder.
    #[prost(string, tag = 27)]
    pub reported_on: String,
}

/// What the user had in a place where their lines conflict with the session's, when first told of
/// it.
#[derive(Clone, PartialEq, Message)]
pub struct ReportedConflict {
    /// The hashes of their first lines there.
    #[prost(fixed64, repeated, tag = 1)]
    pub users_lines: Vec<u64>,
    /// Whether they had the session's lines there as well.
    #[prost(bool, tag = 2)]
    pub had_sessions_lines: bool,
}

/// A write to the user's folder.
#[derive(Clone, PartialEq, Message)]
pub struct WriteRecord {
    /// The manifest of the paths that it changes, as they were before.
    #[prost(bytes = "bytes", tag = 1)]
    pub before: Bytes,
    /// The manifest of the same paths afterwards.
    #[prost(bytes = "bytes", tag = 2)]
    pub after: Bytes,
}

/// A finished apply, with all that undoing it needs.
#[derive(Clone, PartialEq, Message)]
pub struct ApplyRecord {
    /// Counts from 1, and is never used again after an undo.
    #[prost(uint64, tag = 1)]
    pub id: u64,
    /// The id of the checkpoint that was applied.
    #[prost(uint64, tag = 2)]
    pub checkpoint: u64,
    /// Its whole effect on the user's folder.
    #[prost(message, required, tag = 3)]
    pub write: WriteRecord,
    /// What [`AnchorState::applied_manifest`] returns to when this is undone.
    #[prost(bytes = "bytes", tag = 4)]
    pub applied_manifest_before: Bytes,
    /// What [`AnchorState::merged_commit`] returns to when this is undone.
    #[prost(string, tag = 5)]
    pub merged_commit_before: String,
    /// The folder with plain copies of what it replaced. It is empty if there are none.
    #[prost(string, tag = 6)]
    pub kept_folder: String,
}

/// A box's work that was stored as a checkpoint, but could not be adopted.
#[derive(Clone, PartialEq, Message)]
pub struct Divergence {
    /// The id of the checkpoint with the box's side.
    #[prost(uint64, tag = 1)]
    pub box_checkpoint: u64,
    /// Why it was not adopted, as a sentence for the user.
    #[prost(string, tag = 2)]
    pub reason: String,
    /// Whether the session has gone on from the anchor's side. From then on, no later checkpoint of
    /// a box stands in for the box's side.
    #[prost(bool, tag = 3)]
    pub is_overtaken: bool,
    /// The id of the checkpoint with the anchor's side, while a restore has put something else into
    /// the tree.
    #[prost(uint64, optional, tag = 4)]
    pub anchor_checkpoint: Option<u64>,
}

/// A push that has landed.
#[derive(Clone, PartialEq, Message)]
pub struct PublishRecord {
    /// The remote's URL, without credentials.
    #[prost(string, tag = 1)]
    pub remote: String,
    /// The commit that the remote's branch was moved to.
    #[prost(string, tag = 2)]
    pub commit: String,
    /// The address of the pull request. It is empty if none was opened.
    #[prost(string, tag = 3)]
    pub pull_request: String,
    /// The manifest of that moment, if all of it was committed.
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub manifest: Option<Bytes>,
    /// From each of the session's commits to its signed copy.
    #[prost(btree_map = "string, string", tag = 5)]
    pub signed_copies: BTreeMap<String, String>,
}

impl AnchorSpec {
    /// The session branch, or `None` for a plain folder.
    pub fn branch(&self) -> Option<&str> {
        let top = self.origins.first()?;
        Some(&top.seed.branch)
    }
}

impl VersionRecord {
    /// The commit that is checked out, unless the branch is unborn or there is no repository.
    pub fn head(&self) -> Option<ObjectId> {
        ObjectId::unless_empty(&self.repositories.first()?.head)
    }
}

impl CheckpointRecord {
    /// The checkpoint as clients see it.
    pub fn view(&self) -> control::Checkpoint {
        control::Checkpoint {
            id: self.id,
            at_ms: self.at_ms,
            reason: self.reason.clone(),
            owner_epoch: self.epoch,
            leaf: self.leaf,
            head: ObjectId::text_or_empty(self.version.head().as_ref()).into(),
        }
    }
}

impl Divergence {
    /// Says why adoption has stopped, where the sides are, and how to choose.
    pub fn describe(&self, session: &str) -> Problem {
        let mut sides = format!("The box's side is checkpoint {}", self.box_checkpoint);
        if let Some(id) = self.anchor_checkpoint {
            sides += &format!(", and the anchor's is checkpoint {id}");
        }
        Problem::new(
            format!("{}. {sides}", self.reason),
            Remedy::Resolve.on(session),
        )
    }
}
