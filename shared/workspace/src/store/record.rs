//! The records of a content file, and finding them again after a crash or damage.
//!
//! A record is a header, a frame's piece list and its data. A record without pieces is a mark, written after a flush.
//! What lies before a mark was durable, so it is never cut off, whatever has happened to it since.

use std::{fs::File, io, os::unix::fs::FileExt};

use bstr::ByteSlice;
use bytes::Bytes;

use crate::{
    chunk::PIECE_BYTES,
    frame::{self, Frame, MAX_PIECES, MAX_RAW},
};

const MAGIC: [u8; 4] = *b"ORf1";
pub(super) const HEADER: u64 = 12;
/// How much is read at a time in the search for the record that follows damage.
const SEARCH_WINDOW: u64 = 1 << 20;

/// Where a record lies. `start` is the offset after its header.
#[derive(Clone, Copy)]
pub(super) struct Record {
    start: u64,
    list: u32,
    data: u32,
}

/// The usable records of a file.
#[derive(Default)]
pub(super) struct Layout {
    /// Without the marks.
    pub records: Vec<Record>,
    /// The end of the last mark.
    pub flushed: u64,
    /// Whatever follows was torn by a crash before it was flushed.
    pub end: u64,
}

/// Reads one file's records.
struct Reader<'a> {
    file: &'a File,
    length: u64,
}

impl Layout {
    /// Trusts the records up to the last mark that the headers lead to, and verifies the rest.
    pub fn read(file: &File, length: u64) -> io::Result<Self> {
        let reader = Reader { file, length };
        let mut layout = Self::default();
        while let Some(record) = reader.plausible_at(layout.end)? {
            layout.push(record);
        }
        layout
            .records
            .retain(|record| record.end() <= layout.flushed);
        layout.end = layout.flushed;

        let verified = reader.verified_from(layout.end)?;
        let last_mark = verified
            .iter()
            .rfind(|record| record.is_mark())
            .map_or(0, |mark| mark.end());
        for record in verified {
            if record.offset() != layout.end {
                if record.end() > last_mark {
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

    fn push(&mut self, record: Record) {
        self.end = record.end();
        if record.is_mark() {
            self.flushed = self.end;
        } else {
            self.records.push(record);
        }
    }
}

impl Record {
    /// Writes a frame as the record at an offset. An empty frame makes a mark.
    pub fn write(file: &File, offset: u64, frame: &Frame) -> io::Result<Self> {
        let record = Self {
            start: offset + HEADER,
            list: frame.pieces.len() as u32,
            data: frame.data.len() as u32,
        };
        let head = [&record.header()[..], &frame.pieces].concat();
        file.write_all_at(&head, offset)?;
        file.write_all_at(&frame.data, offset + head.len() as u64)?;
        Ok(record)
    }

    pub fn read_list(self, file: &File) -> io::Result<Bytes> {
        read_bytes(file, self.start, self.list.into())
    }

    pub fn read_frame(self, file: &File) -> io::Result<Frame> {
        let mut data = read_bytes(file, self.start, self.end() - self.start)?;
        Ok(Frame {
            pieces: data.split_to(self.list as usize),
            data,
        })
    }

    pub fn end(self) -> u64 {
        self.start + u64::from(self.list) + u64::from(self.data)
    }

    fn offset(self) -> u64 {
        self.start - HEADER
    }

    fn is_mark(self) -> bool {
        self.list == 0 && self.data == 0
    }

    fn is_bounded(self) -> bool {
        let list_fits = (1..=MAX_PIECES * PIECE_BYTES).contains(&(self.list as usize));
        self.is_mark() || list_fits && u64::from(self.data) <= 2 * MAX_RAW
    }

    fn header(self) -> Vec<u8> {
        [MAGIC, self.list.to_le_bytes(), self.data.to_le_bytes()].concat()
    }
}

impl Reader<'_> {
    /// The record that the header at an offset describes, and whether that header starts as one should.
    fn header_at(&self, offset: u64) -> io::Result<(Record, bool)> {
        let mut header = [[0; 4]; 3];
        self.file.read_exact_at(header.as_flattened_mut(), offset)?;
        let [magic, list, data] = header;
        let record = Record {
            start: offset + HEADER,
            list: u32::from_le_bytes(list),
            data: u32::from_le_bytes(data),
        };
        Ok((record, magic == MAGIC))
    }

    fn plausible_at(&self, offset: u64) -> io::Result<Option<Record>> {
        if offset + HEADER > self.length {
            return Ok(None);
        }
        let (record, has_magic) = self.header_at(offset)?;
        Ok((has_magic && record.is_bounded() && record.end() <= self.length).then_some(record))
    }

    fn holds_its_pieces(&self, record: Record) -> io::Result<bool> {
        Ok(record.is_mark() || frame::verify(&record.read_frame(self.file)?).is_ok())
    }

    /// Every record from an offset on that holds what it lists, passing over whatever lies between them.
    fn verified_from(&self, mut offset: u64) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        while offset < self.length {
            match self.plausible_at(offset)? {
                Some(record) if self.holds_its_pieces(record)? => {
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
        while offset + HEADER <= self.length {
            let window = read_bytes(self.file, offset, SEARCH_WINDOW.min(self.length - offset))?;
            if let Some(found) = window.find(MAGIC) {
                return Ok(offset + found as u64);
            }
            offset += (window.len() - MAGIC.len() + 1) as u64;
        }
        Ok(self.length)
    }

    /// Rewrites the header of the damaged record between two offsets, if either of its two lengths is still right.
    fn repair_header(&self, offset: u64, end: u64) -> io::Result<Option<Record>> {
        let Some(body) = (end - offset)
            .checked_sub(HEADER)
            .and_then(|body| u32::try_from(body).ok())
        else {
            return Ok(None);
        };
        let (damaged, _) = self.header_at(offset)?;
        let trusting_list = body
            .checked_sub(damaged.list)
            .map(|data| Record { data, ..damaged });
        let trusting_data = body
            .checked_sub(damaged.data)
            .map(|list| Record { list, ..damaged });
        for record in trusting_list.into_iter().chain(trusting_data) {
            if record.is_bounded() && self.holds_its_pieces(record)? {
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
