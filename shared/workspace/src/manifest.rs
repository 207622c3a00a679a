//! The manifest: every path of a workspace, folders included, with its kind and its chunks. It is
//! the only authority on what was added, changed or deleted.
//!
//! It is a [`Table`] keyed by path. A value is one byte for the kind, then the chunk list.

use std::{collections::BTreeMap, path::Path};

use bytes::Bytes;
use rustix::fs::{FileType, Stat};

use crate::{
    ChunkId, ChunkList, ChunkSource, Result,
    chunk::{ChunksInFiles, FILE_CHUNKER},
    path,
    table::{Table, TableBuilder},
};

/// What is at a path. The numbers of the variants are stored and sent, so their order is fixed.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u8)]
pub enum FileKind {
    /// A folder, which may be empty.
    Folder,
    /// A regular file that its owner may not execute.
    File,
    /// A regular file that its owner may execute.
    Executable,
    /// A symbolic link. Its content is its target.
    Link,
    /// A file that is over a size limit. Its content is unknown, but it has not been deleted.
    Oversized,
    /// A file or a folder that could not be read. Its content is unknown, but it has not been
    /// deleted.
    Unreadable,
}

const KINDS_BY_NUMBER: [FileKind; 6] = [
    FileKind::Folder,
    FileKind::File,
    FileKind::Executable,
    FileKind::Link,
    FileKind::Oversized,
    FileKind::Unreadable,
];

/// What a manifest says about one path.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ManifestItem<'a> {
    /// What is at the path.
    pub kind: FileKind,
    /// The chunks of a file or a link. Empty for an empty file, and for the other kinds.
    pub chunks: ChunkList<'a>,
}

/// How one path differs between two manifests.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct PathChange<'a> {
    /// Relative to the root of the workspace.
    pub path: &'a [u8],
    /// The old item, or `None` if the change adds the path.
    pub from: Option<ManifestItem<'a>>,
    /// The new item, or `None` if the change removes the path.
    pub to: Option<ManifestItem<'a>>,
}

/// One version of a workspace's tree, sorted by path. Clones share their data.
#[derive(Clone, Default, PartialEq)]
pub struct Manifest(Table);

impl FileKind {
    /// The kind that a file's metadata shows, or `None` for a device, a socket or a pipe.
    pub(crate) fn of(stat: &Stat) -> Option<Self> {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Some(Self::Folder),
            FileType::Symlink => Some(Self::Link),
            FileType::RegularFile if stat.st_mode & 0o100 == 0 => Some(Self::File),
            FileType::RegularFile => Some(Self::Executable),
            _ => None,
        }
    }

    /// Whether this is a regular file whose content is known.
    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }

    /// Whether an item of this kind has chunks: it is a regular file or a link.
    pub fn has_content(self) -> bool {
        self.is_file() || self == Self::Link
    }

    /// Whether something is at the path, but the scan did not read it.
    pub fn is_unread(self) -> bool {
        matches!(self, Self::Oversized | Self::Unreadable)
    }
}

impl<'a> ManifestItem<'a> {
    /// The item of every folder.
    pub const FOLDER: ManifestItem<'static> = ManifestItem::without_content(FileKind::Folder);

    pub(crate) const fn new(kind: FileKind, chunk_list: &'a [u8]) -> Self {
        Self {
            kind,
            chunks: ChunkList(chunk_list),
        }
    }

    pub(crate) const fn without_content(kind: FileKind) -> Self {
        Self::new(kind, &[])
    }

    /// Reads a value that has passed [`Self::is_valid_encoding`].
    fn decode(value: &'a [u8]) -> Self {
        Self::new(KINDS_BY_NUMBER[usize::from(value[0])], &value[1..])
    }

    fn is_valid_encoding(value: &[u8]) -> bool {
        let Some((&kind_number, chunk_list)) = value.split_first() else {
            return false;
        };
        match KINDS_BY_NUMBER.get(usize::from(kind_number)) {
            Some(kind) if kind.has_content() => ChunkList(chunk_list).is_cut_by(FILE_CHUNKER),
            Some(_) => chunk_list.is_empty(),
            None => false,
        }
    }
}

impl<'a> PathChange<'a> {
    /// The chunks that the change writes. There are none for a folder or a removal.
    pub fn chunks(&self) -> ChunkList<'a> {
        self.to.map(|item| item.chunks).unwrap_or_default()
    }

    /// The change as git would see it, where only files and links exist. `None` if git sees none.
    pub fn without_folders(self) -> Option<Self> {
        let from = self.from.filter(|item| item.kind.has_content());
        let to = self.to.filter(|item| item.kind.has_content());
        (from != to).then_some(Self { from, to, ..self })
    }
}

impl Manifest {
    /// Reads a manifest from its chunks. It checks the encoding, but not whether the paths are safe
    /// to write.
    pub fn load(chunk_list: &[u8], source: &dyn ChunkSource) -> Result<Self> {
        Table::load(chunk_list, source, |_, value| {
            ManifestItem::is_valid_encoding(value)
        })
        .map(Self)
    }

    pub(crate) fn parse(encoding: Bytes) -> Option<Self> {
        Table::parse(encoding, |_, value| ManifestItem::is_valid_encoding(value)).map(Self)
    }

    /// The table that encodes the manifest.
    pub fn table(&self) -> &Table {
        &self.0
    }

    /// The chunk list of the manifest's own encoding, which identifies the manifest.
    pub fn chunk_list(&self) -> &Bytes {
        self.0.chunk_list()
    }

    /// Every path with its item, in order.
    pub fn items(&self) -> impl ExactSizeIterator<Item = (&[u8], ManifestItem<'_>)> {
        self.0
            .rows()
            .map(|(path, value)| (path, ManifestItem::decode(value)))
    }

    /// The paths of one kind, in order.
    pub fn paths(&self, kind: FileKind) -> impl Iterator<Item = &[u8]> {
        self.items()
            .filter(move |(_, item)| item.kind == kind)
            .map(|(path, _)| path)
    }

    /// The chunks of all the files and links. A chunk that recurs is repeated.
    pub fn file_chunks(&self) -> impl Iterator<Item = ChunkId> {
        self.items().flat_map(|(_, item)| item.chunks.ids())
    }

    /// The item in a row of the table, counted from 0. Panics if there is no such row.
    pub fn at(&self, row: usize) -> ManifestItem<'_> {
        let (_, value) = self.0.at(row);
        ManifestItem::decode(value)
    }

    /// The item at a path. The root has none.
    pub fn get(&self, path: &[u8]) -> Option<ManifestItem<'_>> {
        self.0.get(path).map(ManifestItem::decode)
    }

    /// Whether the path is a folder here. The root always is.
    pub fn is_folder(&self, path: &[u8]) -> bool {
        path.is_empty() || self.get(path) == Some(ManifestItem::FOLDER)
    }

    /// The changes that turn this manifest into `to`, sorted by path.
    pub fn changes<'a>(&'a self, to: &'a Self) -> impl Iterator<Item = PathChange<'a>> {
        let differing = self.0.join(&to.0).filter(|row| row.left != row.right);
        differing.map(|row| PathChange {
            path: row.key,
            from: row.left.map(ManifestItem::decode),
            to: row.right.map(ManifestItem::decode),
        })
    }

    /// A copy in which each given path is set to its item, or removed if that is `None`.
    pub fn with<'a>(
        &'a self,
        edits: impl IntoIterator<Item = (&'a [u8], Option<ManifestItem<'a>>)>,
    ) -> Self {
        let mut edits = edits.into_iter().peekable();
        if edits.peek().is_none() {
            return self.clone();
        }

        let mut items: BTreeMap<_, _> = self.items().collect();
        for (path, edit) in edits {
            match edit {
                Some(item) => items.insert(path, item),
                None => items.remove(path),
            };
        }
        items.into_iter().collect()
    }

    /// A copy in which whatever the scan could not read is as it was in `earlier`. Without this, an
    /// unreadable or oversized file would look deleted.
    pub fn filled_from(&self, earlier: &Self) -> Self {
        if !self.items().any(|(_, item)| item.kind.is_unread()) {
            return self.clone();
        }
        let filled = self.0.join(&earlier.0).filter_map(|row| {
            let current = row.left.map(ManifestItem::decode);
            let is_unknown = match current {
                Some(item) => item.kind.is_unread(),
                None => self.is_in_unreadable_folder(row.key),
            };
            let item = if is_unknown {
                row.right.map(ManifestItem::decode)
            } else {
                current
            };
            Some((row.key, item?))
        });
        filled.collect()
    }

    /// Where the wanted chunks lie in the tree at `root`, which this manifest describes.
    pub fn locate(&self, root: &Path, is_wanted: impl Fn(&ChunkId) -> bool) -> ChunksInFiles {
        let mut located = ChunksInFiles::default();
        for (path, item) in self.items() {
            located.add(root, path::native(path), item.chunks, &is_wanted);
        }
        located
    }

    /// Makes the manifest of other items, which ascend by path. This one only sizes the buffer.
    pub(crate) fn successor<'a>(
        &self,
        items: impl Iterator<Item = (&'a [u8], ManifestItem<'a>)>,
    ) -> Self {
        let mut builder = TableBuilder::like(&self.0);
        for (path, item) in items {
            builder.push(path, &[&[item.kind as u8], item.chunks.0]);
        }
        Self(builder.finish())
    }

    fn is_in_unreadable_folder(&self, path: &[u8]) -> bool {
        path::ancestors(path)
            .filter_map(|folder| self.get(folder))
            .any(|item| item.kind == FileKind::Unreadable)
    }
}

/// The paths must come in ascending order.
impl<'a> FromIterator<(&'a [u8], ManifestItem<'a>)> for Manifest {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], ManifestItem<'a>)>>(items: I) -> Self {
        Self::default().successor(items.into_iter())
    }
}
