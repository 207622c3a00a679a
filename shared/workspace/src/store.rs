//! Content on disk: one append-only file of frames, so that one flush makes any number of files durable.
//!
//! A record is a header, a frame's piece list and its data. A record without pieces is a mark, written after a flush:
//! what lies before the last mark is trusted, and what lies after it is verified when the file is opened.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::{
    At, Content, Error, Piece, Result, Source,
    frame::{self, Frame, MAX_PIECES, MAX_RAW},
    piece::PIECE_BYTES,
    table::Table,
};

const MAGIC: [u8; 4] = *b"ORf1";
const HEADER: usize = 12;
/// Unpacked frames kept in memory: one for each thread, and a few for pieces that recur.
const CACHED_FRAMES: usize = 12;

pub struct Store {
    path: PathBuf,
    file: File,
    index: RwLock<Index>,
    /// Held while appending: the end of the file, and its end at the last mark.
    ends: Mutex<(u64, u64)>,
    cache: Mutex<VecDeque<(u32, Slot)>>,
}

/// A frame's bytes, which one thread unpacks while others wait.
type Slot = Arc<Mutex<Option<Bytes>>>;

#[derive(Default)]
struct Index {
    records: Vec<Record>,
    /// The frame and the offset in its unpacked bytes.
    pieces: HashMap<Piece, (u32, u32)>,
}

#[derive(Clone, Copy)]
struct Record {
    start: u64,
    list: u32,
    data: u32,
}

impl Store {
    /// Opens or creates the file, and cuts off whatever a crash left torn.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).at("open", path)?;
        let length = file.metadata().at("open", path)?.len();
        let (mut records, mut marked, mut at) = (Vec::new(), 0, 0);
        while let Some(record) = Record::read(&file, at, length).at("read", path)? {
            at = record.end();
            if record.list == 0 { marked = at } else { records.push(record) }
        }
        let (index, ends, cache) = (RwLock::default(), Mutex::new((marked, marked)), Mutex::default());
        let store = Self { path: path.into(), file, index, ends, cache };
        for record in records {
            if record.start >= marked {
                if frame::verify(&store.read_frame(record)?).is_err() {
                    break;
                }
                store.ends.lock().0 = record.end();
            }
            store.index.write().add(record, Content(&store.read_bytes(record.start, record.list)?));
        }
        if store.size() < length {
            store.file.set_len(store.size()).at("repair", path)?;
        }
        Ok(store)
    }

    /// The bytes on disk.
    pub fn size(&self) -> u64 {
        self.ends.lock().0
    }

    pub fn has(&self, piece: &Piece) -> bool {
        self.index.read().pieces.contains_key(piece)
    }

    /// Up to `limit` of the pieces, as content.
    pub fn some_pieces(&self, limit: usize) -> Vec<u8> {
        self.index.read().pieces.keys().take(limit).flat_map(|piece| piece.0).collect()
    }

    pub fn append(&self, frame: Frame) -> Result<()> {
        let mut ends = self.ends.lock();
        let record = self.write(ends.0, &frame)?;
        ends.0 = record.end();
        self.index.write().add(record, Content(&frame.pieces));
        Ok(())
    }

    /// Adds those of the pieces that are not here yet.
    pub fn copy_from(&self, source: &dyn Source, pieces: impl IntoIterator<Item = Piece>) -> Result<()> {
        let wanted = frame::lacking(pieces, |piece| self.has(piece));
        match frame::ship(&wanted, self, source, &|frame| self.append(frame))? {
            0 => Ok(()),
            _ => Err(Error::Missing),
        }
    }

    /// Adds a table's encoding and gives its content.
    pub fn put(&self, table: &Table) -> Result<Bytes> {
        self.copy_from(table, Content(table.content()).pieces())?;
        Ok(table.content().clone())
    }

    /// Makes everything so far durable.
    pub fn flush(&self) -> Result<()> {
        let mut ends = self.ends.lock();
        if ends.0 != ends.1 {
            self.file.sync_data().at("flush", &self.path)?;
            let end = self.write(ends.0, &Frame::default())?.end();
            *ends = (end, end);
        }
        Ok(())
    }

    /// Frees the memory that only speeds up a transfer.
    pub fn rest(&self) {
        self.cache.lock().clear();
    }

    pub fn clear(&self) -> Result<()> {
        let mut ends = self.ends.lock();
        (*ends, *self.index.write()) = Default::default();
        self.rest();
        self.file.set_len(0).at("empty", &self.path)
    }

    /// Rewrites the file with only the live pieces. A crash leaves the old file or the new one.
    pub fn compact(&mut self, live: impl IntoIterator<Item = Piece>) -> Result<()> {
        let mut live = frame::lacking(live, |piece| !self.has(piece));
        let index = self.index.get_mut();
        live.sort_by_cached_key(|piece| index.pieces[piece]);
        let path = self.path.with_extension("new");
        File::create(&path).at("create", &path)?;
        let mut new = Self::open(&path)?;
        let copied = frame::ship(&live, self, &Table::default(), &|frame| new.append(frame)).and_then(|_| new.flush());
        copied.inspect_err(|_| drop(fs::remove_file(&path)))?;
        fs::rename(&path, &self.path).at("replace", &self.path)?;
        new.path = std::mem::take(&mut self.path);
        *self = new;
        self.path.parent().map_or(Ok(()), flush_folder)
    }

    pub(crate) fn frame_of(&self, piece: &Piece) -> Option<u32> {
        self.index.read().pieces.get(piece).map(|&(frame, _)| frame)
    }

    pub(crate) fn frame(&self, number: u32) -> Result<Frame> {
        let record = self.index.read().records[number as usize];
        self.read_frame(record)
    }

    /// The frames that hold wanted pieces and no others.
    pub(crate) fn frames_within(&self, wanted: &[Piece]) -> Result<HashSet<u32>> {
        let touched: HashSet<u32> = wanted.iter().filter_map(|piece| self.frame_of(piece)).collect();
        let wanted: HashSet<&Piece> = if touched.is_empty() { HashSet::new() } else { wanted.iter().collect() };
        let mut whole = HashSet::new();
        for number in touched {
            let record = self.index.read().records[number as usize];
            if Content(&self.read_bytes(record.start, record.list)?).pieces().all(|piece| wanted.contains(&piece)) {
                whole.insert(number);
            }
        }
        Ok(whole)
    }

    fn write(&self, at: u64, frame: &Frame) -> Result<Record> {
        let record =
            Record { start: at + HEADER as u64, list: frame.pieces.len() as u32, data: frame.data.len() as u32 };
        let head = [&MAGIC, &record.list.to_le_bytes(), &record.data.to_le_bytes(), &frame.pieces[..]].concat();
        self.file.write_all_at(&head, at).at("write", &self.path)?;
        self.file.write_all_at(&frame.data, at + head.len() as u64).at("write", &self.path)?;
        Ok(record)
    }

    fn read_frame(&self, record: Record) -> Result<Frame> {
        let mut data = self.read_bytes(record.start, record.list + record.data)?;
        Ok(Frame { pieces: data.split_to(record.list as usize), data })
    }

    fn read_bytes(&self, start: u64, length: u32) -> Result<Bytes> {
        let mut data = vec![0; length as usize];
        self.file.read_exact_at(&mut data, start).at("read", &self.path)?;
        Ok(data.into())
    }

    fn slot(&self, number: u32) -> Slot {
        let mut cache = self.cache.lock();
        let cached = cache.iter().position(|(frame, _)| *frame == number).and_then(|at| cache.remove(at));
        let slot = cached.map(|(_, slot)| slot).unwrap_or_default();
        cache.truncate(CACHED_FRAMES - 1);
        cache.push_front((number, slot.clone()));
        slot
    }
}

impl Source for Store {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        let Some((number, at)) = self.index.read().pieces.get(piece).copied() else { return Ok(None) };
        let data = match &mut *self.slot(number).lock() {
            Some(data) => data.clone(),
            empty => empty.insert(frame::unpack(&self.frame(number)?)?).clone(),
        };
        let checked = piece.check(data.slice(at as usize..at as usize + piece.size()));
        checked.ok_or_else(|| io::Error::other("it is damaged")).at("read", &self.path).map(Some)
    }
}

impl Index {
    fn add(&mut self, record: Record, list: Content<'_>) {
        let number = self.records.len() as u32;
        self.records.push(record);
        self.pieces.extend(list.spans().map(|(piece, at)| (piece, (number, at as u32))));
    }
}

impl Record {
    /// The record at an offset, if a whole and plausible one is there.
    fn read(file: &File, at: u64, length: u64) -> io::Result<Option<Self>> {
        let mut header = [[0; 4]; 3];
        if at + HEADER as u64 > length {
            return Ok(None);
        }
        file.read_exact_at(header.as_flattened_mut(), at)?;
        let [magic, list, data] = header;
        let record = Self { start: at + HEADER as u64, list: u32::from_le_bytes(list), data: u32::from_le_bytes(data) };
        let bounded = record.list as usize <= MAX_PIECES * PIECE_BYTES && u64::from(record.data) <= 2 * MAX_RAW;
        Ok((magic == MAGIC && bounded && record.end() <= length).then_some(record))
    }

    fn end(self) -> u64 {
        self.start + u64::from(self.list) + u64::from(self.data)
    }
}

/// Makes the names in a folder durable.
pub fn flush_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).at("flush", folder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Packer;

    fn add(store: &Store, data: &[u8]) -> Piece {
        let emit = |frame| store.append(frame);
        let mut packer = Packer::new(&emit);
        packer.add(Piece::of(data), data).unwrap();
        packer.flush().unwrap();
        Piece::of(data)
    }

    #[test]
    fn a_tail_torn_or_zeroed_at_any_byte_loses_nothing_that_was_flushed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("content");
        let store = Store::open(&path).unwrap();
        let kept = add(&store, b"flushed");
        store.flush().unwrap();
        let durable = store.size() as usize - HEADER;
        let torn = add(&store, b"not flushed");
        let whole = fs::read(&path).unwrap();
        for (cut, length) in (durable..whole.len()).flat_map(|cut| [(cut, cut), (cut, whole.len())]) {
            let mut damaged = whole[..cut].to_vec();
            damaged.resize(length, 0);
            fs::write(&path, damaged).unwrap();
            let store = Store::open(&path).unwrap();
            assert!(!store.has(&torn));
            let later = add(&store, b"later");
            let store = Store::open(&path).unwrap();
            assert_eq!(store.read(&kept).unwrap().unwrap(), "flushed");
            assert_eq!(store.read(&later).unwrap().unwrap(), "later");
        }
    }

    #[test]
    fn compaction_keeps_exactly_the_live_pieces() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("content");
        let mut store = Store::open(&path).unwrap();
        let (dead, live) = (add(&store, b"dead"), add(&store, b"live"));
        store.compact([live]).unwrap();
        let store = Store::open(&path).unwrap();
        assert_eq!((store.has(&dead), store.read(&live).unwrap().unwrap()), (false, "live".into()));
    }
}
