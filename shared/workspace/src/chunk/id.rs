//! The names of chunks, and lists of them. Both have one encoding in memory, on disk and on the
//! wire.

use bytes::Bytes;

const HASH_BYTES: usize = 32;
/// The size of a chunk id: a BLAKE3 hash, then a little-endian length of 4 bytes.
pub(crate) const CHUNK_ID_BYTES: usize = HASH_BYTES + 4;

/// Names a chunk by the hash and the length of its bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct ChunkId(pub [u8; CHUNK_ID_BYTES]);

/// Chunk ids, one after another. The list stands for the bytes of its chunks, joined.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct ChunkList<'a>(pub &'a [u8]);

impl ChunkId {
    /// Hashes bytes as one chunk.
    pub fn of(data: &[u8]) -> Self {
        let mut id = [0; CHUNK_ID_BYTES];
        id[..HASH_BYTES].copy_from_slice(blake3::hash(data).as_bytes());
        id[HASH_BYTES..].copy_from_slice(&(data.len() as u32).to_le_bytes());
        Self(id)
    }

    /// The length of the chunk in bytes.
    pub fn size(&self) -> usize {
        let [.., byte0, byte1, byte2, byte3] = self.0;
        u32::from_le_bytes([byte0, byte1, byte2, byte3]) as usize
    }

    /// Gives the bytes back only if they are this chunk.
    pub fn check(&self, data: Bytes) -> Option<Bytes> {
        (Self::of(&data) == *self).then_some(data)
    }
}

impl<'a> ChunkList<'a> {
    /// The ids in order. Bytes at the end that make no whole id are ignored.
    pub fn ids(self) -> impl ExactSizeIterator<Item = ChunkId> + DoubleEndedIterator + Clone + 'a {
        let (ids, _) = self.0.as_chunks();
        ids.iter().copied().map(ChunkId)
    }

    /// Each id, with the offset of its chunk in the joined bytes.
    pub fn with_offsets(self) -> impl Iterator<Item = (ChunkId, u64)> + 'a {
        let mut next_offset = 0;
        self.ids().map(move |chunk| {
            let offset = next_offset;
            next_offset += chunk.size() as u64;
            (chunk, offset)
        })
    }

    /// The length of the joined bytes.
    pub fn size(self) -> u64 {
        self.ids().map(|chunk| chunk.size() as u64).sum()
    }

    /// The only id, or `None` if the list does not have exactly one.
    pub fn single(self) -> Option<ChunkId> {
        self.0.try_into().ok().map(ChunkId)
    }
}
