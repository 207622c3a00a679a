//! Working files whose bytes are in a repository already, so that they are neither stored nor sent a second time.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Stdio},
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Git, Index, Likeness};
use crate::{At, Manifest, Piece, Result, Source, path};

pub struct Borrowed {
    git: Git,
    index: Index,
    rows: HashMap<Piece, u32>,
    /// One is started for each thread that reads.
    idle: Mutex<Vec<Reader>>,
}

/// A running `git cat-file --batch`.
struct Reader {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Borrowed {
    /// `likeness` has a byte for each row of the index of the repository at `prefix`.
    pub fn new(
        git: Git,
        prefix: &[u8],
        index: &Index,
        likeness: &[u8],
        manifest: &Manifest,
    ) -> Self {
        let exact = (0..index.table().len())
            .zip(likeness)
            .filter(|(_, likeness)| **likeness == Likeness::Exact as u8);
        let piece = |row| {
            manifest
                .get(&path::join(prefix, index.file(row).0))?
                .content
                .single()
        };
        let rows = exact
            .filter_map(|(row, _)| Some((piece(row)?, row as u32)))
            .collect();
        Self {
            git,
            index: index.clone(),
            rows,
            idle: Mutex::default(),
        }
    }

    pub fn has(&self, piece: &Piece) -> bool {
        self.rows.contains_key(piece)
    }

    /// Ends the processes.
    pub fn rest(&self) {
        self.idle.lock().clear();
    }

    fn start(&self) -> Result<Reader> {
        // Small windows, so that the pack is not all mapped into memory.
        let mut run = self
            .git
            .command("-c core.packedGitWindowSize=4m -c core.packedGitLimit=16m cat-file --batch");
        let mut child = run.spawn(Stdio::null())?;
        let output =
            BufReader::with_capacity(64 << 10, child.stdout.take().expect("stdout is piped"));
        Ok(Reader { child, output })
    }
}

impl Source for Borrowed {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        let Some(id) = self
            .rows
            .get(piece)
            .and_then(|&row| self.index.file(row as usize).1)
        else {
            return Ok(None);
        };
        let idle = self.idle.lock().pop();
        let mut reader = idle.map_or_else(|| self.start(), Ok)?;
        let Some(data) = reader
            .blob(id, piece.size())
            .at("read from", "git cat-file")?
        else {
            return Ok(None);
        };
        self.idle.lock().push(reader);
        Ok(piece.check(data.into()))
    }
}

impl Reader {
    /// After `None`, the reader is of no further use.
    fn blob(&mut self, id: &[u8], size: usize) -> io::Result<Option<Vec<u8>>> {
        let id = hex::encode(id);
        let mut header = String::new();
        self.child
            .stdin
            .as_mut()
            .expect("stdin is piped")
            .write_all(format!("{id}\n").as_bytes())?;
        self.output.read_line(&mut header)?;
        if header != format!("{id} blob {size}\n") {
            return Ok(None);
        }
        let mut data = vec![0; size + 1];
        self.output.read_exact(&mut data)?;
        data.pop();
        Ok(Some(data))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
