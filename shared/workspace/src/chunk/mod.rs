//! Content addressing. Bytes are cut into pieces at points that their content picks, so an edit changes few pieces.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
    thread,
};

use bytes::Bytes;
use fastcdc::v2020::FastCDC;
use rustix::fs::Mode;

use crate::{At, Error, Result, parallel::join, root::READ};

/// The size of a [`Piece`] on the wire and on disk.
pub const PIECE_BYTES: usize = 36;
/// How much is read at a time: several of the largest pieces.
const WINDOW: usize = 4 << 20;

/// The lengths of pieces.
#[derive(Clone, Copy)]
pub struct Cut {
    pub min: u32,
    average: u32,
    pub max: u32,
}

/// For files. Large enough that most files are one piece, and that listing a gigabyte takes little over 100 kB.
pub const FILES: Cut = Cut {
    min: 128 << 10,
    average: 256 << 10,
    max: 1 << 20,
};
/// For manifests and indexes, where one changed line should cost little.
pub const TABLES: Cut = Cut {
    min: 4 << 10,
    average: 16 << 10,
    max: 64 << 10,
};

/// The hash and length of some bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Piece(pub [u8; PIECE_BYTES]);

/// A list of pieces that stands for their bytes, joined.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct Content<'a>(pub &'a [u8]);

/// A place that may have a piece's bytes. It checks them against the hash.
pub trait Source: Sync {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>>;
}

/// Pieces in ordinary files, which may change at any time.
#[derive(Default)]
pub struct Located(HashMap<Piece, (Arc<Path>, u64)>);

impl Piece {
    pub fn of(data: &[u8]) -> Self {
        let mut piece = [0; PIECE_BYTES];
        piece[..32].copy_from_slice(blake3::hash(data).as_bytes());
        piece[32..].copy_from_slice(&(data.len() as u32).to_le_bytes());
        Self(piece)
    }

    pub fn size(&self) -> usize {
        u32::from_le_bytes([self.0[32], self.0[33], self.0[34], self.0[35]]) as usize
    }

    /// The bytes, if they are this piece.
    pub fn check(&self, data: Bytes) -> Option<Bytes> {
        (Self::of(&data) == *self).then_some(data)
    }
}

impl<'a> Content<'a> {
    pub fn pieces(self) -> impl ExactSizeIterator<Item = Piece> + DoubleEndedIterator + Clone + 'a {
        self.0.as_chunks().0.iter().copied().map(Piece)
    }

    /// Each piece with its offset.
    pub fn spans(self) -> impl Iterator<Item = (Piece, u64)> + 'a {
        self.pieces().scan(0, |end, piece| {
            Some((piece, std::mem::replace(end, *end + piece.size() as u64)))
        })
    }

    pub fn size(self) -> u64 {
        self.pieces().map(|piece| piece.size() as u64).sum()
    }

    /// The piece of a content that has exactly one.
    pub fn single(self) -> Option<Piece> {
        self.0.try_into().ok().map(Piece)
    }

    /// Whether the lengths are ones that `cut` gives. This bounds how many pieces a given size can claim.
    pub fn is_cut_by(self, cut: Cut) -> bool {
        self.0.len().is_multiple_of(PIECE_BYTES)
            && self
                .pieces()
                .all(|piece| (1..=cut.max as usize).contains(&piece.size()))
            && self
                .pieces()
                .rev()
                .skip(1)
                .all(|piece| piece.size() >= cut.min as usize)
    }

    /// The bytes. The caller has bounded the size.
    pub fn load(self, source: &dyn Source) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(self.size() as usize);
        self.copy(source, &mut data, "memory")?;
        Ok(data)
    }

    pub fn copy(
        self,
        source: &dyn Source,
        to: &mut dyn Write,
        name: impl AsRef<Path>,
    ) -> Result<()> {
        self.pieces()
            .try_for_each(|piece| to.write_all(&source.need(&piece)?).at("write", &name))
    }
}

/// A stretch of a file, and where its pieces end.
#[derive(Default)]
struct Window {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Cut {
    /// Reads to the end, passes each piece to `each`, and gives the content. `expected` only sizes the buffer.
    pub fn read<E: From<io::Error>>(
        self,
        mut reader: impl Read + Send,
        expected: u64,
        mut each: impl FnMut(Piece, &[u8]) -> Result<(), E>,
    ) -> Result<Vec<u8>, E> {
        let mut window = Window {
            data: Vec::with_capacity(expected.min(WINDOW as u64) as usize),
            ends: Vec::new(),
        };
        let mut next = Window::default();
        let mut content = Vec::new();
        let mut hash = |window: &Window| {
            let mut start = 0;
            window.ends.iter().try_for_each(|&end| {
                let data = &window.data[std::mem::replace(&mut start, end)..end];
                let piece = Piece::of(data);
                content.extend(piece.0);
                each(piece, data)
            })
        };
        self.fill(&mut window, &[], &mut reader)?;
        while let Some(&end) = window.ends.last().filter(|_| window.data.len() == WINDOW) {
            // Reading and cutting take about as long as hashing.
            thread::scope(|scope| {
                let ahead = scope.spawn(|| self.fill(&mut next, &window.data[end..], &mut reader));
                hash(&window).and(join(ahead).map_err(E::from))
            })?;
            std::mem::swap(&mut window, &mut next);
        }
        hash(&window)?;
        Ok(content)
    }

    /// Reads on after `rest`, which is empty only at the start, and cuts as far as is certain.
    fn fill(self, window: &mut Window, rest: &[u8], reader: &mut impl Read) -> io::Result<()> {
        let Window { data, ends } = window;
        let max = self.max as usize;
        rest.clone_into(data);
        reader
            .take((WINDOW - data.len()) as u64)
            .read_to_end(data)?;
        ends.clear();
        let is_start = rest.is_empty();
        let mut end = 0;
        while data.len() - end > if data.len() < WINDOW { 0 } else { max } {
            end += self.first(&data[end..], is_start && end == 0);
            ends.push(end);
        }
        Ok(())
    }

    /// The length of the first piece. Content that fits in one piece is not cut.
    fn first(self, data: &[u8], is_start: bool) -> usize {
        if is_start && data.len() <= self.max as usize {
            return data.len();
        }
        FastCDC::new(data, self.min, self.average, self.max)
            .cut(0, data.len())
            .1
    }

    /// The content of bytes in memory.
    pub fn content(self, data: &[u8]) -> Bytes {
        let mut rest = data;
        let mut content = Vec::new();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(self.first(rest, content.is_empty()));
            content.extend(Piece::of(piece).0);
        }
        content.into()
    }
}

impl dyn Source + '_ {
    pub fn need(&self, piece: &Piece) -> Result<Bytes> {
        self.read(piece)?.ok_or(Error::Missing)
    }
}

/// The first source that has the piece.
impl<const N: usize> Source for [&dyn Source; N] {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        self.iter()
            .find_map(|source| source.read(piece).transpose())
            .transpose()
    }
}

impl<S: Source + Send> Source for Arc<S> {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        S::read(self, piece)
    }
}

impl<S: Source> Source for Vec<S> {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        self.iter()
            .find_map(|source| source.read(piece).transpose())
            .transpose()
    }
}

impl Located {
    /// Notes where a file has those of its pieces that are `wanted`.
    pub fn add(
        &mut self,
        folder: &Path,
        name: &Path,
        content: Content<'_>,
        wanted: impl Fn(&Piece) -> bool,
    ) {
        let mut path = None;
        for (piece, offset) in content.spans().filter(|(piece, _)| wanted(piece)) {
            self.0.insert(
                piece,
                (
                    Arc::clone(path.get_or_insert_with(|| folder.join(name).into())),
                    offset,
                ),
            );
        }
    }

    /// Reads a file, notes its pieces and gives its content.
    pub fn add_file(&mut self, path: &Path) -> Result<Bytes> {
        let read = |file| FILES.read(file, u64::MAX, |_, _| io::Result::Ok(()));
        let content = File::open(path).and_then(read).at("read", path)?;
        self.add(Path::new(""), path, Content(&content), |_| true);
        Ok(content.into())
    }

    pub fn path(&self, piece: &Piece) -> Option<&Path> {
        self.0.get(piece).map(|(path, _)| &**path)
    }
}

impl Source for Located {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        let Some((path, offset)) = self.0.get(piece) else {
            return Ok(None);
        };
        let data = match rustix::fs::open(&**path, READ, Mode::empty()) {
            Ok(file) => {
                let mut data = vec![0; piece.size()];
                File::from(file)
                    .read_exact_at(&mut data, *offset)
                    .ok()
                    .map(|()| data)
            }
            Err(_) => rustix::fs::readlink(&**path, Vec::new())
                .ok()
                .map(|target| target.into_bytes()),
        };
        Ok(data.and_then(|data| piece.check(data.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_insertion_changes_only_the_pieces_around_it() {
        let mut data = vec![0; 9 << 20];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let before = TABLES.content(&data);
        data.splice(1 << 20..1 << 20, [7; 100]);
        let after = TABLES.content(&data);
        assert!(Content(&after).is_cut_by(TABLES));
        assert_eq!(
            after,
            TABLES
                .read(&data[..], 0, |_, _| io::Result::Ok(()))
                .unwrap()
        );
        assert_eq!(Content(&after).size(), data.len() as u64);
        let new = Content(&after)
            .pieces()
            .filter(|piece| Content(&before).pieces().all(|old| old != *piece));
        assert!((1..=3).contains(&new.count()));
    }
}
