//! Making a large file from its old version, at a cost that follows the size of the change.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::{fd::BorrowedFd, unix::fs::FileExt},
};

use rustix::fs::{Mode, OFlags, fstat, openat};

use crate::{
    ChunkId, ChunkSource, ManifestItem, StatCache, error::FileError, path, root::OPEN_TO_READ,
    stamp::FileStamp,
};

/// The most that is changed in place. All of it is held in memory first.
const MAX_PATCH_BYTES: u64 = 16 << 20;
/// A file is changed in place only if it is this many times the size of the change. Otherwise a
/// whole new file costs little more.
const MIN_FILE_TO_PATCH_RATIO: u64 = 8;

/// The old version of a large file, whose chunks the stat cache knows.
pub(super) struct DeltaBase<'a> {
    file: File,
    item: ManifestItem<'a>,
    stamp: FileStamp,
    chunk_offsets: HashMap<ChunkId, u64>,
}

impl<'a> DeltaBase<'a> {
    /// Opens the file at `path`, whose parent is `folder`. Returns `None` unless the file has
    /// several chunks and the stat cache vouches for it.
    pub fn open(stat_cache: &'a StatCache, folder: BorrowedFd<'_>, path: &[u8]) -> Option<Self> {
        let (item, stamp) = stat_cache.get(path)?;
        if item.chunks.ids().len() <= 1 {
            return None;
        }
        let file = openat(folder, path::file_name(path), OPEN_TO_READ, Mode::empty()).ok()?;
        let base = Self {
            file: file.into(),
            item,
            stamp,
            chunk_offsets: item.chunks.with_offsets().collect(),
        };
        base.is_unchanged().then_some(base)
    }

    /// Whether the file still has the stamp that the stat cache holds.
    pub fn is_unchanged(&self) -> bool {
        fstat(&self.file).is_ok_and(|stat| FileStamp::of(&stat) == self.stamp)
    }

    /// Has the kernel copy or share a chunk, without hashing it again. Returns false if the old
    /// version does not have that chunk.
    pub fn try_copy(&self, chunk: &ChunkId, to: &mut File) -> io::Result<bool> {
        let Some(&offset) = self.chunk_offsets.get(chunk) else {
            return Ok(false);
        };
        let mut file = &self.file;
        file.seek(SeekFrom::Start(offset))?;
        io::copy(&mut file.take(chunk.size() as u64), to)?;
        Ok(true)
    }

    /// Changes the old file itself into `to`, and returns it. Returns `None`, having changed
    /// nothing, if too much of the file changes or it cannot safely be written to.
    pub fn try_patch(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        to: ManifestItem<'_>,
        source: &dyn ChunkSource,
    ) -> Result<Option<File>, FileError> {
        let changed = self.changed_chunks(to);
        let patch_bytes: u64 = changed.iter().map(|(chunk, _)| chunk.size() as u64).sum();
        let max_patch_bytes = MAX_PATCH_BYTES.min(to.chunks.size() / MIN_FILE_TO_PATCH_RATIO);
        if to.kind != self.item.kind || patch_bytes > max_patch_bytes {
            return Ok(None);
        }

        // Read everything before writing anything, because the source may read from this very file.
        let mut patches = Vec::with_capacity(changed.len());
        for (chunk, offset) in changed {
            let data = source.require(&chunk).map_err(FileError::Fatal)?;
            patches.push((data, offset));
        }
        let Some(file) = self.open_to_patch(folder, name) else {
            return Ok(None);
        };

        for (data, offset) in patches {
            file.write_all_at(&data, offset)?;
        }
        file.set_len(to.chunks.size())?;
        // A power cut could otherwise keep the new times and lose the new bytes, which no scan
        // would notice.
        file.sync_data()?;
        Ok(Some(file))
    }

    /// The chunks of `to`, with their offsets, that the old version does not have at that offset.
    fn changed_chunks(&self, to: ManifestItem<'_>) -> Vec<(ChunkId, u64)> {
        let old_spans = self.item.chunks.with_offsets();
        let old_by_offset: HashMap<u64, ChunkId> =
            old_spans.map(|(chunk, offset)| (offset, chunk)).collect();
        let new_spans = to.chunks.with_offsets();
        new_spans
            .filter(|(chunk, offset)| old_by_offset.get(offset) != Some(chunk))
            .collect()
    }

    /// Opens the file for writing, unless it has changed or a hard link to it would change too.
    fn open_to_patch(&self, folder: BorrowedFd<'_>, name: &[u8]) -> Option<File> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::empty()).ok()?);
        let stat = fstat(&file).ok()?;
        let is_safe = FileStamp::of(&stat) == self.stamp && stat.st_nlink == 1;
        is_safe.then_some(file)
    }
}
