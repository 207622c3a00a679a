//! A sorted map that is its own encoding: one buffer, and an offset for each row.
//!
//! A row is the key's length (2 bytes), the value's length (4 bytes), the key and the value. The
//! lengths are little-endian. Keys strictly ascend.

use std::{
    cmp::Ordering,
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use crate::{ChunkId, ChunkList, ChunkSource, Error, Result, chunk::TABLE_CHUNKER};

const ROW_HEADER_BYTES: usize = 6;

/// An immutable map from bytes to bytes, sorted by key. Clones share their data.
#[derive(Clone, Default)]
pub struct Table(Arc<TableData>);

#[derive(Default)]
struct TableData {
    encoding: Bytes,
    row_offsets: Vec<u32>,
    /// The chunk list of `encoding`, worked out when it is first asked for.
    chunk_list: OnceLock<Bytes>,
}

/// A key with its value in each of two tables. At least one of the tables has the key.
pub(crate) struct JoinedRow<'a> {
    pub key: &'a [u8],
    pub left: Option<&'a [u8]>,
    pub right: Option<&'a [u8]>,
}

/// Makes a [`Table`] from rows that are pushed in ascending order of their keys.
#[derive(Default)]
pub struct TableBuilder {
    encoding: Vec<u8>,
    row_offsets: Vec<u32>,
}

impl TableBuilder {
    /// A builder with room for a table a little larger than the given one.
    pub fn like(table: &Table) -> Self {
        let bytes = table.encoding().len();
        let rows = table.len();
        Self {
            encoding: Vec::with_capacity(bytes + bytes / 16),
            row_offsets: Vec::with_capacity(rows + rows / 16),
        }
    }

    /// Adds a row whose value is the parts, joined. The key must come after every earlier key.
    pub fn push(&mut self, key: &[u8], value_parts: &[&[u8]]) {
        let value_length: usize = value_parts.iter().map(|part| part.len()).sum();
        self.row_offsets.push(self.encoding.len() as u32);
        self.encoding.extend((key.len() as u16).to_le_bytes());
        self.encoding.extend((value_length as u32).to_le_bytes());
        self.encoding.extend_from_slice(key);
        for part in value_parts {
            self.encoding.extend_from_slice(part);
        }
    }

    /// The table of the rows so far.
    pub fn finish(mut self) -> Table {
        self.encoding.shrink_to_fit();
        Table::new(self.encoding.into(), self.row_offsets)
    }
}

impl Table {
    fn new(encoding: Bytes, row_offsets: Vec<u32>) -> Self {
        Self(Arc::new(TableData {
            encoding,
            row_offsets,
            chunk_list: OnceLock::new(),
        }))
    }

    /// Checks an untrusted encoding. `is_valid` is asked about the key and the value of each row.
    pub fn parse(encoding: Bytes, is_valid: impl Fn(&[u8], &[u8]) -> bool) -> Option<Self> {
        let mut row_offsets = Vec::new();
        let mut offset = 0;
        let mut previous_key = None;
        while offset < encoding.len() {
            let (key, value) = decode_row(&encoding[offset..])?;
            let ascends = previous_key.is_none_or(|previous| previous < key);
            if !ascends || !is_valid(key, value) {
                return None;
            }
            row_offsets.push(u32::try_from(offset).ok()?);
            offset += ROW_HEADER_BYTES + key.len() + value.len();
            previous_key = Some(key);
        }
        Some(Self::new(encoding, row_offsets))
    }

    /// Reads the chunks of an encoding, and checks it as [`Self::parse`] does.
    pub fn load(
        chunk_list: &[u8],
        source: &dyn ChunkSource,
        is_valid: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Result<Self> {
        let encoding = ChunkList(chunk_list).load(source)?;
        Self::parse(encoding.into(), is_valid).ok_or(Error::Malformed("a list of files"))
    }

    /// The table's encoding.
    pub fn encoding(&self) -> &Bytes {
        &self.0.encoding
    }

    /// The chunk list of the encoding, which also identifies the table.
    pub fn chunk_list(&self) -> &Bytes {
        self.0
            .chunk_list
            .get_or_init(|| TABLE_CHUNKER.chunk_list(self.encoding()))
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.row_offsets.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.0.row_offsets.is_empty()
    }

    /// The key and the value of a row, counted from 0. Panics if there is no such row.
    pub fn at(&self, row: usize) -> (&[u8], &[u8]) {
        self.row_at_offset(self.0.row_offsets[row])
    }

    /// Every key with its value, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.0
            .row_offsets
            .iter()
            .map(|&offset| self.row_at_offset(offset))
    }

    /// The number of the row that has a key.
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.binary_search(key, 0..self.len()).ok()
    }

    /// The value of a key.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let (_, value) = self.at(self.find(key)?);
        Some(value)
    }

    /// Like [`Self::find`], but quicker for a key at or soon after `next_row`. It sets `next_row`
    /// to the first row after the key, ready for the next of a series of ascending keys.
    pub(crate) fn seek(&self, key: &[u8], next_row: &mut usize) -> Option<usize> {
        let found = self.gallop(key, *next_row);
        *next_row = match found {
            Ok(row) => row + 1,
            Err(row_after) => row_after,
        };
        found.ok()
    }

    /// Whether any key is a path inside the folder.
    pub(crate) fn has_below(&self, folder: &[u8]) -> bool {
        let prefix = [folder, b"/"].concat();
        let offsets = &self.0.row_offsets;
        let first = offsets.partition_point(|&offset| self.key_at_offset(offset) < &prefix[..]);
        offsets
            .get(first)
            .is_some_and(|&offset| self.key_at_offset(offset).starts_with(&prefix))
    }

    /// Every key of either table, in order. This table is the left one.
    pub(crate) fn join<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = JoinedRow<'a>> {
        let mut left_rows = self.rows().peekable();
        let mut right_rows = other.rows().peekable();
        std::iter::from_fn(move || {
            let order = match (left_rows.peek(), right_rows.peek()) {
                (Some((left_key, _)), Some((right_key, _))) => left_key.cmp(right_key),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            let left = if order.is_le() {
                left_rows.next()
            } else {
                None
            };
            let right = if order.is_ge() {
                right_rows.next()
            } else {
                None
            };
            let (key, _) = left.or(right)?;
            Some(JoinedRow {
                key,
                left: left.map(|(_, value)| value),
                right: right.map(|(_, value)| value),
            })
        })
    }

    /// Probes from `start` on in doubling strides, and then searches within the last stride. The
    /// result is that of [`Self::binary_search`] over all rows, wherever `start` is.
    fn gallop(&self, key: &[u8], start: usize) -> Result<usize, usize> {
        let mut low = 0;
        let mut probe = start;
        let mut stride = 1;
        while let Some(&offset) = self.0.row_offsets.get(probe) {
            match self.key_at_offset(offset).cmp(key) {
                Ordering::Equal => return Ok(probe),
                Ordering::Greater => break,
                Ordering::Less => {
                    low = probe + 1;
                    probe += stride;
                    stride *= 2;
                }
            }
        }
        self.binary_search(key, low..probe.min(self.len()))
    }

    /// The row that has the key, or else the row before which the key would go.
    fn binary_search(&self, key: &[u8], rows: Range<usize>) -> Result<usize, usize> {
        let start = rows.start;
        let offsets = &self.0.row_offsets[rows];
        match offsets.binary_search_by(|&offset| self.key_at_offset(offset).cmp(key)) {
            Ok(position) => Ok(start + position),
            Err(position) => Err(start + position),
        }
    }

    fn key_at_offset(&self, offset: u32) -> &[u8] {
        self.row_at_offset(offset).0
    }

    fn row_at_offset(&self, offset: u32) -> (&[u8], &[u8]) {
        decode_row(&self.0.encoding[offset as usize..])
            .expect("rows were checked when the table was made")
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.encoding() == other.encoding()
    }
}

/// A table is a source of the chunks of its own encoding.
impl ChunkSource for Table {
    fn read(&self, wanted: &ChunkId) -> Result<Option<Bytes>> {
        for (chunk, offset) in ChunkList(self.chunk_list()).with_offsets() {
            if chunk == *wanted {
                let start = offset as usize;
                return Ok(Some(self.encoding().slice(start..start + chunk.size())));
            }
        }
        Ok(None)
    }
}

/// The key and the value of the row at the start of `data`, or `None` if the row is cut short.
fn decode_row(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key_length, rest) = data.split_first_chunk()?;
    let (value_length, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
    let value = rest.get(..u32::from_le_bytes(*value_length) as usize)?;
    Some((key, value))
}
