//! What SQLite holds for an anchor. Large things appear here only as content, whose pieces are in the content file.

use bytes::Bytes;
use outrigger_protocol::{
    control,
    workspace::{RepositoryState, Rules, Seed},
};
pub use outrigger_workspace::snapshot::BOOT;
use outrigger_workspace::write::tag;
use prost::Message;

/// Room for a move's source, and for the destinations that fail before one works.
const MAX_BOOTS: usize = 8;

/// What never changes.
#[derive(Clone, Message)]
pub struct Setup {
    #[prost(string, tag = 1)]
    pub name: String,
    /// The root of the user's folder.
    #[prost(bytes = "bytes", tag = 2)]
    pub origin: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub working_directory: Bytes,
    #[prost(message, required, tag = 4)]
    pub rules: Rules,
    #[prost(uint32, tag = 5)]
    pub history: u32,
    /// In the order of the rules' repositories.
    #[prost(message, repeated, tag = 6)]
    pub origins: Vec<Origin>,
    /// The starting snapshot.
    #[prost(message, required, tag = 7)]
    pub base: State,
    /// The id of the folder at `origin`. The first release noted none.
    #[prost(message, optional, tag = 20)]
    pub origin_id: Option<FolderId>,
    /// Set for a child session, whose starting history holds commits that are not the user's.
    #[prost(message, optional, tag = 21)]
    pub inherited: Option<Inherited>,
}

/// What tells a folder from another that has taken its path.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct FolderId {
    #[prost(uint64, tag = 1)]
    pub inode: u64,
    /// In nanoseconds, since inode numbers are reused. 0 where the file system keeps no such time.
    #[prost(uint64, tag = 2)]
    pub born: u64,
}

/// Where the user's project is.
#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(bytes = "bytes", tag = 1)]
    pub root: Bytes,
    #[prost(message, optional, tag = 2)]
    pub id: Option<FolderId>,
}

/// The user's checkout when the first session of a family began.
#[derive(Clone, Message)]
pub struct Inherited {
    /// The commit that was checked out, and any that were being merged.
    #[prost(string, repeated, tag = 1)]
    pub commits: Vec<String>,
    /// The paths that held uncommitted work.
    #[prost(bytes = "vec", repeated, tag = 2)]
    pub uncommitted: Vec<Vec<u8>>,
}

/// Where one of the repositories came from.
#[derive(Clone, Message)]
pub struct Origin {
    #[prost(message, required, tag = 1)]
    pub seed: Seed,
    /// The folder in which the user's repository has `lfs/objects`.
    #[prost(bytes = "bytes", tag = 2)]
    pub common_dir: Bytes,
    /// A `Likeness` for each row of the starting index, compressed.
    #[prost(bytes = "bytes", tag = 3)]
    pub likeness: Bytes,
}

/// A workspace at one moment.
#[derive(Clone, PartialEq, Message)]
pub struct State {
    #[prost(bytes = "bytes", tag = 1)]
    pub manifest: Bytes,
    #[prost(message, repeated, tag = 2)]
    pub repositories: Vec<RepositoryState>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(int64, tag = 2)]
    pub at: i64,
    #[prost(string, tag = 3)]
    pub reason: String,
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
    #[prost(uint64, tag = 5)]
    pub leaf: u64,
    #[prost(message, required, tag = 6)]
    pub state: State,
}

/// What changes.
#[derive(Clone, PartialEq, Message)]
pub struct Ledger {
    /// What the anchor held when it was last adopted into, sent or checkpointed.
    #[prost(message, required, tag = 1)]
    pub baseline: State,
    /// Set while the tree is being changed from the baseline to this.
    #[prost(message, optional, tag = 2)]
    pub adopting: Option<State>,
    /// Rises when the baseline changes other than by adoption. Only a box that was sent this generation is adopted.
    #[prost(uint64, tag = 3)]
    pub generation: u64,
    #[prost(message, required, tag = 4)]
    pub latest: Checkpoint,
    #[prost(message, optional, tag = 5)]
    pub diverged: Option<Divergence>,
    /// In nanoseconds: just before the tree was last found equal to the baseline, and just after we last wrote to it.
    #[prost(int64, tag = 6)]
    pub checked_at: i64,
    #[prost(int64, tag = 7)]
    pub written_at: i64,
    /// The [`BOOT`] of that writing.
    #[prost(string, tag = 8)]
    pub boot: String,
    /// The manifest that the user's folder has taken in.
    #[prost(bytes = "bytes", tag = 9)]
    pub applied: Bytes,
    /// For each repository, the head that the user's has been given.
    #[prost(string, repeated, tag = 10)]
    pub exported: Vec<String>,
    #[prost(message, required, tag = 11)]
    pub published: Published,
    /// Hashes of the latest notices, so that none is given twice.
    #[prost(string, repeated, tag = 12)]
    pub told: Vec<String>,
    /// The size of the content file when it last held nothing dead.
    #[prost(uint64, tag = 13)]
    pub live_bytes: u64,
    /// What boxes have added beside the content file: packs, LFS objects and refused files.
    #[prost(uint64, tag = 14)]
    pub extra_bytes: u64,
    /// Hashes of the [`BOOT`]s in which a box was last known to agree with the baseline. A move has two boxes.
    #[prost(string, repeated, tag = 15)]
    pub box_boots: Vec<String>,
    /// Checkpoints that a restore or a divergence has turned away from, newest first.
    #[prost(uint64, repeated, tag = 31)]
    pub left_behind: Vec<u64>,
    /// The manifest of the paths that set-up removed on the latest box.
    #[prost(bytes = "bytes", tag = 30)]
    pub set_up_removed: Bytes,
    /// The manifest that the latest box's set-up command ran on.
    #[prost(bytes = "bytes", tag = 16)]
    pub set_up_input: Bytes,
    /// The newest of the session's commits that the user had merged at the last apply, if any.
    #[prost(string, tag = 17)]
    pub merged: String,
    /// Manifests of the files that set-up made on the latest box, and of those from earlier boxes that were then
    /// untouched in the anchor. They are not the session's own work, so set-up may replace them.
    #[prost(bytes = "bytes", tag = 18)]
    pub set_up_output: Bytes,
    #[prost(bytes = "bytes", tag = 19)]
    pub earlier_output: Bytes,
    /// Writes to the user's folder that were begun and not finished, oldest first.
    #[prost(message, repeated, tag = 20)]
    pub unfinished: Vec<Step>,
    /// Whether those belong to an undo.
    #[prost(bool, tag = 21)]
    pub was_undoing: bool,
    /// The applies that can be undone, oldest first.
    #[prost(message, repeated, tag = 22)]
    pub applies: Vec<Applied>,
    /// How many applies have changed the user's folder, undone ones included.
    #[prost(uint64, tag = 23)]
    pub apply_count: u64,
    /// The line conflicts that the user has been told of, as hashes.
    #[prost(btree_map = "fixed64, fixed64", tag = 24)]
    pub contested: std::collections::BTreeMap<u64, u64>,
    /// Where the project is, if the user has said that it moved.
    #[prost(message, optional, tag = 25)]
    pub moved_to: Option<Location>,
}

/// A write to the user's folder, as manifests of only the paths that it changes.
#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(bytes = "bytes", tag = 1)]
    pub before: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub after: Bytes,
}

/// A finished apply.
#[derive(Clone, PartialEq, Message)]
pub struct Applied {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub checkpoint: u64,
    #[prost(message, required, tag = 3)]
    pub step: Step,
    /// What the ledger's `applied` and `merged` return to when this is undone.
    #[prost(bytes = "bytes", tag = 4)]
    pub applied_before: Bytes,
    #[prost(string, tag = 5)]
    pub merged_before: String,
    /// The folder with plain copies of what it replaced, if any.
    #[prost(string, tag = 6)]
    pub kept: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Divergence {
    /// The box's side.
    #[prost(uint64, tag = 1)]
    pub checkpoint: u64,
    #[prost(string, tag = 2)]
    pub reason: String,
    /// The session has gone on from the anchor's side, so no later checkpoint stands in for the box's.
    #[prost(bool, tag = 3)]
    pub overtaken: bool,
    /// The anchor's side, while a restore has put something else into the anchor.
    #[prost(uint64, optional, tag = 4)]
    pub anchor_checkpoint: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Published {
    #[prost(string, tag = 1)]
    pub remote: String,
    #[prost(string, tag = 2)]
    pub commit: String,
    #[prost(string, tag = 3)]
    pub pull_request: String,
    /// The manifest of that moment, if all of it was committed.
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub manifest: Option<Bytes>,
    /// From a commit to its signed copy.
    #[prost(btree_map = "string, string", tag = 5)]
    pub signed: std::collections::BTreeMap<String, String>,
}

impl Setup {
    pub fn branch(&self) -> Option<&str> {
        self.origins
            .first()
            .map(|origin| origin.seed.branch.as_str())
    }
}

impl State {
    pub fn head(&self) -> Option<&str> {
        self.repositories
            .first()
            .map(|repository| repository.head.as_str())
            .filter(|head| !head.is_empty())
    }
}

impl Checkpoint {
    pub fn view(&self) -> control::Checkpoint {
        control::Checkpoint {
            id: self.id,
            at_ms: self.at,
            reason: self.reason.clone(),
            owner_epoch: self.epoch,
            leaf: self.leaf,
            head: self.state.head().unwrap_or_default().into(),
        }
    }
}

impl Ledger {
    pub fn knows_boot(&self, boot: &str) -> bool {
        self.box_boots.contains(&tag(boot.as_bytes()))
    }

    pub fn note_boot(&mut self, boot: &str) {
        let boot = tag(boot.as_bytes());
        self.box_boots.retain(|known| *known != boot);
        self.box_boots.insert(0, boot);
        self.box_boots.truncate(MAX_BOOTS);
    }

    pub fn needs_finishing(&self) -> bool {
        self.adopting.is_some() || self.boot != *BOOT
    }

    /// Whether the user has these files: they are the start, or were applied or published.
    pub fn is_kept(&self, manifest: &Bytes, setup: &Setup) -> bool {
        [
            Some(&setup.base.manifest),
            Some(&self.applied),
            self.published.manifest.as_ref(),
        ]
        .contains(&Some(manifest))
    }

    pub fn has_unfinished_apply(&self) -> bool {
        !self.unfinished.is_empty() && !self.was_undoing
    }

    /// The manifests whose content a later apply or undo needs.
    pub fn apply_manifests(&self) -> impl Iterator<Item = &Bytes> {
        let steps = self
            .unfinished
            .iter()
            .chain(self.applies.iter().map(|applied| &applied.step));
        let ancestors = self
            .applies
            .iter()
            .map(|applied| &applied.applied_before)
            .chain([&self.applied]);
        steps
            .flat_map(|step| [&step.before, &step.after])
            .chain(ancestors)
    }

    pub fn unkept_work(&self, setup: &Setup) -> Option<&'static str> {
        if self.diverged.is_some() {
            Some("a box's work that was never resolved with the anchor")
        } else if !self.unfinished.is_empty() {
            Some("an apply or undo that was interrupted, which `apply` or `apply --undo` finishes")
        } else {
            (!self.is_kept(&self.baseline.manifest, setup))
                .then_some("changes that were never applied or published")
        }
    }
}
