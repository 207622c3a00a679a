//! Working files whose bytes are in a repository already, so that they are neither stored nor sent
//! a second time.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Stdio},
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Git, GitIndex, IndexMatch};
use crate::{ChunkId, ChunkSource, IoContext, Manifest, Result, path};

/// A source of the one-chunk files that have exactly the bytes of their staged git objects.
pub struct StagedBlobs {
    git: Git,
    index: GitIndex,
    /// The row of the index whose object is the chunk.
    rows: HashMap<ChunkId, u32>,
    /// The processes that no thread is using. A thread that finds none starts another.
    idle_readers: Mutex<Vec<BlobReader>>,
}

/// A running `git cat-file --batch`.
struct BlobReader {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl StagedBlobs {
    /// Finds the files of `manifest` that the repository in the folder `prefix` holds.
    /// `index_matches` has an [`IndexMatch`], as a byte, for each row of `index`.
    pub fn new(
        git: Git,
        prefix: &[u8],
        index: &GitIndex,
        index_matches: &[u8],
        manifest: &Manifest,
    ) -> Self {
        let mut rows = HashMap::new();
        for (row, &index_match) in (0..index.table().len()).zip(index_matches) {
            if index_match != IndexMatch::Exact as u8 {
                continue;
            }
            let (name, _) = index.staged_file(row);
            if let Some(item) = manifest.get(&path::join(prefix, name))
                && let Some(chunk) = item.chunks.single()
            {
                rows.insert(chunk, row as u32);
            }
        }
        Self {
            git,
            index: index.clone(),
            rows,
            idle_readers: Mutex::default(),
        }
    }

    /// Whether the repository should have the chunk. It runs no process to make sure.
    pub fn has(&self, chunk: &ChunkId) -> bool {
        self.rows.contains_key(chunk)
    }

    /// Ends the idle git processes. A later read starts a new one.
    pub fn stop_idle_readers(&self) {
        self.idle_readers.lock().clear();
    }

    fn object_id(&self, chunk: &ChunkId) -> Option<&[u8]> {
        let row = *self.rows.get(chunk)?;
        let (_, id) = self.index.staged_file(row as usize);
        id
    }
}

impl ChunkSource for StagedBlobs {
    fn read(&self, chunk: &ChunkId) -> Result<Option<Bytes>> {
        let Some(id) = self.object_id(chunk) else {
            return Ok(None);
        };
        let idle_reader = self.idle_readers.lock().pop();
        let mut reader = match idle_reader {
            Some(reader) => reader,
            None => BlobReader::start(&self.git)?,
        };

        let blob = reader
            .read_blob(id, chunk.size())
            .at("read from", "git cat-file")?;
        let Some(data) = blob else {
            return Ok(None);
        };
        self.idle_readers.lock().push(reader);
        Ok(chunk.check(data.into()))
    }
}

impl BlobReader {
    fn start(git: &Git) -> Result<Self> {
        // Small windows keep git from mapping the whole pack into memory.
        let mut child = git
            .command("-c core.packedGitWindowSize=4m -c core.packedGitLimit=16m cat-file --batch")
            .spawn(Stdio::null())?;
        let stdout = child.stdout.take().expect("stdout is piped");
        Ok(Self {
            child,
            output: BufReader::with_capacity(64 << 10, stdout),
        })
    }

    /// Returns `None` if the object is not a blob of this size. The reader is then of no further
    /// use, because the object's bytes may still be in the pipe.
    fn read_blob(&mut self, id: &[u8], size: usize) -> io::Result<Option<Vec<u8>>> {
        let id = hex::encode(id);
        let stdin = self.child.stdin.as_mut().expect("stdin is piped");
        stdin.write_all(format!("{id}\n").as_bytes())?;

        let mut header = String::new();
        self.output.read_line(&mut header)?;
        if header != format!("{id} blob {size}\n") {
            return Ok(None);
        }

        // Git writes a newline after the object.
        let mut data = vec![0; size + 1];
        self.output.read_exact(&mut data)?;
        data.pop();
        Ok(Some(data))
    }
}

impl Drop for BlobReader {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
