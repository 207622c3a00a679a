//! Cutting bytes into chunks, with FastCDC.

use std::{
    io::{self, Read},
    thread,
};

use bytes::Bytes;
use fastcdc::v2020::FastCDC;

use super::{CHUNK_ID_BYTES, ChunkId, ChunkList};
use crate::parallel;

/// How much of a file is read at a time: several of the largest chunks.
const WINDOW_BYTES: usize = 4 << 20;

/// Cuts bytes into chunks whose lengths lie in a range. Bytes that fit in one chunk are not cut.
#[derive(Clone, Copy)]
pub struct Chunker {
    /// The fewest bytes in any chunk but the last.
    pub min: u32,
    average: u32,
    /// The most bytes in a chunk.
    pub max: u32,
}

/// The chunker for files. Its chunks are large enough that most files are one chunk, and that the
/// list for a gigabyte takes little over 100 kB.
pub const FILE_CHUNKER: Chunker = Chunker {
    min: 128 << 10,
    average: 256 << 10,
    max: 1 << 20,
};

/// The chunker for manifests and git indexes, where one changed row should cost little to send.
pub const TABLE_CHUNKER: Chunker = Chunker {
    min: 4 << 10,
    average: 16 << 10,
    max: 64 << 10,
};

/// A stretch of a file that is in memory.
#[derive(Default)]
struct ReadWindow {
    data: Vec<u8>,
    /// Where each chunk ends in `data`. The bytes after the last end start the next window.
    chunk_ends: Vec<usize>,
}

impl Chunker {
    /// The chunk list of bytes in memory.
    pub fn chunk_list(self, data: &[u8]) -> Bytes {
        let mut chunk_list = Vec::new();
        let mut rest = data;
        while !rest.is_empty() {
            let length = self.next_length(rest, chunk_list.is_empty());
            chunk_list.extend(ChunkId::of(&rest[..length]).0);
            rest = &rest[length..];
        }
        chunk_list.into()
    }

    /// Reads to the end, passes each chunk to `on_chunk`, and returns the chunk list.
    /// `expected_size` only sizes the buffer.
    pub fn read<E: From<io::Error>>(
        self,
        mut reader: impl Read + Send,
        expected_size: u64,
        mut on_chunk: impl FnMut(ChunkId, &[u8]) -> Result<(), E>,
    ) -> Result<Vec<u8>, E> {
        let mut chunk_list = Vec::new();
        let mut window = ReadWindow {
            data: Vec::with_capacity(expected_size.min(WINDOW_BYTES as u64) as usize),
            chunk_ends: Vec::new(),
        };
        let mut next_window = ReadWindow::default();

        self.fill(&mut window, &[], &mut reader)?;
        while window.is_full()
            && let Some(&end) = window.chunk_ends.last()
        {
            // Reading and cutting take about as long as hashing, so the two run side by side.
            let uncut = &window.data[end..];
            thread::scope(|scope| {
                let reading = scope.spawn(|| self.fill(&mut next_window, uncut, &mut reader));
                let hashed = window.hash_chunks(&mut chunk_list, &mut on_chunk);
                let read = parallel::join(reading);
                hashed?;
                read.map_err(E::from)
            })?;
            std::mem::swap(&mut window, &mut next_window);
        }
        window.hash_chunks(&mut chunk_list, &mut on_chunk)?;
        Ok(chunk_list)
    }

    /// Fills a window with `uncut` and what follows it, and finds the chunks in it. `uncut` is what
    /// the window before left over, which is empty only at the start of the file.
    fn fill(self, window: &mut ReadWindow, uncut: &[u8], reader: &mut impl Read) -> io::Result<()> {
        uncut.clone_into(&mut window.data);
        let room = WINDOW_BYTES - window.data.len();
        reader.take(room as u64).read_to_end(&mut window.data)?;

        // If more may follow, a cut near the end could depend on bytes that are not read yet.
        let leave_uncut = if window.is_full() {
            self.max as usize
        } else {
            0
        };
        window.chunk_ends.clear();
        let mut end = 0;
        while window.data.len() - end > leave_uncut {
            let is_first_chunk = uncut.is_empty() && end == 0;
            end += self.next_length(&window.data[end..], is_first_chunk);
            window.chunk_ends.push(end);
        }
        Ok(())
    }

    /// The length of the chunk at the start of `data`.
    fn next_length(self, data: &[u8], is_first_chunk: bool) -> usize {
        if is_first_chunk && data.len() <= self.max as usize {
            return data.len();
        }
        let (_, length) = FastCDC::new(data, self.min, self.average, self.max).cut(0, data.len());
        length
    }
}

impl ReadWindow {
    /// Whether the file may go on after this window.
    fn is_full(&self) -> bool {
        self.data.len() == WINDOW_BYTES
    }

    fn hash_chunks<E>(
        &self,
        chunk_list: &mut Vec<u8>,
        on_chunk: &mut impl FnMut(ChunkId, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut start = 0;
        for &end in &self.chunk_ends {
            let data = &self.data[start..end];
            let chunk = ChunkId::of(data);
            chunk_list.extend(chunk.0);
            on_chunk(chunk, data)?;
            start = end;
        }
        Ok(())
    }
}

impl ChunkList<'_> {
    /// Whether the list is well formed, with lengths that the chunker could have given. This bounds
    /// how many chunks a box can claim for a given size.
    pub fn is_cut_by(self, chunker: Chunker) -> bool {
        let allowed_sizes = 1..=chunker.max as usize;
        let mut all_but_last = self.ids().rev().skip(1);
        self.0.len().is_multiple_of(CHUNK_ID_BYTES)
            && self
                .ids()
                .all(|chunk| allowed_sizes.contains(&chunk.size()))
            && all_but_last.all(|chunk| chunk.size() >= chunker.min as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_insertion_changes_only_the_chunks_around_it() {
        let mut data = vec![0; 9 << 20];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let before = TABLE_CHUNKER.chunk_list(&data);
        data.splice(1 << 20..1 << 20, [7; 100]);
        let after = TABLE_CHUNKER.chunk_list(&data);

        let streamed = TABLE_CHUNKER.read(&data[..], 0, |_, _| io::Result::Ok(()));
        assert_eq!(after, streamed.unwrap());
        assert!(ChunkList(&after).is_cut_by(TABLE_CHUNKER));
        assert_eq!(ChunkList(&after).size(), data.len() as u64);

        let old: Vec<ChunkId> = ChunkList(&before).ids().collect();
        let new = ChunkList(&after).ids().filter(|chunk| !old.contains(chunk));
        assert!((1..=3).contains(&new.count()));
    }
}
