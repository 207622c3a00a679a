//! Getting the bytes of chunks back from wherever they are.

use std::{io::Write, path::Path, sync::Arc};

use bytes::Bytes;

use super::{ChunkId, ChunkList};
use crate::{Error, IoContext, Result};

/// A place that may have the bytes of a chunk. An array or a vector of sources is a source too,
/// which asks its members in order.
pub trait ChunkSource: Sync {
    /// The chunk's bytes, checked against its hash. `None` if they are absent or have changed.
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>>;
}

impl dyn ChunkSource + '_ {
    /// The chunk's bytes, or [`Error::Missing`].
    pub fn require(&self, chunk: &ChunkId) -> Result<Bytes> {
        self.read(chunk)?.ok_or(Error::Missing)
    }
}

impl ChunkList<'_> {
    /// Reads all the chunks into memory. The caller must have bounded [`Self::size`].
    pub fn load(self, source: &dyn ChunkSource) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(self.size() as usize);
        self.copy(source, &mut data, "memory")?;
        Ok(data)
    }

    /// Writes all the chunks to `to`. An error calls that destination `name`.
    pub fn copy(
        self,
        source: &dyn ChunkSource,
        to: &mut dyn Write,
        name: impl AsRef<Path>,
    ) -> Result<()> {
        for chunk in self.ids() {
            to.write_all(&source.require(&chunk)?).at("write", &name)?;
        }
        Ok(())
    }
}

impl<const N: usize> ChunkSource for [&dyn ChunkSource; N] {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        read_from_first(self.iter().copied(), chunk)
    }
}

impl<S: ChunkSource> ChunkSource for Vec<S> {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        read_from_first(self, chunk)
    }
}

impl<S: ChunkSource + Send> ChunkSource for Arc<S> {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        S::read(self, chunk)
    }
}

fn read_from_first<'a, S: ChunkSource + ?Sized + 'a>(
    sources: impl IntoIterator<Item = &'a S>,
    chunk: &ChunkId,
) -> Result<Option<Bytes>> {
    for source in sources {
        if let Some(data) = source.read(chunk)? {
            return Ok(Some(data));
        }
    }
    Ok(None)
}
