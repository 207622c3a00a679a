//! The modification times that written files get.
//!
//! Build tools take a source that is older than their output for one that has been built. So beside
//! lent output, a file may keep the time that it has in the user's checkout only if it is the same
//! there. Every other file must be newer than that output.

use std::{thread, time::Duration};

use rustix::fs::{AtFlags, Timespec, Timestamps, utimensat};

use crate::{
    Error, FileKind, Manifest, Result, TreeRoot, path,
    stamp::{CLOCK_TICK, COARSE_CLOCK_TICK, SECOND, now},
};

/// The size of one time in a plan.
const TIME_BYTES: usize = 8;

/// The times for one write. The default gives every file the present time.
#[derive(Default)]
pub struct FileTimes {
    manifest: Manifest,
    /// One for each path of the manifest, or none. A path with 0 gets the present time.
    kept: Vec<i64>,
    /// No lent build output is newer than this. 0 if nothing is lent.
    lent_at: i64,
}

impl FileTimes {
    /// Takes the `times` and the `lent_at` of a plan whose target is `manifest`.
    pub(crate) fn new(manifest: &Manifest, encoded: &[u8], lent_at: i64) -> Result<Self> {
        if !encoded.is_empty() && encoded.len() != manifest.table().len() * TIME_BYTES {
            return Err(Error::Malformed("a list of times"));
        }
        let (times, _) = encoded.as_chunks::<TIME_BYTES>();
        Ok(Self {
            manifest: manifest.clone(),
            kept: times.iter().copied().map(i64::from_le_bytes).collect(),
            lent_at,
        })
    }

    /// Waits, for two ticks of the clock at most, until a backdated file is newer than the loan.
    pub(crate) fn wait_until_newer_than_loan(&self) {
        let wait = (self.lent_at + CLOCK_TICK - now()).clamp(0, 2 * CLOCK_TICK);
        thread::sleep(Duration::from_nanos(wait as u64));
    }

    /// The time for a file that has just been written. It is always past, so that any later edit
    /// changes it, even one within the same tick of the clock.
    pub(super) fn for_file(&self, path: &[u8], is_new_tree: bool) -> i64 {
        if let Some(kept) = self.kept_time(path) {
            return kept;
        }
        // With no build output that they must be newer than, files can be old enough for git to
        // trust its index at once.
        let age = if is_new_tree && self.lent_at == 0 {
            COARSE_CLOCK_TICK
        } else {
            CLOCK_TICK
        };
        // A file system that rounds times cannot keep an odd number, which gives it away.
        (now() - age) | 1
    }

    /// Gives folders and links their kept times. It comes last, because writing in a folder changes
    /// its time. A failure only makes a build start afresh.
    pub(crate) fn apply_to_folders_and_links(&self, root: &TreeRoot) {
        let mut cursor = root.cursor();
        for ((path, item), &time) in self.manifest.items().zip(&self.kept) {
            if time == 0 || !matches!(item.kind, FileKind::Folder | FileKind::Link) {
                continue;
            }
            let (folder, name) = path::split(path);
            if let Ok(folder) = cursor.folder(folder) {
                utimensat(folder, name, &timestamps(time), AtFlags::SYMLINK_NOFOLLOW).ok();
            }
        }
    }

    fn kept_time(&self, path: &[u8]) -> Option<i64> {
        if self.kept.is_empty() {
            return None;
        }
        let time = self.kept[self.manifest.table().find(path)?];
        (time != 0).then_some(time)
    }
}

/// The `times` of a plan, from one time or none for each path of its manifest.
pub fn encode_times(times: impl Iterator<Item = Option<i64>>) -> Vec<u8> {
    times
        .flat_map(|time| time.unwrap_or(0).to_le_bytes())
        .collect()
}

/// `time` is in nanoseconds since 1970.
pub(super) fn timestamps(time: i64) -> Timestamps {
    let time = Timespec {
        tv_sec: time.div_euclid(SECOND),
        tv_nsec: time.rem_euclid(SECOND),
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}
