//! Making a large file from its earlier version, at a cost that follows the change.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::{fd::BorrowedFd, unix::fs::FileExt},
};

use rustix::fs::{Mode, OFlags, fstat, openat};

use crate::{Item, Piece, Snapshot, Source, path, root::READ, scan::Stop, stat_cache::Stamp};

/// The most that is changed in place. It is all read first, because the source may be this very file.
const MAX_PATCH: u64 = 16 << 20;
/// A file is changed in place only if it is this many times the change. Otherwise a whole new one costs little more.
const MIN_GAIN: u64 = 8;

pub(crate) struct Earlier<'a> {
    file: File,
    item: Item<'a>,
    stamp: Stamp,
    offsets: HashMap<Piece, u64>,
}

impl<'a> Earlier<'a> {
    /// The file at the path, if it has several pieces and the stat cache vouches for it.
    pub fn open(seen: &'a Snapshot, folder: BorrowedFd<'_>, path: &[u8]) -> Option<Self> {
        let (item, stamp) = seen
            .get(path)
            .filter(|(item, _)| item.content.pieces().len() > 1)?;
        let file = openat(folder, path::split(path).1, READ, Mode::empty())
            .ok()?
            .into();
        Some(Self {
            file,
            item,
            stamp,
            offsets: item.content.spans().collect(),
        })
        .filter(Self::is_unchanged)
    }

    pub fn is_unchanged(&self) -> bool {
        fstat(&self.file).is_ok_and(|stat| Stamp::of(&stat) == self.stamp)
    }

    /// Has the kernel copy or share a piece, which is not hashed again. Tells whether the file had it.
    pub fn copy(&self, piece: &Piece, to: &mut File) -> io::Result<bool> {
        let Some(&offset) = self.offsets.get(piece) else {
            return Ok(false);
        };
        (&self.file).seek(SeekFrom::Start(offset))?;
        io::copy(&mut (&self.file).take(piece.size() as u64), to).map(|_| true)
    }

    /// Turns the file itself into `to`, if little of it changes and it has no other name.
    pub fn patch(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        to: Item<'_>,
        source: &dyn Source,
    ) -> Result<Option<File>, Stop> {
        let before: HashMap<u64, Piece> = self
            .item
            .content
            .spans()
            .map(|(piece, at)| (at, piece))
            .collect();
        let changed: Vec<_> = to
            .content
            .spans()
            .filter(|(piece, at)| before.get(at) != Some(piece))
            .collect();
        let size: u64 = changed.iter().map(|(piece, _)| piece.size() as u64).sum();
        if to.kind != self.item.kind || size > MAX_PATCH.min(to.content.size() / MIN_GAIN) {
            return Ok(None);
        }
        let read = |(piece, at): &(Piece, u64)| Ok((source.need(piece)?, *at));
        let pieces = changed
            .iter()
            .map(read)
            .collect::<crate::Result<Vec<_>>>()
            .map_err(Stop::Scan)?;
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = openat(folder, name, flags, Mode::empty()).map(File::from) else {
            return Ok(None);
        };
        if !fstat(&file).is_ok_and(|stat| Stamp::of(&stat) == self.stamp && stat.st_nlink == 1) {
            return Ok(None);
        }
        pieces
            .iter()
            .try_for_each(|(data, at)| file.write_all_at(data, *at))?;
        file.set_len(to.content.size())?;
        // A power cut could otherwise keep the new times and lose the new bytes, which no scan would notice.
        file.sync_data()?;
        Ok(Some(file))
    }
}
