//! Reading and hashing one file or link, which another program may be changing meanwhile.

use std::{fs::File, io::Read, os::fd::BorrowedFd};

use rustix::{
    fs::{AtFlags, Mode, fstat, openat, readlinkat, statat},
    io::Errno,
};

use crate::{
    ChunkId, FileKind, IoContext, Result,
    chunk::FILE_CHUNKER,
    error::{FileError, is_absent, is_shortage},
    path,
    root::{FolderCursor, OPEN_TO_READ},
    stamp::{FileStamp, now},
};

/// How many times a file that keeps changing is read. The last reading stands until the next scan.
const MAX_ATTEMPTS: usize = 3;
/// A file is read up to twice its listed size and this much more.
const GROWTH_ALLOWANCE_BYTES: u64 = 1 << 20;

/// What came of reading a path.
pub(crate) enum FileReading {
    Read {
        kind: FileKind,
        chunk_list: Vec<u8>,
        /// The default stamp if the file could change without changing its stamp, or did change.
        stamp: FileStamp,
    },
    Unreadable,
    /// The content looks like a secret.
    Secret,
    /// The file was removed after it was listed.
    Gone,
}

/// One chunk of a file, as it is read.
pub(crate) struct ReadChunk<'a> {
    pub id: ChunkId,
    pub data: &'a [u8],
    pub is_whole_file: bool,
}

/// Reads a file or a link that was `listed_size` bytes long, and passes each chunk to `on_chunk`.
/// A problem with this file alone is a kind of reading. An error means that the scan must end.
pub(crate) fn read(
    cursor: &mut FolderCursor<'_>,
    path: &[u8],
    listed_size: u64,
    on_chunk: impl FnMut(ReadChunk<'_>) -> Result<(), FileError>,
) -> Result<FileReading> {
    match read_until_steady(cursor, path, listed_size, on_chunk) {
        Ok(reading) => Ok(reading),
        Err(FileError::Secret) => Ok(FileReading::Secret),
        Err(FileError::Fatal(error)) => Err(error),
        Err(FileError::Io(error)) => match Errno::from_io_error(&error) {
            Some(errno) if is_absent(errno) => Ok(FileReading::Gone),
            Some(errno) if is_shortage(errno) => Err(error).at("read", path::native(path)),
            _ => Ok(FileReading::Unreadable),
        },
    }
}

fn read_until_steady(
    cursor: &mut FolderCursor<'_>,
    path: &[u8],
    listed_size: u64,
    mut on_chunk: impl FnMut(ReadChunk<'_>) -> Result<(), FileError>,
) -> Result<FileReading, FileError> {
    let (folder, name) = path::split(path);
    let folder = cursor.folder(folder)?;
    // The limits were checked against the listed size. If the file has grown far beyond that, only
    // its start is read, and the next scan sees the rest.
    let max_size = listed_size
        .saturating_mul(2)
        .saturating_add(GROWTH_ALLOWANCE_BYTES);

    let mut attempts = 0;
    loop {
        attempts += 1;
        let read_at = now();
        let file = match openat(folder, name, OPEN_TO_READ, Mode::empty()) {
            Err(Errno::LOOP) => return read_link(folder, name, read_at, on_chunk),
            opened => File::from(opened?),
        };
        let stat = fstat(&file)?;
        let Some(kind) = FileKind::of(&stat).filter(|kind| kind.is_file()) else {
            return Ok(FileReading::Unreadable);
        };

        let before = FileStamp::of(&stat);
        let size = before.size.min(max_size);
        let chunk_list = FILE_CHUNKER.read((&file).take(size), size, |id, data| {
            let is_whole_file = data.len() as u64 == before.size;
            on_chunk(ReadChunk {
                id,
                data,
                is_whole_file,
            })
        })?;

        let after = FileStamp::of(&fstat(&file)?);
        let is_steady = after == before && size == before.size;
        if is_steady || attempts == MAX_ATTEMPTS {
            let stamp = if is_steady {
                before.if_settled(read_at)
            } else {
                FileStamp::default()
            };
            return Ok(FileReading::Read {
                kind,
                chunk_list,
                stamp,
            });
        }
    }
}

fn read_link(
    folder: BorrowedFd<'_>,
    name: &[u8],
    read_at: i64,
    mut on_chunk: impl FnMut(ReadChunk<'_>) -> Result<(), FileError>,
) -> Result<FileReading, FileError> {
    let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let target = readlinkat(folder, name, Vec::new())?.into_bytes();
    let id = ChunkId::of(&target);
    on_chunk(ReadChunk {
        id,
        data: &target,
        is_whole_file: true,
    })?;
    Ok(FileReading::Read {
        kind: FileKind::Link,
        chunk_list: id.0.to_vec(),
        stamp: FileStamp::of(&stat).if_settled(read_at),
    })
}
