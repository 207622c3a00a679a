//! The manifest: every path of a workspace, folders included, with its kind and content. It is the only authority on
//! what was added, changed or deleted.

use std::{collections::BTreeMap, path::Path};

use crate::{
    Content, Piece, Result, Source,
    chunk::{FILES, Located},
    path::{self, ancestors},
    table::{Builder, Table},
};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u8)]
pub enum Kind {
    Folder,
    File,
    Executable,
    /// Its content is its target.
    Link,
    /// There, but over a limit. Like `Unreadable`, it has no content and says nothing of deletion.
    Oversized,
    Unreadable,
}

const KINDS: [Kind; 6] = [
    Kind::Folder,
    Kind::File,
    Kind::Executable,
    Kind::Link,
    Kind::Oversized,
    Kind::Unreadable,
];

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Item<'a> {
    pub kind: Kind,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Change<'a> {
    pub path: &'a [u8],
    pub from: Option<Item<'a>>,
    pub to: Option<Item<'a>>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Manifest(Table);

impl Kind {
    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }

    pub fn has_content(self) -> bool {
        self.is_file() || self == Self::Link
    }

    pub fn is_unseen(self) -> bool {
        matches!(self, Self::Oversized | Self::Unreadable)
    }
}

impl<'a> Item<'a> {
    pub const FOLDER: Item<'static> = Item {
        kind: Kind::Folder,
        content: Content(&[]),
    };

    fn decode(value: &'a [u8]) -> Self {
        Self {
            kind: KINDS[usize::from(value[0])],
            content: Content(&value[1..]),
        }
    }

    fn is_valid(value: &[u8]) -> bool {
        let Some((&kind, content)) = value.split_first() else {
            return false;
        };
        let fits = |kind: &Kind| {
            if kind.has_content() {
                Content(content).is_cut_by(FILES)
            } else {
                content.is_empty()
            }
        };
        KINDS.get(usize::from(kind)).is_some_and(fits)
    }
}

impl<'a> Change<'a> {
    /// The content that the change writes, which is empty for a folder or a removal.
    pub fn content(&self) -> Content<'a> {
        self.to.map(|item| item.content).unwrap_or_default()
    }

    /// The change without its folders, as git would see it, if anything is left.
    pub fn of_files(self) -> Option<Self> {
        let [from, to] =
            [self.from, self.to].map(|side| side.filter(|item| item.kind.has_content()));
        (from != to).then_some(Self { from, to, ..self })
    }
}

impl Manifest {
    /// Checks the encoding, but not yet whether the paths are safe to write.
    pub fn load(content: &[u8], source: &dyn Source) -> Result<Self> {
        Table::load(content, source, |_, value| Item::is_valid(value)).map(Self)
    }

    pub(crate) fn parse(data: bytes::Bytes) -> Option<Self> {
        Table::parse(data, |_, value| Item::is_valid(value)).map(Self)
    }

    pub fn table(&self) -> &Table {
        &self.0
    }

    pub fn content(&self) -> &bytes::Bytes {
        self.0.content()
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = (&[u8], Item<'_>)> {
        self.0
            .rows()
            .map(|(path, value)| (path, Item::decode(value)))
    }

    pub fn paths(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        self.items()
            .filter(move |(_, item)| item.kind == kind)
            .map(|(path, _)| path)
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.items().flat_map(|(_, item)| item.content.pieces())
    }

    pub fn at(&self, number: usize) -> Item<'_> {
        Item::decode(self.0.at(number).1)
    }

    pub fn get(&self, path: &[u8]) -> Option<Item<'_>> {
        self.0.get(path).map(Item::decode)
    }

    /// Whether the path is a folder here. The root is one.
    pub fn is_folder(&self, path: &[u8]) -> bool {
        path.is_empty() || self.get(path) == Some(Item::FOLDER)
    }

    /// What turns this manifest into the other, by path.
    pub fn changes<'a>(&'a self, to: &'a Self) -> impl Iterator<Item = Change<'a>> {
        let differing = self.0.join(&to.0).filter(|(_, from, to)| from != to);
        differing.map(|(path, from, to)| Change {
            path,
            from: from.map(Item::decode),
            to: to.map(Item::decode),
        })
    }

    /// The manifest of these items, which ascend and are expected to be much like this one's.
    pub fn successor<'a>(&self, items: impl Iterator<Item = (&'a [u8], Item<'a>)>) -> Self {
        let mut builder = Builder::like(&self.0);
        items.for_each(|(path, item)| builder.push(path, &[&[item.kind as u8], item.content.0]));
        Self(builder.finish())
    }

    /// The manifest with each given path set or removed.
    pub fn with<'a>(
        &'a self,
        edits: impl IntoIterator<Item = (&'a [u8], Option<Item<'a>>)>,
    ) -> Self {
        let mut edits = edits.into_iter().peekable();
        if edits.peek().is_none() {
            return self.clone();
        }
        let mut items: BTreeMap<_, _> = self
            .items()
            .map(|(path, item)| (path, Some(item)))
            .collect();
        items.extend(edits);
        items
            .into_iter()
            .filter_map(|(path, item)| Some((path, item?)))
            .collect()
    }

    /// The manifest with whatever could not be seen taken from an earlier one, since not seeing is not deleting.
    pub fn filled_from(&self, earlier: &Self) -> Self {
        if !self.items().any(|(_, item)| item.kind.is_unseen()) {
            return self.clone();
        }
        let is = |path: &[u8], kind| self.get(path).is_some_and(|item| item.kind == kind);
        let kept = self.0.join(&earlier.0).filter_map(|(path, now, before)| {
            let before = before.map(Item::decode);
            let item = match now.map(Item::decode) {
                Some(now) if now.kind.is_unseen() => before,
                None => {
                    before.filter(|_| ancestors(path).any(|folder| is(folder, Kind::Unreadable)))
                }
                now => now,
            };
            Some((path, item?))
        });
        kept.collect()
    }

    /// Where the wanted pieces lie in a tree that this manifest describes.
    pub fn locate(&self, root: &Path, wanted: impl Fn(&Piece) -> bool) -> Located {
        let mut located = Located::default();
        self.items()
            .for_each(|(name, item)| located.add(root, path::native(name), item.content, &wanted));
        located
    }
}

/// The paths come in ascending order.
impl<'a> FromIterator<(&'a [u8], Item<'a>)> for Manifest {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], Item<'a>)>>(items: I) -> Self {
        Self::default().successor(items.into_iter())
    }
}
