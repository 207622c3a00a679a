//! Frames: chunks that are compressed together. They are the unit both on the wire and in the chunk
//! store, so stored content is sent without being compressed again.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
pub use outrigger_protocol::workspace::Frame;
use parking_lot::Mutex;

use crate::{
    ChunkId, ChunkList, Error, IoContext, Result,
    chunk::{CHUNK_ID_BYTES, FILE_CHUNKER},
};

/// A frame is closed once it holds this many bytes. That is enough context to compress well, and
/// still quick to unpack for the sake of one chunk.
pub(crate) const TARGET_FRAME_BYTES: u64 = 1 << 20;
/// The most that a frame holds before compression.
pub(crate) const MAX_FRAME_BYTES: u64 = TARGET_FRAME_BYTES + FILE_CHUNKER.max as u64;
/// Bounds the chunk list of a frame whose chunks are tiny.
const MAX_FRAME_CHUNKS: usize = 8192;
/// The longest chunk list of a frame.
pub(crate) const MAX_FRAME_LIST_BYTES: usize = MAX_FRAME_CHUNKS * CHUNK_ID_BYTES;
/// zstd's default. Content is compressed once, and may then cross a slow link many times.
const COMPRESSION_LEVEL: i32 = 3;
/// Makes a frame about a tenth smaller, for three times the work.
const SLOW_LINK_COMPRESSION_LEVEL: i32 = 6;
/// A send that takes longer than this was held up by the link.
const LONG_WAIT: Duration = Duration::from_millis(10);
/// Waits come in bursts, so up to this much waiting time is saved up to spend on compression.
const MAX_SPARE_TIME: Duration = Duration::from_millis(200);

/// Takes finished frames, possibly from several threads at once.
pub type EmitFrame<'a> = &'a (dyn Fn(Frame) -> Result<()> + Sync);

/// Gathers chunks into frames. Call [`Self::flush`] after the last chunk.
pub(crate) struct FramePacker<'a> {
    emit: EmitFrame<'a>,
    chunk_list: Vec<u8>,
    data: Vec<u8>,
    /// The ids in `chunk_list`.
    added: HashSet<ChunkId>,
}

impl<'a> FramePacker<'a> {
    pub fn new(emit: EmitFrame<'a>) -> Self {
        Self {
            emit,
            chunk_list: Vec::new(),
            data: Vec::new(),
            added: HashSet::new(),
        }
    }

    /// Adds a chunk unless the open frame has it, and emits that frame if it is full.
    pub fn add(&mut self, chunk: ChunkId, data: &[u8]) -> Result<()> {
        if self.added.insert(chunk) {
            self.chunk_list.extend(chunk.0);
            self.data.extend_from_slice(data);
        }
        if self.data.len() as u64 >= TARGET_FRAME_BYTES || self.added.len() == MAX_FRAME_CHUNKS {
            self.flush()?;
        }
        Ok(())
    }

    /// Emits the open frame, unless it is empty.
    pub fn flush(&mut self) -> Result<()> {
        if self.chunk_list.is_empty() {
            return Ok(());
        }
        let compressed = compress(&self.data, COMPRESSION_LEVEL);
        let chunk_list = std::mem::take(&mut self.chunk_list);
        self.data.clear();
        self.added.clear();
        (self.emit)(Frame {
            pieces: chunk_list.into(),
            data: compressed?,
        })
    }
}

/// The joined bytes of a frame's chunks. Memory use is bounded whatever the frame claims. The
/// hashes are not checked.
pub(crate) fn unpack(frame: &Frame) -> Result<Bytes> {
    let size = ChunkList(&frame.pieces).size();
    let is_within_bounds = (1..=MAX_FRAME_BYTES).contains(&size)
        && frame.pieces.len().is_multiple_of(CHUNK_ID_BYTES)
        && frame.pieces.len() <= MAX_FRAME_LIST_BYTES
        && frame.data.len() <= zstd::zstd_safe::compress_bound(size as usize);
    if is_within_bounds
        && let Ok(data) = zstd::bulk::decompress(&frame.data, size as usize)
        && data.len() as u64 == size
    {
        return Ok(data.into());
    }
    Err(Error::Malformed("a frame of content"))
}

/// Checks that a frame holds exactly the chunks that it lists.
pub fn verify(frame: &Frame) -> Result<()> {
    let data = unpack(frame)?;
    for (chunk, offset) in ChunkList(&frame.pieces).with_offsets() {
        let start = offset as usize;
        if ChunkId::of(&data[start..start + chunk.size()]) != chunk {
            return Err(Error::Malformed("content with a wrong hash"));
        }
    }
    Ok(())
}

/// Wraps a `send` that blocks while the link is busy. As much time as `send` spends waiting is then
/// spent on compressing later frames harder, so only a slow link pays for that.
pub fn with_adaptive_compression(
    send: impl Fn(Frame) -> Result<()> + Sync,
) -> impl Fn(Frame) -> Result<()> + Sync {
    let spare_time = Mutex::new(Duration::ZERO);
    move |mut frame| {
        let compresses_well = (frame.data.len() as u64) < ChunkList(&frame.pieces).size() / 2;
        if compresses_well && !spare_time.lock().is_zero() {
            let began = Instant::now();
            compress_harder(&mut frame)?;
            let mut spare_time = spare_time.lock();
            *spare_time = spare_time.saturating_sub(began.elapsed());
        }

        let began = Instant::now();
        send(frame)?;
        let waited = began.elapsed();
        if waited > LONG_WAIT {
            let mut spare_time = spare_time.lock();
            *spare_time = (*spare_time + waited).min(MAX_SPARE_TIME);
        }
        Ok(())
    }
}

/// Those of the chunks that are not present, each once and in order.
pub fn missing_chunks(
    chunks: impl IntoIterator<Item = ChunkId>,
    is_present: impl Fn(&ChunkId) -> bool,
) -> Vec<ChunkId> {
    let mut listed = HashSet::new();
    chunks
        .into_iter()
        .filter(|chunk| !is_present(chunk) && listed.insert(*chunk))
        .collect()
}

fn compress_harder(frame: &mut Frame) -> Result<()> {
    let recompressed = compress(&unpack(frame)?, SLOW_LINK_COMPRESSION_LEVEL)?;
    if recompressed.len() < frame.data.len() {
        frame.data = recompressed;
    }
    Ok(())
}

fn compress(data: &[u8], level: i32) -> Result<Bytes> {
    let compressed = zstd::bulk::compress(data, level).at("compress", "a frame")?;
    Ok(compressed.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_long_wait_a_frame_is_smaller_and_holds_the_same() {
        let sent = Mutex::new(Vec::new());
        let emit = with_adaptive_compression(|frame| {
            std::thread::sleep(2 * LONG_WAIT);
            sent.lock().push(frame);
            Ok(())
        });
        let text = concat!(
            include_str!("walk/walker.rs"),
            include_str!("write/batch.rs")
        )
        .as_bytes();

        let mut packer = FramePacker::new(&emit);
        for _ in 0..2 {
            packer.add(ChunkId::of(text), text).unwrap();
            packer.flush().unwrap();
        }

        let sent = sent.lock();
        assert!(sent[1].data.len() < sent[0].data.len());
        assert_eq!(unpack(&sent[1]).unwrap(), text);
    }
}
