//! The records of a store's file, and finding them again after a crash or damage.
//!
//! A record is a header, a frame's chunk list and the frame's data. The header is a magic number
//! and the two lengths, 4 little-endian bytes each. A record without chunks is a flush mark, which
//! is written after each flush. What lies before a mark was durable, so it is never cut off, even
//! if it has been damaged since.

use std::{fs::File, io, os::unix::fs::FileExt};

use bstr::ByteSlice;
use bytes::Bytes;

use crate::frame::{self, Frame, MAX_FRAME_BYTES, MAX_FRAME_LIST_BYTES};

const MAGIC: [u8; 4] = *b"ORf1";
pub(super) const HEADER_BYTES: u64 = 12;
/// How much is read at a time in the search for the record that follows damage.
const SEARCH_WINDOW_BYTES: u64 = 1 << 20;

/// Where a record lies in the file.
#[derive(Clone, Copy)]
pub(super) struct FrameRecord {
    /// The offset just after the header.
    body_start: u64,
    list_bytes: u32,
    data_bytes: u32,
}

/// The usable records of a file.
#[derive(Default)]
pub(super) struct StoreLayout {
    /// The records that hold frames, in order. Flush marks are left out.
    pub records: Vec<FrameRecord>,
    /// The end of the last flush mark.
    pub flushed: u64,
    /// The end of the last usable record. A crash tore whatever follows before it was flushed.
    pub end: u64,
}

/// A header as it was read, which may be damaged or no header at all.
struct UncheckedHeader {
    record: FrameRecord,
    has_magic: bool,
}

/// Reads the records of one file.
struct RecordReader<'a> {
    file: &'a File,
    length: u64,
}

impl StoreLayout {
    /// Finds the records of a file of `length` bytes, and rewrites damaged headers where it can.
    pub fn read(file: &File, length: u64) -> io::Result<Self> {
        let reader = RecordReader { file, length };
        let mut layout = Self::default();

        // Follow the headers as far as they lead, and trust the records up to the last flush mark.
        while let Some(record) = reader.plausible_at(layout.end)? {
            layout.push(record);
        }
        layout
            .records
            .retain(|record| record.end() <= layout.flushed);
        layout.end = layout.flushed;

        // Whatever follows that mark is either unflushed or behind damage, so check its hashes.
        let verified = reader.verified_from(layout.end)?;
        let last_mark_end = verified
            .iter()
            .rfind(|record| record.is_flush_mark())
            .map_or(0, |mark| mark.end());
        for record in verified {
            let follows_gap = record.offset() != layout.end;
            if follows_gap {
                if record.end() > last_mark_end {
                    // No flush came after the gap, so the gap is a torn write and not damage.
                    break;
                }
                if let Some(repaired) = reader.repair_header(layout.end, record.offset())? {
                    layout.push(repaired);
                }
            }
            layout.push(record);
        }
        Ok(layout)
    }

    fn push(&mut self, record: FrameRecord) {
        self.end = record.end();
        if record.is_flush_mark() {
            self.flushed = self.end;
        } else {
            self.records.push(record);
        }
    }
}

impl FrameRecord {
    /// Writes a frame as the record at an offset. An empty frame makes a flush mark.
    pub fn write(file: &File, offset: u64, frame: &Frame) -> io::Result<Self> {
        let record = Self {
            body_start: offset + HEADER_BYTES,
            list_bytes: frame.pieces.len() as u32,
            data_bytes: frame.data.len() as u32,
        };
        let head = [&record.header()[..], &frame.pieces].concat();
        file.write_all_at(&head, offset)?;
        file.write_all_at(&frame.data, offset + head.len() as u64)?;
        Ok(record)
    }

    pub fn read_chunk_list(self, file: &File) -> io::Result<Bytes> {
        read_bytes(file, self.body_start, self.list_bytes.into())
    }

    pub fn read_frame(self, file: &File) -> io::Result<Frame> {
        let mut data = read_bytes(file, self.body_start, self.end() - self.body_start)?;
        Ok(Frame {
            pieces: data.split_to(self.list_bytes as usize),
            data,
        })
    }

    /// The offset just after the record.
    pub fn end(self) -> u64 {
        self.body_start + u64::from(self.list_bytes) + u64::from(self.data_bytes)
    }

    /// Where the header starts.
    fn offset(self) -> u64 {
        self.body_start - HEADER_BYTES
    }

    fn is_flush_mark(self) -> bool {
        self.list_bytes == 0 && self.data_bytes == 0
    }

    fn is_within_bounds(self) -> bool {
        let list_fits = (1..=MAX_FRAME_LIST_BYTES).contains(&(self.list_bytes as usize));
        let data_fits = u64::from(self.data_bytes) <= 2 * MAX_FRAME_BYTES;
        self.is_flush_mark() || (list_fits && data_fits)
    }

    fn header(self) -> Vec<u8> {
        [
            MAGIC,
            self.list_bytes.to_le_bytes(),
            self.data_bytes.to_le_bytes(),
        ]
        .concat()
    }
}

impl RecordReader<'_> {
    fn header_at(&self, offset: u64) -> io::Result<UncheckedHeader> {
        let mut header = [[0; 4]; 3];
        self.file.read_exact_at(header.as_flattened_mut(), offset)?;
        let [magic, list, data] = header;
        let record = FrameRecord {
            body_start: offset + HEADER_BYTES,
            list_bytes: u32::from_le_bytes(list),
            data_bytes: u32::from_le_bytes(data),
        };
        Ok(UncheckedHeader {
            record,
            has_magic: magic == MAGIC,
        })
    }

    /// The record at an offset, if its header looks right. Its body is not read.
    fn plausible_at(&self, offset: u64) -> io::Result<Option<FrameRecord>> {
        if offset + HEADER_BYTES > self.length {
            return Ok(None);
        }
        let UncheckedHeader { record, has_magic } = self.header_at(offset)?;
        let is_plausible = has_magic && record.is_within_bounds() && record.end() <= self.length;
        Ok(is_plausible.then_some(record))
    }

    fn holds_its_chunks(&self, record: FrameRecord) -> io::Result<bool> {
        Ok(record.is_flush_mark() || frame::verify(&record.read_frame(self.file)?).is_ok())
    }

    /// Every record from an offset on that holds the chunks that it lists. Whatever lies between
    /// such records is passed over.
    fn verified_from(&self, mut offset: u64) -> io::Result<Vec<FrameRecord>> {
        let mut records = Vec::new();
        while offset < self.length {
            match self.plausible_at(offset)? {
                Some(record) if self.holds_its_chunks(record)? => {
                    offset = record.end();
                    records.push(record);
                }
                _ => offset = self.next_magic(offset + 1)?,
            }
        }
        Ok(records)
    }

    /// The next offset at which a header may start, or the end of the file.
    fn next_magic(&self, mut offset: u64) -> io::Result<u64> {
        while offset + HEADER_BYTES <= self.length {
            let window = read_bytes(
                self.file,
                offset,
                SEARCH_WINDOW_BYTES.min(self.length - offset),
            )?;
            if let Some(found) = window.find(MAGIC) {
                return Ok(offset + found as u64);
            }
            // Windows overlap, so that a magic number across two of them is found.
            offset += (window.len() - MAGIC.len() + 1) as u64;
        }
        Ok(self.length)
    }

    /// Rewrites the header of the damaged record from `offset` to `end`. The record's size is
    /// known, so this works if either of the two lengths in the header is still right.
    fn repair_header(&self, offset: u64, end: u64) -> io::Result<Option<FrameRecord>> {
        let body_bytes = (end - offset).checked_sub(HEADER_BYTES);
        let Some(body_bytes) = body_bytes.and_then(|bytes| u32::try_from(bytes).ok()) else {
            return Ok(None);
        };

        let damaged = self.header_at(offset)?.record;
        let trusting_list = body_bytes
            .checked_sub(damaged.list_bytes)
            .map(|data_bytes| FrameRecord {
                data_bytes,
                ..damaged
            });
        let trusting_data = body_bytes
            .checked_sub(damaged.data_bytes)
            .map(|list_bytes| FrameRecord {
                list_bytes,
                ..damaged
            });
        for record in trusting_list.into_iter().chain(trusting_data) {
            if record.is_within_bounds() && self.holds_its_chunks(record)? {
                self.file.write_all_at(&record.header(), offset)?;
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

fn read_bytes(file: &File, offset: u64, length: u64) -> io::Result<Bytes> {
    let mut data = vec![0; length as usize];
    file.read_exact_at(&mut data, offset)?;
    Ok(data.into())
}
