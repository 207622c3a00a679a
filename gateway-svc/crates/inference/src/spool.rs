//! The text of a running reply, kept for a loop that has no credit for it yet, or that resumes
//! after a break.
//!
//! All but its end is in a nameless temporary file. The limit on a reply's size bounds that file.

use std::{fs::File, io, os::unix::fs::FileExt};

use bytes::Bytes;

/// Most replies are shorter, and never touch the disk.
const MEMORY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct ReplySpool {
    file: Option<File>,
    file_len: u64,
    /// The text that follows the file's.
    tail: Vec<u8>,
    /// Whether a write to the disk failed. The live text then stops, but the result still comes.
    has_failed: bool,
}

impl ReplySpool {
    /// Returns the length that can now be read.
    pub fn append(&mut self, bytes: &[u8]) -> u64 {
        if self.has_failed {
            return self.len();
        }

        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= MEMORY_BYTES
            && let Err(error) = self.spill()
        {
            tracing::warn!(
                "cannot spool a reply for its worker, which gets only the result: {error}"
            );
            self.has_failed = true;
        }
        self.len()
    }

    /// At most `max` bytes from `offset` on. `None` if there are none, or if the disk fails.
    pub fn read(&self, offset: u64, max: usize) -> Option<Bytes> {
        if offset >= self.len() {
            return None;
        }

        if offset >= self.file_len {
            let rest = &self.tail[(offset - self.file_len) as usize..];
            return Some(Bytes::copy_from_slice(&rest[..rest.len().min(max)]));
        }

        let rest_of_file = usize::try_from(self.file_len - offset).unwrap_or(usize::MAX);
        let mut chunk = vec![0; rest_of_file.min(max).min(MEMORY_BYTES)];
        self.file.as_ref()?.read_exact_at(&mut chunk, offset).ok()?;
        Some(chunk.into())
    }

    fn len(&self) -> u64 {
        self.file_len + self.tail.len() as u64
    }

    /// Moves the tail to the file. A write this small goes to the page cache, so it needs no
    /// thread.
    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&self.tail, self.file_len)?;

        self.file_len = self.len();
        self.tail = Vec::new();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_offset_resumes_the_same_text_from_bounded_memory() {
        let seed = fastrand::u64(..);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut spool = ReplySpool::default();
        let mut whole = Vec::new();

        for _ in 0..300 {
            let chunk = vec![random.u8(..); random.usize(1..4000)];
            whole.extend_from_slice(&chunk);
            assert_eq!(spool.append(&chunk), whole.len() as u64, "seed {seed}");
            assert!(spool.tail.len() < MEMORY_BYTES, "seed {seed}");

            let offset = random.usize(..whole.len());
            let max = random.usize(1..100_000);
            let read = spool.read(offset as u64, max).unwrap();
            assert!((1..=max).contains(&read.len()), "seed {seed}");
            assert!(whole[offset..].starts_with(&read), "seed {seed}");
        }
        assert_eq!(spool.read(whole.len() as u64, 1), None);
    }
}
