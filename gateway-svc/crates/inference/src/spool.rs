//! The text of a running reply, kept for a loop that has no credit for it yet or resumes after a break.
//!
//! All but its end is in a nameless temporary file. The limit on a reply's size bounds it.

use std::{fs::File, io, os::unix::fs::FileExt};

use bytes::Bytes;

/// Most replies are shorter, and never touch the disk.
const MEMORY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    /// How many bytes come before `end`.
    spilled: u64,
    end: Vec<u8>,
    /// The disk failed. Only the live text stops, since the result never waits for it.
    failed: bool,
}

impl Spool {
    /// Gives the length that can now be read.
    pub fn append(&mut self, bytes: &[u8]) -> u64 {
        if !self.failed {
            self.end.extend_from_slice(bytes);
            if self.end.len() >= MEMORY_BYTES
                && let Err(error) = self.spill()
            {
                tracing::warn!(
                    "cannot spool a reply for its worker, which gets only the result: {error}"
                );
                self.failed = true;
            }
        }
        self.spilled + self.end.len() as u64
    }

    pub fn read(&self, offset: u64, max: usize) -> Option<Bytes> {
        if let Some(start) = offset.checked_sub(self.spilled) {
            let rest = self
                .end
                .get(usize::try_from(start).ok()?..)
                .filter(|rest| !rest.is_empty())?;
            return Some(Bytes::copy_from_slice(&rest[..rest.len().min(max)]));
        }
        let mut piece = vec![0; (self.spilled - offset).min(max.min(MEMORY_BYTES) as u64) as usize];
        self.file.as_ref()?.read_exact_at(&mut piece, offset).ok()?;
        Some(piece.into())
    }

    /// A write this small goes to the page cache, so it is not worth a thread.
    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&self.end, self.spilled)?;
        self.spilled += std::mem::take(&mut self.end).len() as u64;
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
        let mut spool = Spool::default();
        let mut whole = Vec::new();
        for _ in 0..300 {
            let piece = vec![random.u8(..); random.usize(1..4000)];
            whole.extend_from_slice(&piece);
            assert_eq!(spool.append(&piece), whole.len() as u64, "seed {seed}");
            assert!(spool.end.len() < MEMORY_BYTES, "seed {seed}");
            let offset = random.usize(..whole.len());
            let max = random.usize(1..100_000);
            let read = spool.read(offset as u64, max).unwrap();
            assert!(
                (1..=max).contains(&read.len()) && whole[offset..].starts_with(&read),
                "seed {seed}"
            );
        }
        assert_eq!(spool.read(whole.len() as u64, 1), None);
    }
}
