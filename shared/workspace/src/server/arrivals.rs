//! Reading the chunks of a write while its frames are still arriving.

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::{ChunkId, ChunkSource, ChunkStore, Result, frame::Frame};

/// The spool, as a source that waits for a missing chunk until it arrives or the frames end.
pub(super) struct ArrivingChunks<'a> {
    spool: &'a ChunkStore,
    has_ended: Mutex<bool>,
    changed: Condvar,
}

impl<'a> ArrivingChunks<'a> {
    pub fn new(spool: &'a ChunkStore) -> Self {
        Self {
            spool,
            has_ended: Mutex::new(false),
            changed: Condvar::new(),
        }
    }

    /// Appends the frames to the spool. However that ends, no reader is left waiting.
    pub fn receive(&self, frames: impl Iterator<Item = Frame>) -> Result<()> {
        let result = self.append_all(frames);
        *self.has_ended.lock() = true;
        self.changed.notify_all();
        result
    }

    fn append_all(&self, frames: impl Iterator<Item = Frame>) -> Result<()> {
        for frame in frames {
            self.spool.append(frame)?;
            // A reader holds the lock from finding its chunk missing until it waits. Taking the
            // lock here keeps our signal from falling between those two steps and being lost.
            drop(self.has_ended.lock());
            self.changed.notify_all();
        }
        Ok(())
    }
}

impl ChunkSource for ArrivingChunks<'_> {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        let mut has_ended = self.has_ended.lock();
        while !*has_ended && !self.spool.has(chunk) {
            self.changed.wait(&mut has_ended);
        }
        drop(has_ended);
        self.spool.read(chunk)
    }
}
