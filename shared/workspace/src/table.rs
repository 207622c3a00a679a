//! A sorted map that is its own encoding: one buffer, and an offset for each row.
//!
//! A row is the key's length (2 bytes), the value's length (4 bytes), the key and the value. Keys strictly ascend.

use std::{
    cmp::Ordering,
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use crate::{Content, Error, Piece, Result, Source, chunk::TABLES};

const HEADER: usize = 6;

#[derive(Clone, Default)]
pub struct Table(Arc<Inner>);

#[derive(Default)]
struct Inner {
    data: Bytes,
    rows: Vec<u32>,
    content: OnceLock<Bytes>,
}

/// A key with its value in each of two tables.
pub type Pair<'a> = (&'a [u8], Option<&'a [u8]>, Option<&'a [u8]>);

/// Takes rows in ascending order.
#[derive(Default)]
pub struct Builder {
    data: Vec<u8>,
    rows: Vec<u32>,
}

impl Builder {
    /// With room for a table a little larger than this one.
    pub fn like(table: &Table) -> Self {
        let room = |length: usize| length + length / 16;
        Self {
            data: Vec::with_capacity(room(table.data().len())),
            rows: Vec::with_capacity(room(table.len())),
        }
    }

    /// Adds a row whose value is the parts, joined.
    pub fn push(&mut self, key: &[u8], value: &[&[u8]]) {
        self.rows.push(self.data.len() as u32);
        self.data.extend((key.len() as u16).to_le_bytes());
        self.data
            .extend((value.iter().map(|part| part.len()).sum::<usize>() as u32).to_le_bytes());
        self.data.extend(key);
        value.iter().for_each(|part| self.data.extend(*part));
    }

    pub fn finish(mut self) -> Table {
        self.data.shrink_to_fit();
        Table(Arc::new(Inner {
            data: self.data.into(),
            rows: self.rows,
            content: OnceLock::new(),
        }))
    }
}

impl Table {
    /// Checks an encoding from anywhere, with `valid` for each row.
    pub fn parse(data: Bytes, valid: impl Fn(&[u8], &[u8]) -> bool) -> Option<Self> {
        let mut rows = Vec::new();
        let mut at = 0;
        let mut last = None;
        while at < data.len() {
            let (key, value) =
                row(&data[at..]).filter(|(key, value)| last < Some(*key) && valid(key, value))?;
            rows.push(u32::try_from(at).ok()?);
            at += HEADER + key.len() + value.len();
            last = Some(key);
        }
        Some(Self(Arc::new(Inner {
            data,
            rows,
            content: OnceLock::new(),
        })))
    }

    pub fn load(
        content: &[u8],
        source: &dyn Source,
        valid: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Result<Self> {
        Self::parse(Content(content).load(source)?.into(), valid)
            .ok_or(Error::Malformed("a list of files"))
    }

    pub fn data(&self) -> &Bytes {
        &self.0.data
    }

    /// The pieces of the encoding, which also identify the table.
    pub fn content(&self) -> &Bytes {
        self.0.content.get_or_init(|| TABLES.content(&self.0.data))
    }

    pub fn len(&self) -> usize {
        self.0.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.rows.is_empty()
    }

    pub fn at(&self, number: usize) -> (&[u8], &[u8]) {
        self.row(self.0.rows[number])
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.0.rows.iter().map(|&at| self.row(at))
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.search(key, 0..self.len()).ok()
    }

    /// Like [`Self::find`], and quicker for a key at or soon after row `next`. `next` becomes the first row after the key.
    pub fn seek(&self, key: &[u8], next: &mut usize) -> Option<usize> {
        let mut low = 0;
        let mut probe = *next;
        let mut stride = 1;
        let found = loop {
            match self.0.rows.get(probe).map(|&at| self.row(at).0.cmp(key)) {
                Some(Ordering::Equal) => break Ok(probe),
                Some(Ordering::Less) => {
                    (low, probe, stride) = (probe + 1, probe + stride, stride * 2)
                }
                _ => break self.search(key, low..probe.min(self.len())),
            }
        };
        *next = found.map_or_else(|after| after, |number| number + 1);
        found.ok()
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.find(key).map(|number| self.at(number).1)
    }

    /// Whether any key is a path inside the folder.
    pub fn has_below(&self, folder: &[u8]) -> bool {
        let start = [folder, b"/"].concat();
        let first = self
            .0
            .rows
            .partition_point(|&at| self.row(at).0 < &start[..]);
        first < self.len() && self.at(first).0.starts_with(&start)
    }

    /// Every key of either table, in order.
    pub fn join<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Pair<'a>> {
        let mut left = self.rows().peekable();
        let mut right = other.rows().peekable();
        std::iter::from_fn(move || {
            let order = match (left.peek(), right.peek()) {
                (Some(left), Some(right)) => left.0.cmp(right.0),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            let left = left.next_if(|_| order.is_le());
            let right = right.next_if(|_| order.is_ge());
            Some((
                left.or(right)?.0,
                left.map(|row| row.1),
                right.map(|row| row.1),
            ))
        })
    }

    fn search(&self, key: &[u8], rows: Range<usize>) -> Result<usize, usize> {
        let found = self.0.rows[rows.clone()].binary_search_by(|&at| self.row(at).0.cmp(key));
        found
            .map(|number| rows.start + number)
            .map_err(|number| rows.start + number)
    }

    fn row(&self, at: u32) -> (&[u8], &[u8]) {
        row(&self.0.data[at as usize..]).expect("rows were checked when the table was made")
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.data == other.0.data
    }
}

/// The pieces of the table's own encoding.
impl Source for Table {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        let start = Content(self.content())
            .spans()
            .find(|(own, _)| own == piece)
            .map(|(_, at)| at as usize);
        Ok(start.map(|start| self.0.data.slice(start..start + piece.size())))
    }
}

fn row(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[k0, k1, v0, v1, v2, v3], rest) = data.split_first_chunk::<HEADER>()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes([k0, k1]).into())?;
    Some((
        key,
        rest.get(..u32::from_le_bytes([v0, v1, v2, v3]) as usize)?,
    ))
}
