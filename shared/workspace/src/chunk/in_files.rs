//! Reading chunks out of ordinary files.

use std::{collections::HashMap, fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use bytes::Bytes;
use rustix::fs::{Mode, open, readlink};

use super::{ChunkId, ChunkList, ChunkSource, FILE_CHUNKER};
use crate::{IoContext, Result, root::OPEN_TO_READ};

/// Remembers where chunks lie in ordinary files. The files may change at any time, and a chunk that
/// is no longer in its place reads as absent.
#[derive(Default)]
pub struct ChunksInFiles(HashMap<ChunkId, FilePosition>);

struct FilePosition {
    path: Arc<Path>,
    offset: u64,
}

impl ChunksInFiles {
    /// Records the wanted chunks of the file `name` in `folder`, which is made of `chunks`.
    pub fn add(
        &mut self,
        folder: &Path,
        name: &Path,
        chunks: ChunkList<'_>,
        is_wanted: impl Fn(&ChunkId) -> bool,
    ) {
        // Most files have no wanted chunk, so the path is joined only when it is needed.
        let mut shared_path: Option<Arc<Path>> = None;
        for (chunk, offset) in chunks.with_offsets() {
            if is_wanted(&chunk) {
                let path = shared_path
                    .get_or_insert_with(|| folder.join(name).into())
                    .clone();
                self.0.insert(chunk, FilePosition { path, offset });
            }
        }
    }

    /// Reads a file, records all of its chunks, and returns its chunk list.
    pub fn add_file(&mut self, path: &Path) -> Result<Bytes> {
        let file = File::open(path).at("read", path)?;
        let chunk_list = FILE_CHUNKER
            .read(file, u64::MAX, |_, _| io::Result::Ok(()))
            .at("read", path)?;
        self.add(Path::new(""), path, ChunkList(&chunk_list), |_| true);
        Ok(chunk_list.into())
    }

    /// The file that a chunk would be read from.
    pub fn path(&self, chunk: &ChunkId) -> Option<&Path> {
        self.0.get(chunk).map(|position| &*position.path)
    }
}

impl ChunkSource for ChunksInFiles {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        let data = self
            .0
            .get(chunk)
            .and_then(|position| position.read(chunk.size()));
        Ok(data.and_then(|data| chunk.check(data.into())))
    }
}

impl FilePosition {
    fn read(&self, size: usize) -> Option<Vec<u8>> {
        let Ok(file) = open(&*self.path, OPEN_TO_READ, Mode::empty()) else {
            // A link cannot be opened, and its content is its target.
            let target = readlink(&*self.path, Vec::new()).ok()?;
            return Some(target.into_bytes());
        };
        let mut data = vec![0; size];
        File::from(file)
            .read_exact_at(&mut data, self.offset)
            .ok()?;
        Some(data)
    }
}
