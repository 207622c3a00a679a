//! Chunks on disk: one append-only file of frames, so that one flush makes any number of workspace
//! files durable.
//!
//! A chunk that turns out to be damaged counts as absent from then on, so that it can be stored
//! again.
//!
//! - `record`: the file's format, and its recovery after a crash.
//! - `ship`: turning wanted chunks into frames for another store or for the wire.

mod record;
mod ship;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::record::{FrameRecord, StoreLayout};
pub use self::ship::ship;
use crate::{
    ChunkId, ChunkList, ChunkSource, Error, IoContext, Result,
    frame::{self, Frame},
    table::Table,
};

/// The unpacked frames kept in memory: one for each thread, and a few for chunks that recur.
const MAX_CACHED_FRAMES: usize = 12;

/// A file of chunks, with an index of them in memory. Threads may read and append at once.
pub struct ChunkStore {
    path: PathBuf,
    file: File,
    index: RwLock<ChunkIndex>,
    /// Locked for the whole of each append, which keeps appends from overlapping.
    tail: Mutex<StoreTail>,
    /// The frames that were read last, most recent first.
    cache: Mutex<VecDeque<CachedFrame>>,
}

/// A frame's place among the frames of the file, counted from 0.
type FrameNumber = u32;

#[derive(Default)]
struct StoreTail {
    /// Where the next record goes.
    end: u64,
    /// The end of the last flush mark.
    flushed: u64,
}

struct CachedFrame {
    number: FrameNumber,
    data: UnpackedFrame,
}

/// A frame's bytes. The first thread to lock it unpacks them, while the others wait.
type UnpackedFrame = Arc<Mutex<Option<Bytes>>>;

#[derive(Default)]
struct ChunkIndex {
    /// Indexed by [`FrameNumber`].
    records: Vec<FrameRecord>,
    chunks: HashMap<ChunkId, StoredPosition>,
    /// Frames that must not be passed on as they are stored.
    damaged_frames: HashSet<FrameNumber>,
}

/// Where a chunk is stored. Positions sort in the order of the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StoredPosition {
    frame: FrameNumber,
    /// The offset in the frame's unpacked bytes.
    offset: u32,
}

impl ChunkStore {
    /// Opens or creates the file, and cuts off whatever a crash left torn.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .at("open", path)?;
        let length = file.metadata().at("open", path)?.len();
        let layout = StoreLayout::read(&file, length).at("read", path)?;

        let mut index = ChunkIndex::default();
        for record in layout.records {
            let chunk_list = record.read_chunk_list(&file).at("read", path)?;
            index.add(record, ChunkList(&chunk_list));
        }
        if layout.end < length {
            file.set_len(layout.end).at("repair", path)?;
        }

        Ok(Self {
            path: path.into(),
            file,
            index: RwLock::new(index),
            tail: Mutex::new(StoreTail {
                end: layout.end,
                flushed: layout.flushed,
            }),
            cache: Mutex::default(),
        })
    }

    /// The length of the file in bytes.
    pub fn size(&self) -> u64 {
        self.tail.lock().end
    }

    /// Whether the index lists a chunk. Damage to the chunk shows only when it is read.
    pub fn has(&self, chunk: &ChunkId) -> bool {
        self.index.read().chunks.contains_key(chunk)
    }

    /// Adds a frame, without checking it and without flushing it.
    pub fn append(&self, frame: Frame) -> Result<()> {
        let mut tail = self.tail.lock();
        let record = self.write_record(tail.end, &frame)?;
        tail.end = record.end();
        self.index.write().add(record, ChunkList(&frame.pieces));
        Ok(())
    }

    /// Adds those of the chunks that are not here yet. Fails with [`Error::Missing`] if the source
    /// lacks any of them.
    pub fn copy_from(
        &self,
        source: &dyn ChunkSource,
        chunks: impl IntoIterator<Item = ChunkId>,
    ) -> Result<()> {
        let wanted = frame::missing_chunks(chunks, |chunk| self.has(chunk));
        let missing = ship(&wanted, self, source, &|frame| self.append(frame))?;
        if missing > 0 {
            return Err(Error::Missing);
        }
        Ok(())
    }

    /// Adds a table's encoding, and returns its chunk list.
    pub fn put_table(&self, table: &Table) -> Result<Bytes> {
        self.copy_from(table, ChunkList(table.chunk_list()).ids())?;
        Ok(table.chunk_list().clone())
    }

    /// Makes everything that has been added so far durable.
    pub fn flush(&self) -> Result<()> {
        let mut tail = self.tail.lock();
        if tail.end == tail.flushed {
            return Ok(());
        }
        self.file.sync_data().at("flush", &self.path)?;
        let flush_mark = self.write_record(tail.end, &Frame::default())?;
        tail.end = flush_mark.end();
        tail.flushed = tail.end;
        Ok(())
    }

    /// Frees the unpacked frames in memory, which only speed up a transfer.
    pub fn drop_cache(&self) {
        self.cache.lock().clear();
    }

    /// Removes every chunk.
    pub fn clear(&self) -> Result<()> {
        let mut tail = self.tail.lock();
        *tail = StoreTail::default();
        *self.index.write() = ChunkIndex::default();
        self.drop_cache();
        self.file.set_len(0).at("empty", &self.path)
    }

    /// Replaces the file with one that has only the live chunks, and returns the store of the new
    /// file. A crash leaves either the old file or the new one.
    pub fn compact(&self, live: impl IntoIterator<Item = ChunkId>) -> Result<Self> {
        // Take each live chunk that is here once, in stored order, so each frame is unpacked once.
        let mut kept = frame::missing_chunks(live, |chunk| !self.has(chunk));
        kept.sort_by_cached_key(|chunk| self.position_of(chunk));

        let new_path = self.path.with_extension("new");
        File::create(&new_path).at("create", &new_path)?;
        let mut compacted = Self::open(&new_path)?;
        if let Err(error) = self.copy_durably(&kept, &compacted) {
            fs::remove_file(&new_path).ok();
            return Err(error);
        }

        fs::rename(&new_path, &self.path).at("replace", &self.path)?;
        compacted.path.clone_from(&self.path);
        Ok(compacted)
    }

    /// A chunk list of at most `limit` of the stored chunks, in no particular order.
    pub(crate) fn list_chunks(&self, limit: usize) -> Vec<u8> {
        let index = self.index.read();
        index
            .chunks
            .keys()
            .take(limit)
            .flat_map(|chunk| chunk.0)
            .collect()
    }

    /// Copies chunks into another store and flushes it. Damaged chunks are left out.
    fn copy_durably(&self, chunks: &[ChunkId], to: &Self) -> Result<()> {
        let no_fallback = Table::default();
        ship(chunks, self, &no_fallback, &|frame| to.append(frame))?;
        to.flush()
    }

    fn position_of(&self, chunk: &ChunkId) -> Option<StoredPosition> {
        self.index.read().chunks.get(chunk).copied()
    }

    fn frame_of(&self, chunk: &ChunkId) -> Option<FrameNumber> {
        self.position_of(chunk).map(|position| position.frame)
    }

    fn record(&self, number: FrameNumber) -> FrameRecord {
        self.index.read().records[number as usize]
    }

    fn read_frame(&self, number: FrameNumber) -> Result<Frame> {
        self.record(number)
            .read_frame(&self.file)
            .at("read", &self.path)
    }

    /// The undamaged frames that hold wanted chunks and no others.
    fn frames_within(&self, wanted: &[ChunkId]) -> Result<HashSet<FrameNumber>> {
        let candidates: HashSet<FrameNumber> = wanted
            .iter()
            .filter_map(|chunk| self.frame_of(chunk))
            .collect();
        let mut within = HashSet::new();
        if candidates.is_empty() {
            return Ok(within);
        }

        let wanted: HashSet<&ChunkId> = wanted.iter().collect();
        for number in candidates {
            let record = self.record(number);
            let chunk_list = record.read_chunk_list(&self.file).at("read", &self.path)?;
            let is_damaged = self.index.read().damaged_frames.contains(&number);
            let mut chunks = ChunkList(&chunk_list).ids();
            if !is_damaged && chunks.all(|chunk| wanted.contains(&chunk)) {
                within.insert(number);
            }
        }
        Ok(within)
    }

    fn write_record(&self, offset: u64, frame: &Frame) -> Result<FrameRecord> {
        FrameRecord::write(&self.file, offset, frame).at("write", &self.path)
    }

    /// A frame's unpacked bytes. If it cannot be unpacked, its chunks are forgotten.
    fn unpack_frame(&self, number: FrameNumber) -> Result<Option<Bytes>> {
        let slot = self.cache_slot(number);
        let mut unpacked = slot.lock();
        if unpacked.is_none() {
            match frame::unpack(&self.read_frame(number)?) {
                Ok(data) => *unpacked = Some(data),
                Err(_) => self.index.write().mark_damaged(number, |_| true),
            }
        }
        Ok(unpacked.clone())
    }

    /// The frame's place in the cache, which is empty if it is new. It becomes the most recent.
    fn cache_slot(&self, number: FrameNumber) -> UnpackedFrame {
        let mut cache = self.cache.lock();
        let position = cache.iter().position(|cached| cached.number == number);
        let slot = match position.and_then(|position| cache.remove(position)) {
            Some(cached) => cached.data,
            None => UnpackedFrame::default(),
        };
        cache.truncate(MAX_CACHED_FRAMES - 1);
        cache.push_front(CachedFrame {
            number,
            data: slot.clone(),
        });
        slot
    }
}

impl ChunkSource for ChunkStore {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        let Some(position) = self.position_of(chunk) else {
            return Ok(None);
        };
        let Some(unpacked) = self.unpack_frame(position.frame)? else {
            return Ok(None);
        };

        let start = position.offset as usize;
        let checked = chunk.check(unpacked.slice(start..start + chunk.size()));
        if checked.is_none() {
            let mut index = self.index.write();
            index.mark_damaged(position.frame, |stored| stored == chunk);
        }
        Ok(checked)
    }
}

impl ChunkIndex {
    fn add(&mut self, record: FrameRecord, chunks: ChunkList<'_>) {
        let frame = self.records.len() as FrameNumber;
        self.records.push(record);
        self.chunks
            .extend(chunks.with_offsets().map(|(chunk, offset)| {
                let offset = offset as u32;
                (chunk, StoredPosition { frame, offset })
            }));
    }

    /// Marks a frame as damaged, and forgets those of its chunks that are lost.
    fn mark_damaged(&mut self, frame: FrameNumber, is_lost: impl Fn(&ChunkId) -> bool) {
        self.damaged_frames.insert(frame);
        self.chunks
            .retain(|chunk, position| position.frame != frame || !is_lost(chunk));
    }
}

/// Makes the names in a folder durable, as is needed after making or renaming a file in it.
pub fn flush_folder(folder: &Path) -> Result<()> {
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .at("flush", folder)
}
