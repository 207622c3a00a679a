//! What a write did, and the stat cache that follows from it.

use std::io;

use crate::{
    Error, Manifest, ManifestItem, Result, StatCache, path, stamp::FileStamp,
    stat_cache::FILE_OPEN_COST,
};

/// What came of making some changes.
#[derive(Default)]
pub struct WriteOutcome<'a> {
    /// The written files whose stamps can be trusted. Sorted by path once the write has ended.
    pub(super) stamps: Vec<WrittenStamp<'a>>,
    /// The paths where something was in the way and has been displaced.
    pub displaced: Vec<&'a [u8]>,
    /// The paths that this tree cannot take, each with the reason. A fault of the whole disk is an
    /// error of the write instead.
    pub failed: Vec<(&'a [u8], String)>,
}

pub(super) struct WrittenStamp<'a> {
    pub path: &'a [u8],
    pub stamp: FileStamp,
}

impl WriteOutcome<'_> {
    /// The stat cache of the tree after the write. `before` is the cache that the write started
    /// from, and `manifest` is what the tree holds now.
    pub fn stat_cache(&self, before: &StatCache, manifest: Manifest) -> StatCache {
        let mut watch = before.watch.clone();
        let mut stamps = Vec::with_capacity(manifest.table().len());
        let mut next_row = 0;
        for (path, item) in manifest.items() {
            let unchanged_stamp = match before.seek(path, &mut next_row) {
                Some((old_item, stamp)) if old_item == item => Some(stamp),
                _ => None,
            };
            if unchanged_stamp.is_none() && item == ManifestItem::FOLDER {
                // The new folder may have existed already as an ignored one. Then the walk did not
                // watch it, and no event will say so.
                watch = None;
            }
            stamps.push(self.stamp_of(path).or(unchanged_stamp).unwrap_or_default());
        }

        let written = self.stamps.iter();
        let reading_cost: u64 = written.map(|file| file.stamp.size + FILE_OPEN_COST).sum();
        StatCache {
            manifest,
            stamps,
            unsaved_cost: before.unsaved_cost + reading_cost,
            watch,
        }
    }

    /// Turns the first failed path, if there is one, into an error.
    pub fn require_complete(self) -> Result<Self> {
        match self.failed.first() {
            Some((path, reason)) => Err(Error::Io {
                action: "write",
                path: path::show(path),
                source: io::Error::other(reason.clone()),
            }),
            None => Ok(self),
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.stamps.extend(other.stamps);
        self.displaced.extend(other.displaced);
        self.failed.extend(other.failed);
    }

    fn stamp_of(&self, path: &[u8]) -> Option<FileStamp> {
        let position = self
            .stamps
            .binary_search_by_key(&path, |written| written.path)
            .ok()?;
        Some(self.stamps[position].stamp)
    }
}
