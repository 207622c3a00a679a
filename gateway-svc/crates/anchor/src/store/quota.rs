//! How much disk an anchor may use. All limits follow from the profile's `sync.max_bytes`.

use crate::{Error, Result};

/// What a file takes on disk at the least.
pub const DISK_BLOCK: u64 = 4096;
/// Room beyond the limits for manifests, indexes and trees, which small limits would not leave.
const SLACK: u64 = 64 << 20;
/// The content file holds the base, the baseline and what is arriving, and each of them may be as
/// large as the limit.
const VERSIONS: u64 = 3;

/// An anchor's use of disk at one moment, in bytes.
#[derive(Clone, Copy)]
pub struct Quota {
    /// The largest workspace that is allowed.
    pub max_bytes: u64,
    /// The size of the content file.
    pub content_bytes: u64,
    /// The size of the content file after it was last compacted.
    pub live_bytes: u64,
    /// What boxes have added beside the content file: packs, LFS objects and refused files.
    pub extra_bytes: u64,
}

impl Quota {
    /// Fails unless the content file may grow by this much.
    pub fn check_content_room(self, arriving: u64) -> Result<()> {
        if self.has_content_room(arriving) {
            return Ok(());
        }
        Err(Error::Limit {
            what: "more kept content than three times its size limit".into(),
            setting: "max_bytes",
        })
    }

    /// Whether the largest allowed workspace would not fit beside what is kept.
    pub fn is_tight(self) -> bool {
        !self.has_content_room(self.max_bytes.saturating_add(SLACK / 2))
    }

    /// Whether the content file has grown since it was last compacted.
    pub fn has_grown(self) -> bool {
        self.content_bytes > self.live_bytes
    }

    /// Whether the content file has grown so much that the cost of compacting it follows what was
    /// added.
    pub fn is_compaction_due(self) -> bool {
        self.content_bytes > 2 * self.live_bytes + SLACK
    }

    /// What boxes may add in all beside the content file.
    pub fn max_extra_bytes(self) -> u64 {
        self.max_bytes.saturating_add(SLACK)
    }

    pub fn has_extra_room(self, arriving: u64) -> bool {
        arriving == 0 || self.extra_bytes.saturating_add(arriving) <= self.max_extra_bytes()
    }

    fn has_content_room(self, arriving: u64) -> bool {
        let room = self
            .max_bytes
            .saturating_mul(VERSIONS)
            .saturating_add(SLACK);
        self.content_bytes.saturating_add(arriving) <= room
    }
}
