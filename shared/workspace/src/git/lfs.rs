//! Git LFS without git-lfs: the clean and smudge filters, over a repository's own folder of
//! objects.
//!
//! With them, a commit that is made on a box holds a pointer, and the object comes back to the
//! Gateway with the commit.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::is_git_id;
use crate::root::entries_in;

/// The first line of every pointer. The address names the format, and is never fetched.
const VERSION_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";
/// The format requires a pointer to be shorter than this.
const POINTER_LIMIT_BYTES: u64 = 1024;

/// A writer that passes bytes on, and works out the id that LFS gives them.
pub struct LfsIdWriter<W> {
    inner: W,
    hasher: Sha256,
}

impl<W> LfsIdWriter<W> {
    /// Wraps the writer that is to get the bytes.
    pub fn new(inner: W) -> Self {
        Self {
            inner,
            hasher: Sha256::new(),
        }
    }

    /// The id, in hex, of all that was written.
    pub fn id(self) -> String {
        hex::encode(self.hasher.finalize())
    }
}

impl<W: Write> Write for LfsIdWriter<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(data)?;
        self.hasher.update(&data[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Whether text is the id of an LFS object, which makes it safe to pass to [`object_path`].
pub fn is_object_id(text: &str) -> bool {
    text.len() == 64 && is_git_id(text)
}

/// Where an object lies, relative to a git directory.
pub fn object_path(id: &str) -> PathBuf {
    ["lfs", "objects", &id[..2], &id[2..4], id].iter().collect()
}

/// The ids of the objects in a git directory.
pub fn objects(git_dir: &Path) -> Vec<String> {
    entries_in(git_dir.join("lfs/objects"))
        .flat_map(|outer_folder| entries_in(outer_folder.path()))
        .flat_map(|inner_folder| entries_in(inner_folder.path()))
        .filter_map(|file| file.file_name().into_string().ok())
        .filter(|name| is_object_id(name))
        .collect()
}

/// The clean filter: stores a working file as an object, and writes its pointer. A pointer or an
/// empty file passes through unchanged.
pub fn clean(git_dir: &Path, mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let start = read_possible_pointer(&mut input)?;
    if start.is_empty() || id_in_pointer(&start).is_some() {
        return output.write_all(&start);
    }

    let object = tempfile::NamedTempFile::new_in(git_dir)?;
    let mut writer = LfsIdWriter::new(object.as_file());
    let size = io::copy(&mut start.chain(input), &mut writer)?;
    let id = writer.id();

    let path = git_dir.join(object_path(&id));
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    object.persist(path)?;
    output.write_all(pointer(&id, size).as_bytes())
}

/// The smudge filter: writes the object that a pointer names, or the input itself if there is no
/// such object here.
pub fn smudge(git_dir: &Path, mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let start = read_possible_pointer(&mut input)?;
    if let Some(id) = id_in_pointer(&start)
        && let Ok(mut object) = File::open(git_dir.join(object_path(id)))
    {
        io::copy(&mut object, &mut output)?;
    } else {
        io::copy(&mut start.chain(input), &mut output)?;
    }
    Ok(())
}

/// The pointer that a commit holds for a file with these bytes.
pub fn pointer_to(data: &[u8]) -> String {
    pointer(&hex::encode(Sha256::digest(data)), data.len() as u64)
}

fn pointer(id: &str, size: u64) -> String {
    format!("{VERSION_LINE}oid sha256:{id}\nsize {size}\n")
}

/// Reads just enough of the input to tell whether it is a pointer.
fn read_possible_pointer(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(POINTER_LIMIT_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// The id that the text points to, or `None` if the text is not a pointer.
fn id_in_pointer(text: &[u8]) -> Option<&str> {
    if text.len() as u64 >= POINTER_LIMIT_BYTES {
        return None;
    }
    let fields = text.strip_prefix(VERSION_LINE.as_bytes())?;
    let id = fields
        .lines()
        .find_map(|line| line.strip_prefix(b"oid sha256:")?.to_str().ok())?;
    is_object_id(id).then_some(id)
}
