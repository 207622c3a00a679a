//! Content on disk: one append-only file of frames, so that one flush makes any number of files durable.
//!
//! A piece that turns out to be damaged counts as absent from then on, so that it can be stored again.

mod record;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::record::{Layout, Record};
use crate::{
    At, Content, Error, Piece, Result, Source,
    frame::{self, Frame},
    table::Table,
};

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
    /// Frames that must not be passed on as they are stored.
    damaged: HashSet<u32>,
}

impl Store {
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
        let layout = Layout::read(&file, length).at("read", path)?;
        let mut index = Index::default();
        for record in layout.records {
            index.add(record, Content(&record.read_list(&file).at("read", path)?));
        }
        if layout.end < length {
            file.set_len(layout.end).at("repair", path)?;
        }
        let ends = Mutex::new((layout.end, layout.flushed));
        Ok(Self {
            path: path.into(),
            file,
            index: RwLock::new(index),
            ends,
            cache: Mutex::default(),
        })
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
        self.index
            .read()
            .pieces
            .keys()
            .take(limit)
            .flat_map(|piece| piece.0)
            .collect()
    }

    pub fn append(&self, frame: Frame) -> Result<()> {
        let mut ends = self.ends.lock();
        let record = self.write(ends.0, &frame)?;
        ends.0 = record.end();
        self.index.write().add(record, Content(&frame.pieces));
        Ok(())
    }

    /// Adds those of the pieces that are not here yet.
    pub fn copy_from(
        &self,
        source: &dyn Source,
        pieces: impl IntoIterator<Item = Piece>,
    ) -> Result<()> {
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

    /// Replaces the file with one that has only the live pieces, and opens that. A crash leaves the old or the new.
    pub fn compact(&self, live: impl IntoIterator<Item = Piece>) -> Result<Self> {
        let mut live = frame::lacking(live, |piece| !self.has(piece));
        live.sort_by_cached_key(|piece| self.index.read().pieces.get(piece).copied());
        let path = self.path.with_extension("new");
        File::create(&path).at("create", &path)?;
        let mut new = Self::open(&path)?;
        let copied = frame::ship(&live, self, &Table::default(), &|frame| new.append(frame))
            .and_then(|_| new.flush());
        copied.inspect_err(|_| drop(fs::remove_file(&path)))?;
        fs::rename(&path, &self.path).at("replace", &self.path)?;
        new.path.clone_from(&self.path);
        Ok(new)
    }

    pub(crate) fn frame_of(&self, piece: &Piece) -> Option<u32> {
        self.index.read().pieces.get(piece).map(|&(frame, _)| frame)
    }

    pub(crate) fn frame(&self, number: u32) -> Result<Frame> {
        let record = self.index.read().records[number as usize];
        record.read_frame(&self.file).at("read", &self.path)
    }

    /// The frames that hold wanted pieces and no others.
    pub(crate) fn frames_within(&self, wanted: &[Piece]) -> Result<HashSet<u32>> {
        let touched: HashSet<u32> = wanted
            .iter()
            .filter_map(|piece| self.frame_of(piece))
            .collect();
        let wanted: HashSet<&Piece> = if touched.is_empty() {
            HashSet::new()
        } else {
            wanted.iter().collect()
        };
        let mut whole = HashSet::new();
        for number in touched {
            let record = self.index.read().records[number as usize];
            let list = record.read_list(&self.file).at("read", &self.path)?;
            let is_damaged = self.index.read().damaged.contains(&number);
            if !is_damaged && Content(&list).pieces().all(|piece| wanted.contains(&piece)) {
                whole.insert(number);
            }
        }
        Ok(whole)
    }

    fn write(&self, offset: u64, frame: &Frame) -> Result<Record> {
        Record::write(&self.file, offset, frame).at("write", &self.path)
    }

    fn slot(&self, number: u32) -> Slot {
        let mut cache = self.cache.lock();
        let cached = cache
            .iter()
            .position(|(frame, _)| *frame == number)
            .and_then(|at| cache.remove(at));
        let slot = cached.map(|(_, slot)| slot).unwrap_or_default();
        cache.truncate(CACHED_FRAMES - 1);
        cache.push_front((number, slot.clone()));
        slot
    }
}

impl Source for Store {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        let Some((number, at)) = self.index.read().pieces.get(piece).copied() else {
            return Ok(None);
        };
        let data = match &mut *self.slot(number).lock() {
            Some(data) => data.clone(),
            empty => match frame::unpack(&self.frame(number)?) {
                Ok(data) => empty.insert(data).clone(),
                Err(_) => {
                    self.index.write().forget(number, |_| true);
                    return Ok(None);
                }
            },
        };
        let checked = piece.check(data.slice(at as usize..at as usize + piece.size()));
        if checked.is_none() {
            self.index.write().forget(number, |stored| stored == piece);
        }
        Ok(checked)
    }
}

impl Index {
    fn add(&mut self, record: Record, list: Content<'_>) {
        let number = self.records.len() as u32;
        self.records.push(record);
        self.pieces
            .extend(list.spans().map(|(piece, at)| (piece, (number, at as u32))));
    }

    /// Marks a frame as damaged, and drops those of its pieces that are lost.
    fn forget(&mut self, frame: u32, is_lost: impl Fn(&Piece) -> bool) {
        self.damaged.insert(frame);
        self.pieces
            .retain(|piece, (holder, _)| *holder != frame || !is_lost(piece));
    }
}

/// Makes the names in a folder durable.
pub fn flush_folder(folder: &Path) -> Result<()> {
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .at("flush", folder)
}

#[cfg(test)]
mod tests {
    use super::{record::HEADER, *};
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
        let durable = (store.size() - HEADER) as usize;
        let torn = add(&store, b"not flushed");
        let whole = fs::read(&path).unwrap();
        for (cut, length) in (durable..whole.len()).flat_map(|cut| [(cut, cut), (cut, whole.len())])
        {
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
    fn a_flipped_bit_anywhere_costs_at_most_its_own_frame_and_in_a_header_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("content");
        let store = Store::open(&path).unwrap();
        let mut stored = Vec::new();
        for text in ["first", "second", "third"] {
            let body = store.size() + HEADER;
            let piece = add(&store, text.as_bytes());
            stored.push((piece, text, body..store.size()));
            store.flush().unwrap();
        }
        let whole = fs::read(&path).unwrap();
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            fs::write(&path, damaged).unwrap();
            add(&Store::open(&path).unwrap(), b"later");
            let store = Store::open(&path).unwrap();
            for (piece, text, body) in &stored {
                match store.read(piece).unwrap() {
                    Some(data) => assert_eq!(data, text, "bit {bit}"),
                    None => assert!(
                        body.contains(&(bit as u64 / 8)) && !store.has(piece),
                        "bit {bit} lost {text}"
                    ),
                }
            }
            assert!(store.has(&Piece::of(b"later")), "bit {bit}");
        }
    }

    #[test]
    fn compaction_keeps_exactly_the_live_pieces() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("content");
        let store = Store::open(&path).unwrap();
        let dead = add(&store, b"dead");
        let live = add(&store, b"live");
        store.compact([live]).unwrap();
        let store = Store::open(&path).unwrap();
        assert_eq!(
            (store.has(&dead), store.read(&live).unwrap().unwrap()),
            (false, "live".into())
        );
    }
}
