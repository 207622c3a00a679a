//! Content addressing. Bytes are cut into chunks at points that the bytes themselves pick, so an
//! edit changes few chunks. The wire protocol calls a chunk a "piece" and a list of them "content".
//!
//! - `id`: the names of chunks, and lists of them.
//! - `chunker`: cutting bytes into chunks.
//! - `source`: getting the bytes of a chunk back.
//! - `in_files`: a source that reads chunks out of ordinary files.

mod chunker;
mod id;
mod in_files;
mod source;

pub use chunker::{Chunker, FILE_CHUNKER, TABLE_CHUNKER};
pub(crate) use id::CHUNK_ID_BYTES;
pub use id::{ChunkId, ChunkList};
pub use in_files::ChunksInFiles;
pub use source::ChunkSource;
