//! Turning a listing into a manifest, reading only the files that the stat cache cannot vouch for.
//!
//! What a [`Keeper`] stores is exactly what was hashed, so a manifest never names content that has since been lost.

use std::{
    fs::File,
    io::{self, Read},
};

use rustix::{
    fs::{Mode, fstat, openat, readlinkat},
    io::Errno,
};

use crate::{
    At, Content, Error, Item, Kind, Piece, Result, Root, Snapshot, Store, Tick,
    chunk::FILES,
    frame::{Packer, TARGET},
    parallel, path,
    root::{Cursor, READ, is_absent},
    secret,
    stat_cache::{FILE_COST, Stamp, kind_of, now},
    walk::{Found, Left, Listing, is_shortage},
};

/// How often a file that changes while it is read is read in all. The last reading stands until the next scan.
const READINGS: usize = 3;

/// Stores content as it is read.
pub struct Keeper<'a> {
    pub store: &'a Store,
    /// Whether a piece is safe somewhere else.
    pub elsewhere: &'a (dyn Fn(&Piece) -> bool + Sync),
    /// The same question about a whole small file, given its path and bytes.
    pub recognise: Recognise<'a>,
    /// Whether all that the stat cache names is known to be safe.
    pub has_cached: bool,
}

type Recognise<'a> = &'a (dyn Fn(&[u8], Piece, &[u8]) -> bool + Sync);

pub(crate) enum Reading {
    Read(Kind, Vec<u8>, Stamp),
    Unseen(Kind),
    Secret,
    Gone,
}

/// Why reading one file ended early.
pub(crate) enum Stop {
    File(io::Error),
    Secret,
    Scan(Error),
}

impl<E: Into<io::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::File(error.into())
    }
}

impl<'a> Keeper<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            elsewhere: &|_| false,
            recognise: &|_, _, _| false,
            has_cached: false,
        }
    }

    fn has(&self, piece: &Piece) -> bool {
        self.store.has(piece) || (self.elsewhere)(piece)
    }
}

impl Listing {
    /// Reads the listed files, and adds those that turn out to be secrets to `left`.
    pub fn scan(
        &mut self,
        root: &Root,
        cache: &Snapshot,
        keeper: Option<&Keeper<'_>>,
        tick: Tick<'_>,
    ) -> Result<Snapshot> {
        let is_kept = |item: &Item<'_>| {
            keeper.is_none_or(|keeper| {
                keeper.has_cached || item.content.pieces().all(|piece| keeper.has(&piece))
            })
        };
        let bare = |found: &Found| Item {
            kind: found.kind,
            content: Content::default(),
        };
        let mut items: Vec<Option<Item<'_>>> =
            std::iter::zip(&self.found, cache.vouch(&self.found))
                .map(|(found, vouched)| {
                    if found.kind.has_content() {
                        vouched.filter(is_kept)
                    } else {
                        Some(bare(found))
                    }
                })
                .collect();
        let unread: Vec<&Found> = self
            .found
            .iter()
            .zip(&items)
            .filter(|(_, item)| item.is_none())
            .map(|pair| pair.0)
            .collect();

        let emit = |frame| keeper.map_or(Ok(()), |keeper| keeper.store.append(frame));
        let readings = parallel::map(
            &parallel::batches(&unread, TARGET, |found| found.stamp.size + 256),
            |batch| {
                let mut cursor = root.cursor();
                let mut packer = Packer::new(&emit);
                let reading = |found: &&Found| {
                    read(
                        &mut cursor,
                        &found.path,
                        found.stamp.size,
                        |piece, data, whole| {
                            if whole && found.suspect && secret::by_content(data) {
                                return Err(Stop::Secret);
                            }
                            let safe = |keeper: &Keeper<'_>| {
                                whole && (keeper.recognise)(&found.path, piece, data)
                                    || keeper.has(&piece)
                            };
                            let kept = if keeper.is_none_or(safe) {
                                Ok(())
                            } else {
                                packer.add(piece, data)
                            };
                            kept.and_then(|()| tick(data.len() as u64))
                                .map_err(Stop::Scan)
                        },
                    )
                };
                let readings = batch.iter().map(reading).collect::<Result<Vec<_>>>()?;
                packer.flush().map(|()| readings)
            },
        )?;

        let mut readings = readings.iter().flatten();
        let mut stamps = Vec::with_capacity(items.len());
        for (found, item) in self.found.iter().zip(&mut items) {
            let stamp;
            (*item, stamp) = match item.is_none().then(|| readings.next()).flatten() {
                None => (*item, found.stamp),
                Some(Reading::Read(kind, content, stamp)) => (
                    Some(Item {
                        kind: *kind,
                        content: Content(content),
                    }),
                    *stamp,
                ),
                Some(Reading::Unseen(kind)) => (
                    Some(Item {
                        kind: *kind,
                        ..bare(found)
                    }),
                    Stamp::default(),
                ),
                Some(Reading::Secret) => {
                    self.left.push((Left::Secret, found.path.clone()));
                    continue;
                }
                Some(Reading::Gone) => continue,
            };
            stamps.push(stamp);
        }
        let rows = || {
            self.found
                .iter()
                .zip(&items)
                .filter_map(|(found, item)| Some((&found.path[..], (*item)?)))
        };
        // An equal manifest has already worked out its own pieces.
        let earlier = &cache.manifest;
        let manifest = if rows().eq(earlier.items()) {
            earlier.clone()
        } else {
            earlier.successor(rows())
        };
        let cost: u64 = unread
            .iter()
            .map(|found| found.stamp.size + FILE_COST)
            .sum();
        Ok(Snapshot {
            manifest,
            stamps,
            unsaved: cache.unsaved + cost,
            watch: None,
        })
    }
}

/// Reads a file or link that was `listed` bytes long. `each` is also told whether the piece is the whole of it.
pub(crate) fn read(
    cursor: &mut Cursor<'_>,
    path: &[u8],
    listed: u64,
    mut each: impl FnMut(Piece, &[u8], bool) -> Result<(), Stop>,
) -> Result<Reading> {
    let (folder, name) = path::split(path);
    let mut read = || {
        let folder = cursor.folder(folder)?;
        let mut readings = 0;
        loop {
            readings += 1;
            let read_at = now();
            let file = match openat(folder, name, READ, Mode::empty()) {
                Err(Errno::LOOP) => {
                    let stamp = Stamp::of(&rustix::fs::statat(
                        folder,
                        name,
                        rustix::fs::AtFlags::SYMLINK_NOFOLLOW,
                    )?);
                    let target = readlinkat(folder, name, Vec::new())?.into_bytes();
                    let piece = Piece::of(&target);
                    each(piece, &target, true)?;
                    return Ok(Reading::Read(
                        Kind::Link,
                        piece.0.to_vec(),
                        stamp.settled(read_at),
                    ));
                }
                opened => File::from(opened?),
            };
            let stat = fstat(&file)?;
            let Some(kind) = kind_of(&stat).filter(|kind| kind.is_file()) else {
                return Ok(Reading::Unseen(Kind::Unreadable));
            };
            // A file may have grown since the limits were checked; the next scan sees the rest.
            let stamp = Stamp::of(&stat);
            let size = stamp
                .size
                .min(listed.saturating_mul(2).saturating_add(TARGET));
            let whole = |data: &[u8]| data.len() as u64 == stamp.size;
            let content = FILES.read((&file).take(size), size, |piece, data| {
                each(piece, data, whole(data))
            })?;
            if Stamp::of(&fstat(&file)?) == stamp && size == stamp.size {
                return Ok(Reading::Read(kind, content, stamp.settled(read_at)));
            }
            if readings == READINGS {
                return Ok(Reading::Read(kind, content, Stamp::default()));
            }
        }
    };
    match read() {
        Ok(reading) => Ok(reading),
        Err(Stop::Secret) => Ok(Reading::Secret),
        Err(Stop::Scan(error)) => Err(error),
        Err(Stop::File(error)) => match Errno::from_io_error(&error) {
            Some(errno) if is_absent(errno) => Ok(Reading::Gone),
            Some(errno) if is_shortage(errno) => Err(error).at("read", path::native(path)),
            _ => Ok(Reading::Unseen(Kind::Unreadable)),
        },
    }
}
