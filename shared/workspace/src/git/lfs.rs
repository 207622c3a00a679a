//! Git LFS without git-lfs: the clean and smudge filters, over a repository's own folder of objects.
//!
//! With them a commit made on a box holds a pointer, and the object comes back with the commit.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::is_id;

/// The first line of every pointer. It names the format and is never fetched.
const VERSION: &str = "version https://git-lfs.github.com/spec/v1\n";
/// The format's limit on a pointer's size.
const MAX_POINTER: u64 = 1024;

/// Passes bytes on, and works out the id that LFS gives them.
pub struct Naming<W>(W, Sha256);

impl<W> Naming<W> {
    pub fn new(to: W) -> Self {
        Self(to, Sha256::new())
    }

    pub fn id(self) -> String {
        hex::encode(self.1.finalize())
    }
}

impl<W: Write> Write for Naming<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0
            .write(data)
            .inspect(|&written| self.1.update(&data[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn is_object_id(text: &str) -> bool {
    text.len() == 64 && is_id(text)
}

/// An object's place in a git directory.
pub fn object_path(id: &str) -> PathBuf {
    ["lfs", "objects", &id[..2], &id[2..4], id].iter().collect()
}

/// The ids of the objects in a git directory.
pub fn objects(git_dir: &Path) -> Vec<String> {
    let below = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let files = below(git_dir.join("lfs/objects"))
        .flat_map(below)
        .flat_map(below);
    files
        .filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()))
        .filter(|name| is_object_id(name))
        .collect()
}

/// Stores a working file and writes its pointer. A pointer or an empty file passes through.
pub fn clean(git_dir: &Path, mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let start = read_start(&mut input)?;
    if start.is_empty() || pointed_at(&start).is_some() {
        return output.write_all(&start);
    }
    let copy = tempfile::NamedTempFile::new_in(git_dir)?;
    let mut naming = Naming::new(copy.as_file());
    let size = io::copy(&mut start.chain(input), &mut naming)?;
    let id = naming.id();
    let path = git_dir.join(object_path(&id));
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    copy.persist(path)?;
    output.write_all(pointer(&id, size).as_bytes())
}

/// What a commit holds for a file with these bytes.
pub fn pointer_to(data: &[u8]) -> String {
    pointer(&hex::encode(Sha256::digest(data)), data.len() as u64)
}

fn pointer(id: &str, size: u64) -> String {
    format!("{VERSION}oid sha256:{id}\nsize {size}\n")
}

/// Writes the object that a pointer names, or the input itself if there is no such object here.
pub fn smudge(git_dir: &Path, mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let start = read_start(&mut input)?;
    match pointed_at(&start).and_then(|id| File::open(git_dir.join(object_path(id))).ok()) {
        Some(mut object) => io::copy(&mut object, &mut output),
        None => io::copy(&mut start.chain(input), &mut output),
    }
    .map(drop)
}

fn read_start(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(MAX_POINTER).read_to_end(&mut start)?;
    Ok(start)
}

fn pointed_at(start: &[u8]) -> Option<&str> {
    let fields = start
        .strip_prefix(VERSION.as_bytes())
        .filter(|_| (start.len() as u64) < MAX_POINTER)?;
    fields
        .lines()
        .find_map(|line| line.strip_prefix(b"oid sha256:")?.to_str().ok())
        .filter(|id| is_object_id(id))
}
